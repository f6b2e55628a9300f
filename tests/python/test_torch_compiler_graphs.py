"""The compiler's pass on graphs alone: what it fuses, and that no graph's meaning changes."""

import math
import os
import random

import pytest

torch = pytest.importorskip("torch", minversion="2.10")

from graphs import apply_passes, check_calls, in_float64, launches, traced  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils._pytree import tree_map  # noqa: E402

import heddle.torch  # noqa: E402
from heddle._torch.compiler import warm_up  # noqa: E402


def normal(*shape, dtype=torch.float16, grad=False):
    return torch.randn(shape).to(dtype).requires_grad_(grad)


def image(*shape, grad=False):
    return normal(shape[0], *shape[2:], shape[1]).movedim(-1, 1).requires_grad_(grad)


def fused(function, *tensors, dynamic=False):
    """The launches that the pass makes of the function, once it is seen to give the same values and strides."""
    module = traced(function, *tensors, dynamic=dynamic)
    wanted = in_float64(module, *tensors)
    apply_passes(module)
    found, wanted = (tree_map(torch.squeeze, results) for results in (in_float64(module, *tensors), wanted))
    torch.testing.assert_close(found, wanted, rtol=1e-8, atol=1e-8, equal_nan=True, check_stride=True)
    with torch.no_grad():
        check_calls(module, *tensors)
    return launches(module)


def with_gradients(function):
    def both(*tensors):
        results = [x for x in function(*tensors) if x.requires_grad]
        leaves = [x for x in tensors if x.requires_grad]
        gradients = torch.autograd.grad(results, leaves, [x.detach().cos() for x in results], allow_unused=True)
        return [*results, *(x for x in gradients if x is not None)]

    return both


def new_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * torch.pow(x, 3.0))))


@pytest.mark.parametrize(
    ("activation", "epilogue"),
    [
        (F.gelu, "gelu((acc + x0))"),
        (F.silu, "silu((acc + x0))"),
        (lambda x: torch.sigmoid(x) * x, "silu((acc + x0))"),
        (lambda x: F.gelu(x, approximate="tanh"), "gelu_tanh((acc + x0))"),
        (new_gelu, "gelu_tanh((acc + x0))"),
        (lambda x: x * torch.sigmoid(1.001 * x), "t0 = (acc + x0); (t0 * sigmoid((t0 * 1.001)))"),
        (lambda x: x / (1 + torch.exp(-x)), "silu((acc + x0))"),
        (lambda x: torch.log(torch.sigmoid(x) + 1e-20), "log((sigmoid((acc + x0)) + 1e-20))"),
        (lambda x: torch.sigmoid(x) * 0.9999999, "(sigmoid((acc + x0)) * 0.9999999)"),
        (lambda x: F.silu(x.chunk(2, -1)[0]) * x[..., 16:], "t0 = (acc + x0); (silu(gate(t0)) * up(t0))"),
    ],
)
def test_activations_become_the_expressions_own_functions(activation, epilogue):
    found = fused(lambda x, w, b: activation(F.linear(x, w, b)), normal(2, 5, 16), normal(32, 16), normal(32))
    assert found == [("matmul", epilogue)]


def test_weights_that_share_an_input_are_joined():
    def block(x, q, k, v, bias, gate, up):
        heads = [F.linear(x, q, bias), F.linear(x, k), F.linear(x, v)]
        return torch.cat(heads, -1).cumsum(1), F.silu(F.linear(x, gate)) * F.linear(x, up)

    weights = [normal(n, 16) for n in (256, 128, 24)]
    found = fused(block, normal(2, 5, 16), *weights, normal(256), normal(40, 16), normal(40, 16))
    assert found == [("joined_matmul", "acc + x0"), ("joined_matmul", "(silu(gate(acc)) * up(acc))")]


def test_a_result_that_leaves_the_graph_is_no_slice_of_a_joined_one():
    found = fused(lambda x, k, v: (x @ k.T, (x @ v.T).view(-1)), normal(5, 16), normal(128, 16), normal(128, 16))
    assert found == [("matmul", "")] * 2


@torch.library.custom_op("heddle_tests::dense_only", mutates_args=(), tags=[torch.Tag.needs_fixed_stride_order])
def dense_only(x: torch.Tensor) -> torch.Tensor:
    """It reads its input as a kernel would that was only ever given dense ones."""
    return x.as_strided(x.shape, (x.shape[1], 1)).clone()


