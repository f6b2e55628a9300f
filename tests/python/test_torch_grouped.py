"""The gradients and operators of grouped products and of the mixture-of-experts layer, against PyTorch in float64."""

import itertools

import pytest

import heddle

torch = pytest.importorskip("torch")
import torch.nn.functional as F  # noqa: E402
from tensors import assert_equal, assert_same_gradients, compiled, wide  # noqa: E402

ENDS = [0, 9, 9, 30]  # Of 40, so one group is empty at the start, one in the middle, and ten are left over.
RANGES = list(itertools.pairwise([0, *ENDS]))


def grouped(a, b, c=None):
    """The definition, in operators whose gradients ignore what belongs to no group."""
    if a.dim() == b.dim():
        return torch.stack([a[:, i:j] @ b[i:j] for i, j in RANGES]) + (0 if c is None else c)
    if a.dim() == 3:
        return grouped(b.mT, a.mT, None if c is None else c.mT).mT
    c = (a.new_zeros(()) if c is None else c).expand(len(b), len(a), b.shape[-1])
    parts = [a[i:j] @ b[group] + c[group, i:j] for group, (i, j) in enumerate(RANGES)]
    return torch.cat([*parts, a.new_zeros(len(a) - ENDS[-1], b.shape[-1])])


@pytest.fixture
def ends(device):
    return torch.tensor(ENDS, dtype=torch.int32, device=device)


@pytest.mark.parametrize(
    "shapes",
    [
        [(40, 16), (4, 16, 16), (4, 1, 16)],
        [(40, 16), (4, 16, 16), (4, 40, 1)],
        [(40, 16), (4, 16, 16), (16,)],
        [(4, 16, 16), (16, 40), (4, 1, 40)],
        [(16, 40), (40, 16), (4, 1, 16)],
    ],
)
def test_gradients_of_every_input(shapes, ends, integers):
    tensors = [integers(*shape, grad=True) for shape in shapes]
    assert_same_gradients(lambda a, b, c: heddle.grouped_matmul(a, b, ends, c=c), grouped, *tensors)


def test_what_belongs_to_no_group_brings_in_no_nan(ends, integers):
    a, weight = integers(40, 16), integers(4, 16, 16, grad=True)
    a[30:] = torch.nan
    gradient = integers(40, 16)
    gradient[30:] = torch.nan
    of_a, of_weight = torch.autograd.grad(
        heddle.grouped_matmul(a.requires_grad_(), weight.mT, ends), (a, weight), gradient
    )
    assert_equal(of_a, grouped(gradient, weight))
    assert_equal(of_weight, grouped(gradient.T, a))
    assert of_weight.is_contiguous()


def test_gradients_through_a_gather_and_a_mask(ends, integers, device):
    rows = torch.randint(-2, 14, (40,), dtype=torch.int32)
    exists = ((rows >= 0) & (rows < 12))[:, None]
    assert_same_gradients(
        lambda a, b: heddle.grouped_matmul(a, b, ends, a_rows=rows.to(device)),
        lambda a, b: grouped(a[rows.clamp(0, 11).long()] * exists, b),
        integers(12, 16, grad=True),
        integers(4, 16, 16, grad=True),
    )
    used = torch.arange(16)[:, None] < torch.tensor(ENDS)[:, None, None]
    assert_same_gradients(
        lambda a, b: heddle.grouped_matmul(a, b, counts=ends),
        lambda a, b: (a @ b) * used,
        *(integers(4, 16, 16, grad=True) for _ in range(2)),
    )


def test_forward_mode_and_second_derivatives(ends, integers):
    def tangent(f, *tensors):
        return torch.func.jvp(f, tensors, tuple(1 - x for x in tensors))[1]

    def second(f, a, b):
        (of_a,) = torch.autograd.grad(f(a, b).sum(), a, create_graph=True)
        return torch.autograd.grad((of_a * a).sum(), b)[0]

    a, b = integers(40, 16, grad=True), integers(4, 16, 16, grad=True)
    for transform in tangent, second:
        assert_equal(
            transform(lambda a, b: heddle.grouped_matmul(a, b, ends), a, b), transform(grouped, wide(a), wide(b))
        )


