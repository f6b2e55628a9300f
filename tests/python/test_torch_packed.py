"""Packed weights: reading each kind of checkpoint, multiplying by it, and the layer that holds one."""

import copy
import io
import pickle
from functools import partial

import pytest

import heddle

torch = pytest.importorskip("torch")
checkpoints = pytest.importorskip("checkpoints")
packed = checkpoints.packed
F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32


def assert_exact(got, want):
    torch.testing.assert_close(got.double(), want.to(got.dtype).double(), rtol=0, atol=0)


READERS = {
    "int4": partial(checkpoints.int4, 21, 333),
    "int4 in groups of 96": partial(checkpoints.int4, 17, 288, group=96),
    "int4 by channel": partial(checkpoints.int4, 17, 77, group=77),
    "int8 by channel": partial(checkpoints.int8, 19, 70),
    "fp8 blocks": partial(checkpoints.fp8_blocks, 130, 200),
    "gptq": partial(checkpoints.gptq, 24, 96),
    "gptq v2, with a shorter last group": partial(checkpoints.gptq, 24, 192, group=128, version=2),
    "gptq act-order, as a stack": partial(checkpoints.gptq, 2, 24, 104, act_order=True),
    "gptq of 8 bits, symmetric": partial(checkpoints.gptq, 24, 96, symmetric=True, bits=8),
    "awq": partial(checkpoints.awq, 24, 128),
    "compressed-tensors": partial(checkpoints.compressed, 21, 92),
    "mxfp4, as a stack": partial(checkpoints.mxfp4, 2, 9, 96),
    "nvfp4": partial(checkpoints.nvfp4, 9, 48),
    "sparse": partial(checkpoints.sparse, 19, 70),
    "sparse int8": partial(checkpoints.sparse, 19, 70, dtype=torch.int8),
}


@pytest.mark.parametrize("reader", READERS)
def test_each_reader_agrees_with_independent_unpacking(reader, device):
    weight, plain = packed(READERS[reader](), device)
    assert weight.shape == plain.shape
    assert_exact(weight.dequantize(F32), plain)


@pytest.mark.parametrize("symmetric", [True, False])
def test_the_reader_agrees_with_the_compressed_tensors_package(symmetric, device):
    compressors = pytest.importorskip("compressed_tensors.compressors")
    quantization = pytest.importorskip("compressed_tensors.quantization")
    arguments = quantization.QuantizationArgs(num_bits=4, symmetric=symmetric, strategy="group", group_size=32)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    layer = {"weight": torch.randn(24, 96, dtype=BF16), "weight_scale": checkpoints.scales(24, 3, dtype=BF16)}
    if not symmetric:
        layer["weight_zero_point"] = torch.randint(-8, 8, (24, 3), dtype=torch.int8)
    saved = compressors.PackedQuantizationCompressor.compress(layer, scheme)
    weight = heddle.PackedWeight.from_compressed_tensors(**{name: x.to(device) for name, x in saved.items()})
    assert_exact(
        weight.dequantize(F32).cpu(), compressors.PackedQuantizationCompressor.decompress(saved, scheme)["weight"]
    )