dense_only.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("use", "last"),
    [
        (dense_only, 128),
        (lambda x: x.index_put((torch.arange(2),), x.new_zeros(())), 128),
        (lambda x: torch.view_as_complex(x.unflatten(1, (-1, 2))).real.sin(), 9),
    ],
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_result_is_no_slice_where_its_reader_could_tell(use, last):
    found = fused(lambda x, k, v: (use(x @ k.T), (x @ v.T).sin()), normal(5, 16), normal(128, 16), normal(last, 16))
    assert found == [("matmul", "")] * 2


def test_values_that_go_to_a_cache_are_still_joined():
    def function(x, k, v, cache):
        return (x @ k.T).sin(), cache.index_put((torch.arange(5),), x @ v.T)

    found = fused(function, normal(5, 16), normal(128, 16), normal(128, 16), normal(8, 128))
    assert found == [("joined_matmul", "")]


def test_a_vector_that_repeats_along_the_whole_and_along_a_half_is_two_inputs():
    def function(x, w, of_head):
        gate, up = ((x @ w).unflatten(1, (8, 4)) * of_head).chunk(2, 1)
        return (gate + of_head) * up

    [(_, epilogue)] = fused(function, normal(9, 16), normal(16, 32), normal(4))
    assert "x1" in epilogue


def test_a_size_that_depends_on_data_stays_with_pytorch():
    """It may be 0, and heddle refuses to sum over no rows."""

    def function(x, w):
        y = (x @ w).relu()
        return y, y.sum(0)

    x = normal(9, 16)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=lambda module, _: apply_passes(module))
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    compiled(x, normal(16, 32))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert compiled(normal(0, 16), normal(16, 32))[1].tolist() == [0] * 32


def test_a_transposed_convolution_may_be_padded_by_more_than_its_stride():
    function = with_gradients(lambda x, w: [F.conv_transpose2d(x, w, output_padding=1, dilation=2)])
    assert fused(function, image(1, 16, 4, 4, grad=True), image(16, 16, 3, 3, grad=True)) == []


@pytest.mark.parametrize(("offset", "correction", "is_fused"), [(None, 1, True), (1000, 1, False), (None, 0.5, False)])
def test_a_variance_comes_from_sums_only_where_that_is_as_exact(offset, correction, is_fused):
    def function(x, w):
        y = x @ w
        return y, *torch.var_mean(y.float() + offset if offset else y.float(), 0, correction=correction)

    [(_, epilogue)] = fused(function, normal(9, 16), normal(16, 32))
    assert ("sum" in epilogue) == is_fused


def test_an_operator_that_the_pass_only_counts_cannot_stop_it():
    def function(q, offsets):
        return torch.ops.aten._flash_attention_forward(q, q, q, offsets, offsets, 4, 4, 0.0, False, False)[0]

    module = traced(function, normal(8, 2, 16), torch.tensor([0, 4, 8], dtype=torch.int32))
    with heddle.torch.Report() as report:
        apply_passes(module)
    assert [(entry.kind, entry.flops) for entry in report.entries] == [("attention", 2 * 2 * 4 * 4 * 16 * 4)]


def test_batch_normalisation_folds_into_a_scale_and_a_shift():
    def block(x, w, w2, mean, variance, weight, bias):
        y = F.relu(F.batch_norm(F.conv2d(x, w, padding=1), mean, variance, weight, bias))
        return F.relu(F.batch_norm(F.conv2d(y, w2), mean, variance, weight, bias) + y)

    vectors = normal(64), normal(64).abs(), normal(64), normal(64)
    wanted = [("conv", "relu(((acc * x0) + x1))"), ("matmul", "relu((((acc * x0) + x1) + x2))")]
    assert fused(block, image(2, 64, 6, 5), image(64, 64, 3, 3), image(64, 64, 1, 1), *vectors) == wanted
    assert fused(block, normal(2, 64, 6, 5), normal(64, 64, 3, 3), normal(64, 64, 1, 1), *vectors) == wanted


def test_symbolic_sizes_of_images_hide_nothing():
    def block(x, w, w2):
        return F.gelu(F.conv2d(F.relu(F.conv2d(x, w, stride=2)), w2))

    found = fused(block, image(3, 16, 11, 11), image(32, 16, 1, 1), image(48, 32, 1, 1), dynamic=True)
    assert found == [("conv", "relu(acc)"), ("matmul", "gelu(acc)")]