def test_compiled_grouped_products_follow_new_offsets(ends, integers, device):
    def f(a, b, offsets, out):
        heddle.grouped_matmul(a, b, offsets, out=out, d_rows=torch.arange(39, -1, -1, dtype=torch.int32, device=device))
        return heddle.grouped_matmul(a, b, offsets)

    a, b, fast = integers(40, 16), integers(4, 16, 16), compiled(f, device)
    for offsets in ends, ends + 4:
        outs = [torch.full_like(a, 7) for _ in range(2)]
        assert_equal(fast(a, b, offsets, outs[0]), f(a, b, offsets, outs[1]))
        assert_equal(*outs)
    operands = a.requires_grad_(), b.requires_grad_(), None, ends
    torch.library.opcheck(torch.ops.heddle.grouped_matmul.default, operands)


GPT_OSS = "g = min(gate(acc), 0.5); (clamp(up(acc), -0.5, 0.5) + 1) * g * sigmoid(1.702 * g)"


def gpt_oss(h):
    gate, up = h[..., ::2].clamp(max=0.5), h[..., 1::2].clamp(-0.5, 0.5)
    return (up + 1) * gate * torch.sigmoid(1.702 * gate)


def swiglu(h):
    gate, up = h.chunk(2, -1)
    return F.silu(gate) * up


def layer(activation, experts, x, gate_up, down, weights, first_bias=None, second_bias=None):
    exists = (experts >= 0) & (experts < len(down))
    chosen = torch.where(exists, experts, 0)
    first = torch.einsum("th,tjih->tji", x, gate_up[chosen]) + (0 if first_bias is None else first_bias[chosen])
    second = torch.einsum("tji,tjhi->tjh", activation(first), down[chosen])
    second = second + (0 if second_bias is None else second_bias[chosen])
    return (second * torch.where(exists, weights, 0)[..., None]).sum(1)


def layer_inputs(device, dtype, wide_columns=16, biased=False):
    shapes = [(11, 16), (4, wide_columns, 16), (4, 16, 8), (11, 2), *[(4, wide_columns), (4, 16)] * biased]
    experts = torch.randint(-1, 3, (11, 2), device=device)  # The last expert gets no token.
    experts[0, 0] = 4
    return experts, [(torch.randn(shape, device=device) / 3).to(dtype).requires_grad_() for shape in shapes]


def assert_same_layer(ours, activation, experts, tensors, tolerance):
    doubles = [wide(tensor) for tensor in tensors]
    result, expected = ours(*tensors), layer(activation, experts.cpu(), *doubles)
    gradient = torch.randn_like(result)
    found = result, *torch.autograd.grad(result, tensors, gradient)
    for one, wanted in zip(found, (expected, *torch.autograd.grad(expected, doubles, wide(gradient))), strict=True):
        torch.testing.assert_close(wide(one), wanted, rtol=tolerance, atol=tolerance)


def test_moe_gradients_when_compiled(device):
    experts, tensors = layer_inputs(device, torch.float16)
    with torch.no_grad():
        tensors[3][experts < 0] = torch.nan
    ours = compiled(lambda x, gate_up, down, weights: heddle.moe(x, gate_up, down, experts, weights), device)
    assert_same_layer(ours, swiglu, experts, tensors, 2e-3)
    tensors[3] = tensors[3].detach().nan_to_num().requires_grad_()
    torch.library.opcheck(torch.ops.heddle.moe.default, (*tensors[:3], experts, tensors[3]))


def test_moe_gradients_as_gpt_oss_stores_its_weights(device):
    experts, tensors = layer_inputs(device, torch.float64, biased=True)

    def ours(x, gate_up, down, weights, first_bias, second_bias):
        return heddle.moe(
            x, gate_up.mT.contiguous(), down.mT.contiguous(), experts, weights, activation=GPT_OSS,
            gate_up_bias=first_bias, down_bias=second_bias, transposed=True, interleaved=True,
        )  # fmt: skip

    assert_same_layer(ours, gpt_oss, experts, tensors, 1e-12)


def test_moe_saves_only_the_first_product(device):
    experts, (x, gate_up, down, weights) = layer_inputs(device, torch.float16)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        heddle.moe(x, gate_up, down, experts, weights)
    given = {tensor.data_ptr() for tensor in (x, gate_up, down, experts, weights)}
    assert [tensor.shape for tensor in saved if tensor.data_ptr() not in given] == [(22, 16)]


def test_moe_refuses_to_narrow_a_gradient():
    x, weights = torch.ones(1, 8, dtype=torch.half, requires_grad=True), torch.ones(1, 8, 8, dtype=torch.half)
    chosen = torch.zeros(1, 1, dtype=torch.long)
    y = heddle.moe(x, weights, weights, chosen, torch.ones(1, 1), activation="relu", out_dtype=torch.float32)
    with pytest.raises(NotImplementedError, match="out_dtype"):
        y.sum().backward()