@pytest.mark.parametrize(
    ("checkpoint", "m", "dtype", "kernel"),
    [
        (partial(checkpoints.int4, 72, 2880, zeros=False), 1, BF16, "auto"),
        (partial(checkpoints.int4, 75, 333, group=32, dtype=F32), 70, F16, "auto"),
        (partial(checkpoints.int4, 75, 333, group=64), 19, BF16, "ampere"),
        (partial(checkpoints.gptq, 40, 200, act_order=True), 9, F16, "auto"),
        (partial(checkpoints.int8, 40, 200), 9, BF16, "auto"),
        (partial(checkpoints.int8, 40, 200, group=64), 9, F16, "ampere"),
        (partial(checkpoints.fp8_blocks, 136, 200), 9, BF16, "auto"),
        (partial(checkpoints.fp8_blocks, 136, 200, dtype=torch.float8_e5m2), 9, F16, "ampere"),
        (partial(checkpoints.nvfp4, 40, 208), 9, F16, "auto"),
        (partial(checkpoints.sparse, 75, 202), 20, F16, "auto"),
        (partial(checkpoints.sparse, 75, 202, dtype=BF16), 20, BF16, "ampere"),
        (partial(checkpoints.sparse, 75, 202, dtype=torch.float8_e4m3fn), 20, torch.float8_e4m3fn, "auto"),
        (partial(checkpoints.sparse, 75, 202, dtype=torch.int8), 20, torch.int8, "ampere"),
    ],
)
def test_linear_is_exact(checkpoint, m, dtype, kernel, device, integers):
    weight, plain = packed(checkpoint(), device)
    x = integers(m, plain.shape[1], dtype=dtype)
    guarded = torch.full((m + 2, plain.shape[0]), torch.nan, device=device)
    heddle.linear(x, weight, out=guarded[1:-1], kernel=kernel)
    assert_exact(guarded[1:-1], x.double() @ plain.T)
    assert guarded[[0, -1]].isnan().all()


@pytest.mark.parametrize("kernel", ["auto", "ampere"])
def test_gated_pairs_with_a_bias_and_split_k(kernel, device, integers):
    weight, plain = packed(checkpoints.mxfp4(96, 1024), device)
    x, bias = integers(2, 3, 1024, dtype=BF16), integers(96, dtype=BF16)
    y = heddle.linear(x, weight, bias, epilogue="gate(acc) - 2 * up(acc)", out_dtype=F32, reduce="split", kernel=kernel)
    gate, up = (x.double() @ plain.T + bias).chunk(2, -1)
    assert_exact(y, gate - 2 * up)


@pytest.mark.parametrize("act_order", [False, True])
def test_groups_with_gathered_rows(act_order, device, integers):
    weights, plain = packed(checkpoints.gptq(3, 40, 96, act_order=act_order), device)
    x, rows = integers(9, 96), torch.randint(9, (20,), device=device, dtype=torch.int32)
    y = heddle.grouped_matmul(x, weights, torch.tensor([7, 7, 18], device=device), a_rows=rows, out_dtype=F32)
    picked = x[rows].double()
    assert_exact(y, torch.cat([picked[:7] @ plain[0].T, picked[7:18] @ plain[2].T, plain.new_zeros(2, 40)]))


@pytest.mark.parametrize("interleaved", [False, True])
def test_moe_and_its_gradients(interleaved, device, integers):
    (gate_up, first), (down, second) = (packed(checkpoints.mxfp4(3, n, k), device) for n, k in ((64, 64), (64, 32)))
    x, weights = integers(5, 64, dtype=BF16, grad=True), torch.rand(5, 2, device=device, requires_grad=True)
    experts = torch.randint(3, (5, 2), device=device)
    y = heddle.moe(x, gate_up, down, experts, weights, interleaved=interleaved)

    h = torch.einsum("th,tjih->tji", x.double(), first[experts])
    gate, up = (h[..., ::2], h[..., 1::2]) if interleaved else h.chunk(2, -1)
    want = torch.einsum("tji,tjhi,tj->th", torch.nn.functional.silu(gate) * up, second[experts], weights.double())
    pairs = [(y, want)]
    if not interleaved:
        seed = integers(5, 64, dtype=BF16)
        pairs += zip(
            *(torch.autograd.grad(result, (x, weights), seed.to(result.dtype)) for result in (y, want)), strict=True
        )
    for got, right in pairs:
        torch.testing.assert_close(got.double(), right.double(), rtol=0, atol=right.abs().max().item() / 64)


def changed(checkpoint, index, change):
    reader, tensors, keywords, weight = checkpoint
    return reader, [change(x) if i == index else x for i, x in enumerate(tensors)], keywords, weight


def with_element(row, col, value):
    def change(tensor):
        tensor[row, col] = value
        return tensor

    return change