def test_only_vectors_wait_for_the_kernel_that_makes_them_together():
    def statistics_and_result(x, w):
        y = (x @ w).float()
        variance, mean = torch.var_mean(y, 0, correction=0)
        return variance * 2, mean, (y - mean) / variance

    module = apply_passes(traced(statistics_and_result, normal(9, 16), normal(16, 32)))
    [together] = module.graph.find_nodes(op="call_function", target=torch.ops.aten._foreach_mul.Scalar)
    assert [vector.shape for vector in together.meta["val"]] == [(32,), (32,)]


@pytest.mark.parametrize("make", [image, normal])
def test_a_convolution_over_patches_and_its_gradients_are_products(make):
    function = with_gradients(lambda x, w, b: [F.conv2d(x, w, b, stride=(4, 2))])
    found = fused(function, make(2, 3, 8, 6, grad=True), make(16, 3, 4, 2, grad=True), normal(16, grad=True))
    assert [operation for operation, _ in found] == ["matmul"] * 3


def test_heddles_own_layers_are_fused_into(integers):
    layers = (
        heddle.torch.Conv2d(3, 16, 2, stride=2),
        heddle.torch.Conv2d(16, 16, 3, padding=1),
        heddle.torch.Linear(16, 8),
    )
    for layer in layers:
        layer.to(torch.float16, memory_format=torch.channels_last).requires_grad_(False)
        for parameter in layer.parameters():
            parameter.copy_(integers(*parameter.shape))

    def network(x):
        return layers[2](F.relu(layers[1](F.relu(layers[0](x)))).movedim(1, -1)).abs()

    x = integers(2, 8, 6, 3).cpu().movedim(-1, 1)
    module = apply_passes(traced(network, x))
    assert launches(module) == [
        ("matmul", "relu((acc + x0))"),
        ("conv", "relu((acc + x0))"),
        ("matmul", "abs((acc + x0))"),
    ]
    found = module(x)
    for layer, stock in zip(layers, (torch.nn.Conv2d, torch.nn.Conv2d, torch.nn.Linear), strict=True):
        layer.double().__class__ = stock
    assert torch.equal(found.double(), network(x.double()))


@pytest.mark.parametrize(("form", "slope"), [("none", "dgelu"), ("tanh", "dgelu_tanh")])
def test_a_backward_pass_gets_the_slope_and_the_gradient_of_the_bias(form, slope):
    def backward(gradient, w, saved):
        of_saved = torch.ops.aten.gelu_backward(gradient @ w, saved, approximate=form)
        return of_saved, of_saved.sum(0)

    found = fused(backward, normal(9, 16), normal(16, 32), normal(9, 32))
    assert found == [("matmul", f"t0 = (acc * {slope}(x0)); y1 = sum(t0); t0")]


def test_work_that_inductor_gets_for_nothing_is_left_to_it():
    def backward_of_norm(gradient, w, x, weight):
        y = gradient @ w
        return y * weight - (y * weight * x).sum(-1, keepdim=True) * x, (y * x).sum(0)

    assert fused(backward_of_norm, normal(9, 16), normal(16, 32), normal(9, 32), normal(32)) == [("matmul", "")]


@pytest.mark.parametrize("is_equal", [torch.eq, lambda y, most: y - most == 0])
def test_the_unrounded_product_is_compared_only_with_zero(is_equal):
    tensors = normal(9, 16), normal(16, 32), normal(9, 1)
    [(_, epilogue)] = fused(lambda x, w, most: torch.where(is_equal(x @ w, most), most, 0), *tensors)
    assert "==" not in epilogue


def test_a_number_is_compared_as_the_tensors_type_holds_it():
    tensors = [normal(*shape, dtype=torch.bfloat16) for shape in ((9, 16), (16, 32), (9, 32))]
    [(_, epilogue)] = fused(lambda x, w, mask: torch.where(mask == -10000, 0, x @ w), *tensors)
    assert "== (-9984.0)" in epilogue


@pytest.mark.parametrize("dynamic", [False, True])
def test_only_a_graph_with_symbolic_sizes_is_warmed_up_for_others(dynamic):
    module = apply_passes(traced(lambda x, w: (x @ w).relu() @ w, normal(9, 16), normal(16, 16), dynamic=dynamic))
    calls, sizes_are_fixed = warm_up.calls_of(module.graph)
    assert (len(calls), sizes_are_fixed) == (2, not dynamic)


