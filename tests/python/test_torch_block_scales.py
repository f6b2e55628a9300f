"""fp8 with block scales, and quantising: by `quantize`, and in a product's epilogue."""

import pytest

import heddle

torch = pytest.importorskip("torch")
checkpoints = pytest.importorskip("checkpoints")
E4M3, F32, BF16 = torch.float8_e4m3fn, torch.float32, torch.bfloat16
E8M0 = getattr(torch, "float8_e8m0fnu", BF16)


def unscaled(values, scales, block=(1, 128)):
    rows, cols = values.shape[-2:]
    spread = scales.double().repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    return values.double() * spread[..., :rows, :cols]


@pytest.fixture
def operand(device, integers):
    def make(*shape, rows_per_scale=1, dtype=F32):
        *stack, rows, k = shape
        scales = checkpoints.scales(*stack, -(-rows // rows_per_scale), -(-k // 128), dtype=F32).to(device).to(dtype)
        values = integers(*shape, dtype=E4M3)
        return values, scales, unscaled(values, scales.float(), (rows_per_scale, 128))

    return make


@pytest.mark.parametrize(
    ("m", "weight_rows", "dtype", "options"),
    [
        (150, 128, F32, {}),
        (150, 1, BF16, {}),
        (3, 128, E8M0, {"reduce": "split"}),
        (37, 128, F32, {"kernel": "ampere"}),
    ],
)
def test_ragged_blocks_with_scales_in_any_strides(m, weight_rows, dtype, options, operand):
    (x, of_x, plain_x), (w, of_w, plain_w) = (
        operand(m, 600, dtype=dtype),
        operand(200, 600, rows_per_scale=weight_rows, dtype=dtype),
    )
    y = heddle.matmul(x, w.T, a_scale=of_x.T.contiguous().T, b_scale=of_w.T, out_dtype=F32, **options)
    assert torch.equal(y.double(), plain_x @ plain_w.T)
    assert torch.equal(heddle.linear(x, w, a_scale=of_x, b_scale=of_w, out_dtype=F32, **options), y)


def test_linear_takes_a_column_of_scales_beside_block_scaled_inputs(operand, device):
    (x, of_x, plain_x), (w, _, _) = operand(2, 5, 256), operand(24, 256)
    of_w = checkpoints.scales(24, 1, dtype=BF16).to(device)
    y = heddle.linear(x, w, a_scale=of_x, b_scale=of_w, out_dtype=F32)
    assert torch.equal(y.double(), plain_x @ (w.double() * of_w).T)


def test_groups_and_a_gate_whose_halves_split_a_block(operand, device):
    (x, of_x, plain_x), (w, of_w, plain_w) = operand(30, 256), operand(2, 144, 256, rows_per_scale=128)
    ends = torch.tensor([11, 30], device=device)
    y = heddle.grouped_matmul(
        x, w.mT, ends, a_scale=of_x, b_scale=of_w.mT, epilogue="gate(acc) - 2 * up(acc)", out_dtype=F32
    )
    gate, up = torch.cat([plain_x[:11] @ plain_w[0].T, plain_x[11:] @ plain_w[1].T]).chunk(2, -1)
    assert torch.equal(y.double(), gate - 2 * up)


def test_scales_of_a_wrong_shape_or_beside_a_wide_type_are_refused(operand):
    x, of_x, _ = operand(4, 300)
    with pytest.raises(ValueError, match="a_scale is 4x2, but must be 1x1 or 4x1, or for blocks 4x3 or 1x3"):
        heddle.matmul(x, x.T, a_scale=of_x[:, :2])
    with pytest.raises(ValueError, match="only plain fp8 operands have block scales"):
        heddle.matmul(x.half(), x.half().T, b_scale=of_x.T)


def assert_quantised(values, scales, x, block=(1, 128)):
    padded = torch.nn.functional.pad(x.float().abs(), (0, -x.shape[-1] % block[1], 0, -x.shape[-2] % block[0]))
    largest = padded.unflatten(-1, (-1, block[1])).amax(-1).unflatten(-2, (-1, block[0])).amax(-2)
    top = 127 if values.dtype is torch.int8 else torch.finfo(values.dtype).max
    wanted = (largest.clamp(min=1e-4).double() / top).float()
    if scales.dtype.itemsize == 1:
        wanted = wanted.log2().ceil().exp2()
    assert torch.equal(scales.float(), wanted.to(scales.dtype).float())
    divided = (x.float() * unscaled(torch.ones_like(x), 1 / scales.float(), block).float()).clamp(-top, top)
    assert torch.equal(
        values.float(), (divided.round() if values.dtype is torch.int8 else divided).to(values.dtype).float()
    )


@pytest.mark.parametrize(
    ("dtype", "block", "scale_dtype"),
    [(E4M3, (1, 128), F32), (torch.float8_e5m2, (1, 128), E8M0), (E4M3, (128, 128), F32), (torch.int8, (1, 300), BF16)],
)
def test_quantize(dtype, block, scale_dtype, device):
    x = torch.randn(2, 131, 300, device=device, dtype=BF16)
    x[0, 0] = 0
    assert_quantised(*heddle.quantize(x, dtype, block, scale_dtype=scale_dtype), x, block)


def test_quantize_compiles_and_shows_a_nan_in_its_block(device):
    x = torch.randn(3, 256, device=device, dtype=BF16)
    x[1, 200] = torch.nan
    values, scales = torch.compile(lambda x: heddle.quantize(x, E4M3), fullgraph=True, backend="aot_eager")(x)
    assert scales.isnan().tolist() == [[False, False], [False, True], [False, False]]
    assert values[1, 128:].float().isnan().all()


@pytest.mark.parametrize(
    ("m", "epilogue", "options"),
    [
        (300, "acc + 99", {}),
        (5, "gate(acc) - up(acc) + 99", {}),
        (5, None, {"reduce": "split"}),
        (40, None, {"kernel": "ampere"}),
    ],
)
def test_an_epilogue_quantises_as_a_pass_after_it_would(m, epilogue, options, operand, device):
    gated = epilogue is not None and "gate" in epilogue
    (x, of_x, plain_x), (w, of_w, plain_w) = operand(m, 512), operand(400 if gated else 200, 512, rows_per_scale=128)
    exact = plain_x @ plain_w.T
    exact = (exact[:, :200] - exact[:, 200:] if gated else exact) + (99 if epilogue else 0)
    scales = torch.full((2, m), torch.nan, device=device).T
    values = heddle.linear(x, w, a_scale=of_x, b_scale=of_w, epilogue=epilogue, out_scale=scales, **options)
    assert_quantised(values, scales, exact)


def test_a_packed_weight_gives_a_quantised_result_under_the_compiler(device, integers):
    weight, plain = checkpoints.packed(checkpoints.int4(200, 128), device)
    x, scales = integers(7, 128), torch.empty(7, 2, device=device)
    run = torch.compile(
        lambda: heddle.linear(x, weight, out_dtype=E4M3, out_scale=scales), fullgraph=True, backend="aot_eager"
    )
    assert_quantised(run(), scales, x.double() @ plain.T)