@pytest.mark.parametrize(
    ("checkpoint", "index", "change", "message"),
    [
        ("int4", 0, with_element(3, 7, 16), "values is not a whole number that u4 holds in row 3, column 7"),
        ("int4", 2, with_element(20, 2, 99), "zeros is not a whole number from 0 to 15 in row 20, group 2"),
        ("int4", 1, lambda s: s[1:], r"scales has the shape \(20, 3\), but must have \(21, 3\)"),
        ("int4", 1, lambda s: s.double(), "scales"),
        ("gptq", 1, lambda z: z[1:], r"qzeros has the shape \(2, 3\), but must have \(3, 3\)"),
        ("gptq", 3, lambda g: g[1:], r"g_idx has the shape \(95,\), but must have \(96,\)"),
        ("gptq", 3, lambda g: g.where(g < 2, 5), "g_idx must put 32 columns in each group from 0 to 2"),
        ("gptq", 0, lambda q: q.float(), "qweight is float32, but must be int32"),
        ("awq", 2, lambda s: s[:, 1:], r"scales has the shape \(2, 23\), but must have \(2, 24\)"),
        (
            "mxfp4, as a stack",
            0,
            lambda q: q[..., :8],
            r"blocks has the shape \(2, 9, 3, 8\), but must have \(2, 9, 3, 16\)",
        ),
        ("fp8 blocks", 0, with_element(129, 5, torch.nan), "values is not finite in row 129, column 5"),
        (
            "sparse",
            0,
            with_element(slice(4, None), slice(9, 12), 1),
            "weight is not 2:4 sparse.* row 4, columns 8 to 11",
        ),
    ],
)
def test_a_wrong_tensor_is_named(checkpoint, index, change, message, device):
    with pytest.raises((TypeError, ValueError), match=message):
        packed(changed(READERS[checkpoint](), index, change), device)


