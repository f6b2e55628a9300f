"""MXFP8, MXFP4 and NVFP4 tensors on the emulator of sm_120, against PyTorch in float64."""

import functools

import pytest

import heddle

torch = pytest.importorskip("torch")
if not hasattr(torch, "float4_e2m1fn_x2"):
    pytest.skip("this PyTorch has no fp4", allow_module_level=True)

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)
OPTIONS = {"kernel": "blackwell", "out_dtype": torch.float32}
long = functools.partial(pytest.param, marks=pytest.mark.long)


@pytest.fixture(autouse=True)
def blackwell(checked_emulator):
    torch.manual_seed(0)
    heddle.configure_emulator("sm_120", checks=True)


def operand(form, *shape):
    """Gives the tensor and its scales as a checkpoint has them, and the numbers that they stand for."""
    block = 16 if form == "nvfp4" else 32
    scales = 2.0 ** torch.randint(-1, 2, (*shape[:-1], shape[-1] // block)) * (1.5 if form == "nvfp4" else 1)
    codes = torch.randint(0, 16, shape, dtype=torch.uint8)
    values = torch.cat([E2M1, -E2M1])[codes.long()]
    pairs = (codes[..., ::2] | codes[..., 1::2] << 4).view(torch.float4_e2m1fn_x2)
    return (
        values.to(torch.float8_e4m3fn) if form == "mxfp8" else pairs,
        scales.to(torch.float8_e4m3fn if form == "nvfp4" else torch.float8_e8m0fnu),
        values * scales.repeat_interleave(block, -1),
    )


@pytest.mark.parametrize("form", ["nvfp4", long("mxfp4"), long("mxfp8")])
def test_a_linear_layer_is_exact(form):
    (x, x_scale, left), (weight, w_scale, right) = operand(form, 2, 5, 96), operand(form, 24, 96)
    layer = functools.partial(heddle.linear, a_scale=x_scale, b_scale=w_scale, alpha=0.5, **OPTIONS)
    assert torch.equal(layer(x, weight).double(), 0.5 * left @ right.T)


@pytest.mark.long
def test_it_compiles_and_gives_bfloat16_by_default():
    (x, x_scale, left), (weight, w_scale, right) = operand("nvfp4", 10, 96), operand("nvfp4", 24, 96)
    layer = functools.partial(heddle.linear, a_scale=x_scale, b_scale=w_scale, kernel="blackwell")
    for run in layer, torch.compile(layer, backend="aot_eager", fullgraph=True):
        assert torch.equal(run(x, weight), (left @ right.T).bfloat16())


@pytest.mark.long
@pytest.mark.parametrize("form", ["nvfp4", "mxfp8"])
def test_groups_are_exact(form):
    (x, x_scale, left), (weights, w_scale, right) = operand(form, 20, 96), operand(form, 2, 24, 96)
    ends = torch.tensor([7, 20], dtype=torch.int32)
    result = heddle.grouped_matmul(x, weights.mT, ends, a_scale=x_scale, b_scale=w_scale.mT, **OPTIONS)
    assert torch.equal(result.double(), torch.cat([left[:7] @ right[0].T, left[7:] @ right[1].T]))


def test_misuse_is_refused():
    x, scale, _ = operand("nvfp4", 32, 64)
    with pytest.raises(ValueError, match="need both a_scale and b_scale"):
        heddle.linear(x, x, **OPTIONS)
    with pytest.raises(ValueError, match="ask for kernel=blackwell"):
        heddle.linear(x, x, a_scale=scale, b_scale=scale)
    with pytest.raises(ValueError, match="contiguous along K"):
        heddle.matmul(x, x, a_scale=scale, b_scale=scale.T, **OPTIONS)
    with pytest.raises(TypeError, match="cannot multiply float4_e2m1fn_x2 by uint8"):
        heddle.linear(x, x.view(torch.uint8), **OPTIONS)
    with pytest.raises(TypeError, match="only the factors"):
        heddle.matmul(torch.ones(32, 32), torch.ones(32, 32), c=x)