@pytest.mark.parametrize(("rest", "is_fused"), [(0, True), (1, False)])
def test_a_grouped_product_takes_only_work_that_keeps_its_unused_rows_zero(rest, is_fused):
    def experts(x, w, offsets, unused):
        gate, up = torch.where(unused, rest, torch._grouped_mm(x, w.mT, offsets)).chunk(2, -1)
        return F.silu(gate) * up

    tensors = normal(12, 16, dtype=torch.bfloat16), normal(2, 32, 16, dtype=torch.bfloat16)
    [(operation, epilogue)] = fused(
        experts, *tensors, torch.tensor([3, 9], dtype=torch.int32), torch.arange(12)[:, None] >= 9
    )
    assert (operation, "silu" in epilogue) == ("grouped_matmul", is_fused)


@pytest.mark.parametrize("groups", [1, 2, 32])
def test_only_a_convolution_without_groups_takes_a_gate(groups):
    tensors = image(1, 32, 4, 4), image(32, 32 // groups, 3, 3)
    found = fused(lambda x, w: torch.mul(*F.conv2d(x, w, groups=groups).chunk(2, 1)), *tensors)
    assert found == [("conv", "(gate(acc) * up(acc))" if groups == 1 else "")]


@pytest.mark.parametrize(("a_rank", "b_rank"), [(2, 3), (3, 3), (2, 2), (3, 2)])
def test_only_groups_of_rows_take_a_gate(a_rank, b_rank):
    tensors = *(normal(*(2, 32, 32)[-rank:]) for rank in (a_rank, b_rank)), torch.tensor([16, 32], dtype=torch.int32)

    def function(a, b, sizes):
        y = heddle.grouped_matmul(a, b, **{"counts" if a_rank == b_rank == 3 else "offsets": sizes})
        return torch.mul(*y.chunk(2, -1))

    module = apply_passes(traced(function, *tensors))
    check_calls(module, *tensors)
    assert launches(module) == [("grouped_matmul", "(gate(acc) * up(acc))" if b_rank == 3 else "")]


def test_a_division_by_zero_is_left_to_the_kernel():
    assert fused(lambda x, w, v: (x @ w / 0 + v) * v, normal(9, 16), normal(16, 32), normal(32))


def test_a_packed_weight_gets_an_epilogue(integers):
    values = torch.randint(7, 10, (64, 128), dtype=torch.uint8)
    weight = heddle.PackedWeight.from_int4(values, torch.ones(64, 1, dtype=torch.float16))
    x, residual = integers(2, 3, 128).cpu(), integers(2, 3, 32).cpu()

    def layer(x, residual):
        gate, up = heddle.linear(x, weight).chunk(2, -1)
        return F.relu(gate) * up + residual

    module = apply_passes(traced(layer, x, residual))
    assert launches(module) == [("packed_matmul", "((relu(gate(acc)) * up(acc)) + x0)")]
    gate, up = (x.float() @ (values.float() - 8).T).chunk(2, -1)
    assert torch.equal(module(x, residual).float(), F.relu(gate) * up + residual)


def test_no_read_moves_ahead_of_a_mutation():
    def function(x, w, residual):
        y = x @ w
        torch.ops.aten.mul_(residual, 2)
        return F.relu(y + residual)

    assert fused(function, normal(9, 16), normal(16, 32), normal(9, 32)) == [("matmul", "")]


@pytest.mark.parametrize("variant", ["cudnn", "flash", "efficient"])
def test_each_of_pytorchs_kernels_for_attention_is_replaced(variant):
    """They do not run on the CPU, so the reference is PyTorch's public function."""
    forward, backward = (
        getattr(torch.ops.aten, f"_scaled_dot_product_{variant}_attention{x}") for x in ("", "_backward")
    )

    def function(q, k, v, gradient):
        if variant == "efficient":
            out, lse, *seeds = forward(q, k, v, None, True, 0.0, True, scale=0.2)
            return out, *backward(
                gradient, q, k, v, None, out, lse, *seeds, 0.0, [True] * 3 + [False], True, scale=0.2
            )[:3]
        if variant == "flash":
            out, lse, *lengths, seed, offset, _ = forward(q, k, v, 0.0, True, scale=0.2)
            return out, *backward(gradient, q, k, v, out, lse, *lengths, 0.0, True, seed, offset, scale=0.2)
        out, lse, *lengths, seed, offset, _ = forward(q, k, v, None, True, 0.0, True, scale=0.2)
        return out, *backward(gradient, q, k, v, out, lse, seed, offset, None, *lengths, 0.0, True, scale=0.2)

    tensors = [normal(1, 70, 2, 64, dtype=torch.bfloat16).transpose(1, 2) for _ in range(4)]
    module = apply_passes(traced(function, *tensors))
    assert "_scaled_dot_product" not in module.code
    wide = [x.double().requires_grad_() for x in tensors]
    out = F.scaled_dot_product_attention(*wide[:3], is_causal=True, scale=0.2)
    wanted = out, *torch.autograd.grad(out, wide[:3], wide[3])
    torch.testing.assert_close(module(*tensors), wanted, rtol=0.02, atol=0.04, check_dtype=False)


@pytest.mark.parametrize(
    ("split", "is_side_by_side"),
    [
        (lambda x: x.unflatten(2, (3, 2, 64)).permute(2, 0, 3, 1, 4).unbind(), True),
        (lambda x: [part.unflatten(2, (2, 64)).transpose(1, 2) for part in x.chunk(3, 2)], True),
        (lambda x: x.unflatten(2, (2, 3, 64)).permute(3, 0, 2, 1, 4).unbind(), False),
        (lambda x: [part.unflatten(2, (2, 64)).transpose(1, 2) for part in x.chunk(3, 2)][::-1], False),
    ],
)
def test_the_gradients_of_q_k_and_v_are_written_where_they_belong(split, is_side_by_side):
    function = with_gradients(lambda x: [heddle.attention(*split(x), causal=True, sum_order="repeatable")])
    x = normal(2, 70, 384, dtype=torch.bfloat16, grad=True)
    module = traced(function, x)
    with torch.no_grad():
        wanted = module(x)
        torch.testing.assert_close(apply_passes(module)(x), wanted, rtol=0, atol=0)
    assert launches(module) == [("attention_backward", "")] * is_side_by_side


class RandomProgram:
    """A few products or convolutions among views, broadcasts, pointwise work and reductions."""

    UNARY = (
        *(F.relu, F.gelu, F.silu, F.hardswish, F.leaky_relu, F.relu6, F.softplus, torch.tanh, torch.sigmoid, new_gelu),
        *(torch.abs, torch.neg, torch.square, torch.sin, torch.clone, torch.Tensor.contiguous),
        lambda x: x.float(),
        lambda x: 0.5 - x * 1.5,
        lambda x: x / (2 + x * x).sqrt(),
        lambda x: x * (x > 0),
    )
    BINARY = (
        *(torch.add, torch.add, torch.mul, torch.sub, torch.maximum),
        lambda x, y: torch.sub(y, x, alpha=2),
        lambda x, y: x / (1 + y.abs()),
        lambda x, y: torch.where((y > 0) & ~(y > 1), x, -1.0),
        lambda x, y: x * y.sigmoid(),
    )

    def __init__(self, seed):
        self.seed, self.tensors = seed, []
        torch.manual_seed(seed)
        self.is_image, self.has_gradients, self.is_dynamic = seed % 3 == 2, seed % 2 == 1, seed % 7 == 3
        self._run(None)

    def __call__(self, *tensors):
        return with_gradients(lambda *given: self._run(given))(*tensors) if self.has_gradients else self._run(tensors)

    def _new(self, *shape, make=normal):
        if self._given is not None:
            return next(self._given)
        self.tensors.append((make(*shape) * 0.3).requires_grad_(self.has_gradients))
        return self.tensors[-1]

    def _run(self, given):
        self._given, self._draw = None if given is None else iter(given), random.Random(self.seed)
        draw = self._draw
        if self.is_image:
            self._make = draw.choice([image, image, normal])
            values = [self._new(draw.choice([1, 3]), draw.choice([16, 64]), 4, 6, make=self._make)]
        else:
            values = [self._new(*draw.choice([(12,), (1,), (3, 4), (2, 1), (2, 3, 2)]), 16)]
        results = []
        for _ in range(draw.randint(1, 3)):
            x = draw.choice(values).half()
            near = [self._product(x, self._width(x))]
            near += [self._product(x, near[0].shape[self._columns]) for _ in range(draw.choice([0, 0, 1, 2]))]
            for _ in range(draw.randint(0, 7)):
                near.append(self._step(draw.choice(near[-2:]), near + values))
            results += [near[-1], *draw.sample(near, draw.choice([0, 0, 1]))]
            if draw.random() < 0.4:
                results.append(self._reduced(draw.choice(near)))
            values += [y for y in near[-2:] if y.dim() == x.dim() and y.shape[self._columns] >= 8]
        return results

    @property
    def _columns(self):
        return 1 if self.is_image else -1

    def _width(self, x):
        return self._draw.choice([x.shape[self._columns], 16, 64, 128])

    def _product(self, x, width):
        draw, depth = self._draw, x.shape[self._columns]
        bias = self._new(width) if draw.random() < 0.5 else None
        if self.is_image:
            taps, stride, padding = draw.choice([(1, 1, 0), (1, 1, 0), (3, 1, 1), (3, 2, 1), (1, 2, 0), (2, 2, 0)])
            if draw.random() < 0.15 or min(x.shape[2:]) < 2:
                return F.conv_transpose2d(
                    x, self._new(depth, width, taps, taps, make=self._make), bias, stride, padding
                )
            common = math.gcd(int(width), int(depth))
            groups = draw.choice([1, 1, 1, math.gcd(common, 2), common])
            filters = self._new(width, depth // groups, taps, taps, make=self._make)
            return F.conv2d(x, filters, bias, stride, padding, groups=groups)
        if x.dim() == 3 and draw.random() < 0.2:
            return torch.baddbmm(self._new(width), x, self._new(x.shape[0], depth, width), alpha=0.5, beta=2)
        return F.linear(x, self._new(width, depth) if draw.random() < 0.8 else self._new(depth, width).T, bias)

    def _step(self, x, others):
        draw, kind = self._draw, self._draw.random()
        if kind < 0.3:
            return draw.choice(self.UNARY)(x)
        if kind < 0.5:
            return self._view(x)
        alike = (
            [y for y in others if y.dim() == x.dim() and tuple(map(int, y.shape)) == tuple(map(int, x.shape))]
            if not self.is_dynamic
            else [x]
        )
        if kind < 0.7:
            return draw.choice(self.BINARY)(x, draw.choice(alike))
        kept = draw.choice(
            [range(x.dim()), [self._columns % x.dim()], [d for d in range(x.dim()) if draw.random() < 0.5]]
        )
        shape = [size if d in kept else 1 for d, size in enumerate(x.shape)]
        for _ in range(draw.choice([1, 1, 4]) if len(kept) == 1 else 1):
            y = self._new(*shape, make=self._make if self.is_image and x.dim() == 4 else normal)
            x = draw.choice(self.BINARY[:4] if len(kept) == 1 else self.BINARY)(x, y)
        return x

    def _view(self, x):
        draw = self._draw
        d, kind = draw.choice([self._columns % x.dim(), draw.randrange(x.dim())]), draw.randrange(5)
        if kind == 0 and x.shape[d] % 2 == 0:
            return x.unflatten(d, (2, -1))
        if kind == 1 and x.shape[d] % 2 == 0:
            gate, up = x.chunk(2, d)
            return draw.choice(self.UNARY)(gate) * up
        if kind == 2 and d > 0 and x.dim() > 2:
            return x.flatten(d - 1, d)
        return x.transpose(d, draw.randrange(x.dim())) if kind == 3 else x.narrow(d, 0, (x.shape[d] + 1) // 2)

    def _reduced(self, x):
        rows = [d for d in range(x.dim()) if d != self._columns % x.dim()]
        dimensions = self._draw.choice([rows, rows, [self._columns]])
        if self._draw.random() < 0.5:
            return x.sum(dimensions, keepdim=self._draw.random() < 0.5)
        variance, mean = torch.var_mean(x.float(), dimensions, correction=0, keepdim=True)
        return (x - mean) * torch.rsqrt(variance + 0.1)


@pytest.mark.parametrize("seed", range(500 if os.environ.get("HEDDLE_LONG_TESTS") else 36))
def test_random_graphs_mean_the_same_after_the_pass(seed):
    program = RandomProgram(seed)
    fused(lambda *tensors: program(*tensors), *program.tensors, dynamic=program.is_dynamic)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(500, 524))
def test_random_graphs_give_the_same_through_inductor_and_the_kernels(seed, device):
    program = RandomProgram(seed)
    tensors = [x.detach().to(device).requires_grad_(x.requires_grad) for x in program.tensors]
    module = traced(lambda *given: program(*given), *tensors)
    tensors = [x.detach() for x in tensors]
    torch.compiler.reset()
    found = torch.compile(module, backend="heddle", options={"heddle_on_cpu": True})(*tensors)
    for ours, eager, exact in zip(found, module(*tensors), in_float64(module, *tensors), strict=True):
        assert (ours.shape, ours.dtype, ours.squeeze().stride()) == (eager.shape, eager.dtype, eager.squeeze().stride())
        assert (ours - exact).norm() <= 3 * (eager - exact).norm() + 0.02 * exact.norm() + 1e-3