def test_wrong_uses_are_refused(device, integers):
    weight, _ = packed(READERS["gptq"](), device)
    x = integers(2, 96)
    for call, message in [
        (lambda: heddle.linear(x.float(), weight), "x is f32, but narrow weights multiply f16 or bf16"),
        (lambda: heddle.linear(x[:, 1:], weight), "inner extents 95 and 96 differ"),
        (lambda: heddle.linear(x, weight, epilogue="swiglu(acc)"), "halves to have a multiple of 16 rows"),
        (lambda: heddle.linear(x, heddle.PackedWeight(weight.data[1:], weight.form)), "must be contiguous uint8"),
        (lambda: heddle.matmul(x, weight), "goes to linear"),
        (lambda: heddle.grouped_matmul(x, weight, torch.tensor([2], device=device)), "must be a stack"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.fixture
def layer(device, integers):
    weight, plain = packed(checkpoints.gptq(40, 200, act_order=True), device)
    return pytest.importorskip("heddle.torch").PackedLinear(weight, integers(40)), plain


def test_gradients_reach_the_input_and_no_plain_weight_is_kept(layer, integers):
    layer, plain = layer
    x, seed, saved = integers(9, 200, grad=True), integers(9, 40), []
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: saved.append(kept) or kept, lambda kept: kept):
        y = layer(x)
    y.backward(seed)
    assert [kept.data_ptr() for kept in saved] == [layer.packed.data_ptr()]
    assert_exact(x.grad, seed.double() @ plain)
    assert_exact(layer.bias.grad, seed.double().sum(0))


def test_the_layer_compiles_and_its_operators_pass_opcheck(layer, integers):
    layer, plain = layer
    x = integers(9, 200, grad=True)
    y = torch.compile(layer, fullgraph=True, backend="aot_eager")(x)
    assert_exact(y, x.double() @ plain.T + layer.bias)
    assert_exact(torch.autograd.grad(y.sum(), x)[0], plain.sum(0).expand(9, 200))
    checks = "test_schema", "test_faketensor", "test_autograd_registration"
    torch.library.opcheck(
        torch.ops.heddle.packed_matmul, (x, layer.packed, layer.bias), {"form": layer.form}, test_utils=checks
    )
    torch.library.opcheck(torch.ops.heddle.dequantize, (layer.packed, layer.form, F16), test_utils=checks)


@pytest.mark.long
@pytest.mark.parametrize("grad", [False, True])
def test_packed_moe_passes_opcheck(grad, device, integers):
    gate_up, down = (packed(checkpoints.int4(4, n, 64, group=32), device)[0] for n in (128, 64))
    experts = torch.randint(-1, 4, (5, 2), device=device)
    x, weights, *biases = (integers(*shape, grad=grad) / 8 for shape in ((5, 64), (5, 2), (4, 128), (4, 64)))
    x, weights, *biases = (each.detach().requires_grad_(grad) for each in (x, weights, *biases))
    forms = {"gate_up_form": gate_up.form, "down_form": down.form}
    for given in biases, []:
        torch.library.opcheck(
            torch.ops.heddle.packed_moe, (x, gate_up.data, down.data, experts, weights, *given), forms
        )


@pytest.mark.long
@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_quantize_passes_opcheck(dtype, device, integers):
    for x, block in (integers(2, 9, 200), (1, 128)), (integers(200, 130).T, (128, 128)):
        torch.library.opcheck(torch.ops.heddle.quantize, (x, dtype, F32, *block))


@pytest.mark.long
def test_fused_packed_matmul_passes_opcheck(device, integers):
    weight, stack = (packed(checkpoints.int4(*shape, 64, 64, group=32), device)[0] for shape in ((), (2,)))
    x, ends = integers(9, 64), torch.tensor([4, 9], device=device, dtype=torch.int32)
    operators = torch.ops.heddle
    for data, offsets in (weight.data, None), (stack.data, ends):
        operands = x, data, None, None, None, offsets, None
        flags = {"form": weight.form, "epilogue": "y = acc * s; swiglu(y) + r"}
        torch.library.opcheck(operators.fused_packed_matmul, (*operands, "r,s", [integers(9, 32)], [0.5]), flags)
        saving = *operands, "r,s,y", [integers(9, 32)], [0.5], [integers(9, 64)]
        torch.library.opcheck(operators.fused_packed_matmul_saving, saving, flags)


def test_the_layer_copies_pickles_and_keeps_its_bytes_through_casts(layer, integers):
    layer, _ = layer
    x = integers(9, 200)
    for twin in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        copy.deepcopy(layer).float().half().to(x.device),
    ):
        assert twin.packed.data_ptr() != layer.packed.data_ptr()
        assert torch.equal(twin(x), layer(x))
    assert layer.to("meta")(x.to("meta")).shape == (9, 40)


@pytest.mark.parametrize("reader", ["int4", "int8 by channel", "nvfp4", "sparse"])
def test_a_state_dict_loads_into_any_layer_of_its_shape(reader, device):
    weight, plain = packed(READERS[reader](), device)
    make = pytest.importorskip("heddle.torch").PackedLinear
    file = io.BytesIO()
    torch.save(make(weight).state_dict(), file)
    other = make(packed(checkpoints.int4(*plain.shape), device)[0])
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True, map_location="cpu"))
    assert other.form == weight.form
    assert torch.equal(other.packed, weight.data)


def test_a_state_dict_of_version_1_is_plain_and_still_loads(layer, device):
    layer, plain = layer
    saved = layer.state_dict()
    assert saved["weight.format"].tolist() == [1, 40, 200, 8, 0, 32]
    stored = torch.stack([saved["weight.values"] & 15, saved["weight.values"] >> 4], -1).flatten(-2).double()
    groups = saved["weight.group_indices"].long()
    assert_exact((stored - saved["weight.zeros"][:, groups]) * saved["weight.scales"][:, groups], plain)

    layer.load_state_dict(saved)
    assert_exact(layer.weight.dequantize(F16), plain)
    saved["weight.format"][0] = 2
    with pytest.raises(RuntimeError, match=r"weight\.format has version 2, but this heddle reads version 1"):
        layer.load_state_dict(saved)
