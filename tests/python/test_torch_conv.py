"""Convolutions, their gradients and the drop-in layers, against PyTorch's own in float64."""

import copy
import logging
import pickle
import random
from functools import partial

import numpy as np
import pytest

import heddle

torch = pytest.importorskip("torch", "2.7", reason="these need PyTorch 2.7")
from tensors import Calls, assert_equal, assert_same_gradients, compiled, wide  # noqa: E402
from torch import func  # noqa: E402
from torch.nn import functional  # noqa: E402

import heddle.torch  # noqa: E402
from heddle._torch.conv_choice import why_not  # noqa: E402

# Most tests share this convolution, and so its kernels.
X, W, Y = (2, 6, 5, 16), (16, 3, 3, 16), (2, 6, 5, 16)


def reference(x, w, name="conv", **options):
    convolve = getattr(functional, f"{name}{x.dim() - 2}d")
    return convolve(x.movedim(-1, 1), w.movedim(-1, 1), **options).movedim(1, -1)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(24))
def test_random_convolutions_have_pytorchs_gradients(integers, seed):
    draw = random.Random(seed)
    axes, groups = draw.choice([1, 2, 2, 3]), draw.choice([1, 1, 3, 20])
    channels, filters = (1, 1) if groups == 20 else (draw.choice([3, 8, 16]), draw.choice([5, 16]))
    options = {
        name: [draw.randint(least, least + 2 - axes // 3) for _ in range(axes)]
        for name, least in (("stride", 1), ("padding", 0), ("dilation", 1))
    }
    dtype = draw.choice([torch.float16, torch.float16, torch.float32])
    x = integers(2, *(draw.randint(7, 10) for _ in range(axes)), groups * channels, dtype=dtype, grad=True)
    w = integers(groups * filters, *(draw.randint(1, 3) for _ in range(axes)), channels, dtype=dtype, grad=True)
    assert_same_gradients(*(partial(f, groups=groups, **options) for f in (heddle.conv, reference)), x, w)


@pytest.mark.long
def test_gradcheck_to_the_second_order(device):
    x, w = (torch.randn(shape, dtype=torch.float64, device=device).requires_grad_() for shape in ((1, 5, 4), (4, 2, 2)))
    convolve = partial(heddle.conv, stride=2, padding=1, groups=2)
    assert torch.autograd.gradcheck(convolve, (x, w), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(convolve, (x, w), check_fwd_over_rev=True)


def test_second_derivatives_and_tangents(integers):
    def derivatives(convolve, x, w):
        def slopes(x, w):
            return func.grad(lambda x, w: (convolve(x, w, padding=1) * x.detach()).sum(), (0, 1))(x, w)

        second = func.grad(
            lambda x, w: sum((a * b.detach()).sum() for a, b in zip(slopes(x, w), (x, w), strict=True)), (0, 1)
        )
        return *second(x, w), func.jvp(partial(convolve, padding=1), (x, w), (1 - x, -w))[1]

    x, w = integers(*X), integers(*W)
    for ours, theirs in zip(derivatives(heddle.conv, x, w), derivatives(reference, wide(x), wide(w)), strict=True):
        assert_equal(ours, theirs)


@pytest.mark.long
def test_transposed_convolution(integers):
    options = {"stride": (2, 3), "padding": 1, "output_padding": (1, 2), "groups": 2}
    theirs = partial(reference, name="conv_transpose", **options)
    x, w = integers(2, 4, 3, 16, grad=True), integers(16, 3, 2, 4, grad=True)
    assert_same_gradients(partial(heddle.conv_transpose, **options), theirs, x, w)


@pytest.mark.parametrize("groups", [1, pytest.param(16, marks=pytest.mark.long)])
def test_gradients_through_an_epilogue(integers, groups):
    def ours(x, w, bias, skip):
        return heddle.conv(x, w, padding=1, groups=groups, epilogue="relu(acc + b + s)", inputs={"b": bias, "s": skip})

    def theirs(x, w, bias, skip):
        return (reference(x, w, padding=1, groups=groups) + bias + skip).relu()

    shapes = X, (*W[:-1], 16 // groups), (16,), Y
    assert_same_gradients(ours, theirs, *(integers(*shape, grad=True) for shape in shapes))


@pytest.mark.long
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (1, 16)])
def test_the_inputs_gradient_takes_an_epilogue_with_a_reduction(integers, device, stride, groups):
    options = {"stride": stride, "padding": 1, "groups": groups}
    x, w = integers(*X), integers(*W[:-1], 16 // groups)
    y, pull_back = func.vjp(partial(reference, w=wide(w), **options), wide(x))
    dy = integers(*y.shape)
    expected = pull_back(wide(dy))[0] * (wide(x) > 0)

    def gradient(total):
        fused = {"epilogue": "g = acc * (x > 0); total = sum(g); g", "inputs": {"x": x}, "outputs": {"total": total}}
        return heddle.conv_input_gradient(dy, w, X[1:3], **options, **fused)

    total = torch.empty(16, device=device)
    assert_equal(gradient(total), expected)
    assert_equal(total, expected.sum((0, 1, 2)))
    with pytest.raises(ValueError, match="all of the result's pixels"):
        gradient(torch.empty(2, 1, 1, 16, device=device))


def test_the_gradients_take_numpy_arrays_and_any_out(integers):
    x, w, dy = (wide(integers(*shape)) for shape in (X, W, Y))
    of_x, of_w = func.vjp(partial(reference, padding=1), x, w)[1](dy)
    x, w, dy = (each.numpy().astype("f2") for each in (x, w, dy))
    np.testing.assert_array_equal(heddle.conv_transpose(dy, w, padding=1), of_x)
    out = np.full(W, np.nan, "f2", order="F")
    assert heddle.conv_weight_gradient(x, np.asfortranarray(dy), (3, 3), padding=1, out=out) is out
    np.testing.assert_array_equal(out, of_w)
    assert not heddle.conv_weight_gradient(x[:0], dy[:0], (3, 3), padding=1).any()
    assert heddle.conv_input_gradient(dy[:0], w, (6, 5), padding=1).shape == (0, 6, 5, 16)


def test_the_operators_and_the_compiler(integers, device):
    x, w, dy = (integers(*shape, grad=True) for shape in (X, W, Y))
    ops, check = torch.ops.heddle, partial(torch.library.opcheck, kwargs={"padding": [1]})
    check(ops.conv.default, (x, w, "", [], []))
    check(ops.conv_input_gradient.default, (dy, w, "", [], []), kwargs={"padding": [1], "size": [6, 5]})
    check(ops.conv_weight_gradient.default, (x, dy), kwargs={"padding": [1], "size": [3, 3]})
    convolve = compiled(lambda x, w: heddle.conv(x, w, padding=1), device, dynamic=True)
    assert_same_gradients(convolve, partial(reference, padding=1), x, w)


@pytest.mark.parametrize("fake", [False, True])
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x, w: heddle.conv(x, w, groups=2), ValueError, "16 for each of 2 groups"),
        (lambda x, w: heddle.conv(x, w, groups=0), ValueError, "groups is 0"),
        (lambda x, w: heddle.conv_input_gradient(x, w, (6, 5)), ValueError, r"d[yY] (is 2x6x5x16|has the shape)"),
        (lambda x, w: heddle.conv_input_gradient(x, w, (6,)), ValueError, "size has 1"),
        (lambda x, w: heddle.conv_weight_gradient(x, x, (1, 1), groups=3), ValueError, "3 groups"),
        (lambda x, w: heddle.conv_weight_gradient(x, x, (1, 1), epilogue="acc"), TypeError, "'epilogue'"),
        (lambda x, w: heddle.conv_transpose(x, w, output_padding=1), ValueError, "below the stride of 1"),
        (lambda x, w: heddle.conv(x, w, padding=1, scatter=x[..., 0].int()), ValueError, "needs output_rows"),
        (lambda x, w: heddle.conv(x, w, output_rows=3), TypeError, "goes with scatter"),
    ],
)
def test_bad_arguments_are_named(device, fake, call, error, words):
    with pytest.raises(error, match=words):
        call(*(torch.zeros(shape, dtype=torch.float16, device="meta" if fake else device) for shape in (X, W)))


def test_sparse_pixels(integers, device):
    table, w = integers(40, 16), integers(*W)
    grid = (torch.randperm(60, device=device) - 8).int().view(X[:-1])
    exists = (grid >= 0) & (grid < 40)
    dense = reference(wide(table[grid.clamp(0, 39)] * exists[..., None]), wide(w), padding=1)
    expected = torch.zeros(55, 16, dtype=torch.float64).index_put((grid[grid >= 0].cpu(),), dense[grid.cpu() >= 0])

    def convolve(table, **options):
        return heddle.conv(table, w, padding=1, gather=grid, scatter=grid, **options)

    assert_equal(convolve(table, output_rows=55), expected)
    assert_equal(compiled(convolve, device)(table, output_rows=55), expected)
    out = torch.ones(55, 16, dtype=torch.float16, device=device)
    with pytest.raises(ValueError, match="does not use the product"):
        convolve(table, out=out, epilogue="nothing")
    assert out.eq(1).all()
    assert_equal(convolve(table, out=out), expected)
    with pytest.raises(TypeError, match="int32"):
        heddle.conv(table, w, gather=grid.long())
    with pytest.raises(NotImplementedError, match="no gradient for a convolution with indices"):
        convolve(table.requires_grad_(), output_rows=55)


@pytest.fixture
def layer(integers, monkeypatch):
    """Makes a layer with small integers as its parameters, and PyTorch's like it in float64."""
    monkeypatch.setattr("heddle._torch.conv_layers._LEAST_EAGER_FLOPS", 0)

    def make(axes=2, **options):
        ours = getattr(heddle.torch, f"Conv{axes}d")(16, 16, 3, **{"padding": 1, "bias": False, **options})
        for name, parameter in list(ours.named_parameters()):
            values = integers(*parameter.shape)
            setattr(
                ours,
                name,
                torch.nn.Parameter(values.movedim(1, -1).contiguous().movedim(-1, 1) if values.dim() > 1 else values),
            )
        theirs = copy.deepcopy(ours).cpu().double()
        theirs.__class__ = type(ours).__base__
        return ours, theirs

    return make


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        (2, {"padding": "same"}),
        pytest.param(2, {"bias": True}, marks=pytest.mark.long),
        pytest.param(1, {}, marks=pytest.mark.long),
        pytest.param(3, {"stride": (1, 1, 2)}, marks=pytest.mark.long),
        pytest.param(2, {"groups": 16}, marks=pytest.mark.long),
    ],
)
def test_a_layer_trains_as_pytorchs_does(integers, layer, axes, options):
    ours, theirs = layer(axes, **options)
    x = integers(2, *(3, 6, 5)[-axes:], 16).movedim(-1, 1).requires_grad_()
    with Calls() as calls:
        y = ours(x)
    assert [name for name in calls.names if "conv" in name] in (["heddle::conv"], ["heddle::conv_saving"])
    expected = theirs(wide(x))
    assert (y if axes == 1 else y.movedim(1, -1)).is_contiguous()  # That is what cuDNN would give.
    assert_same_gradients(lambda x: ours(x).relu_(), lambda x: theirs(x).relu(), x)
    y.sum().backward(), expected.sum().backward()
    for mine, wanted in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_equal(mine.grad, wanted.grad)


def test_a_layer_compiles_scripts_and_pickles(integers, layer, device):
    ours, theirs = layer()
    x = integers(*X).movedim(-1, 1)
    for twin in (
        compiled(ours, device),
        torch.jit.script(ours),
        pickle.loads(pickle.dumps(ours)),
        torch.fx.symbolic_trace(ours),
    ):
        assert_equal(twin(x), theirs(wide(x)))


@pytest.mark.parametrize(
    ("options", "change", "words"),
    [
        ({}, lambda x: x.contiguous(), "channels are not last"),
        ({}, lambda x: x[0], "no batch"),
        ({"padding_mode": "reflect"}, lambda x: x, "padding is reflect"),
        ({"stride": 3}, lambda x: x.requires_grad_(), "too many launches"),
    ],
)
def test_a_layer_leaves_to_pytorch_and_says_why(integers, layer, caplog, options, change, words):
    ours, theirs = layer(**options)
    x = change(integers(*X).movedim(-1, 1))
    with caplog.at_level(logging.INFO, "heddle.torch"), Calls() as calls:
        assert_equal(ours(x), theirs(wide(x)))
    assert words in caplog.text
    assert not any(name.startswith("heddle") for name in calls.names)


def test_a_layer_raises_what_pytorchs_would(integers, layer):
    ours, _ = layer(padding=0)
    for x in integers(2, 6, 5, 8), integers(2, 2, 5, 16), integers(*X, dtype=torch.float32):
        with pytest.raises(RuntimeError):
            ours(x.movedim(-1, 1))


def test_every_convolution_of_a_resnet_is_taken():
    layers = [
        ((128, 224, 224, 3), (64, 7, 7, 3), 2),
        ((128, 56, 56, 256), (512, 1, 1, 256), 2),
        ((128, 7, 7, 512), (512, 3, 3, 512), 1),
    ]
    for x, w, stride in layers:
        for which in ("forward", "weight_gradient", *(["input_gradient"] if x[-1] > 3 else [])):
            assert why_not(which, x, w, torch.bfloat16, stride=stride, padding=w[1] // 2) is None
