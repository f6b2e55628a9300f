"""Gradients and torch.func's transforms, against torch.matmul in float64."""

import numpy as np
import pytest

import heddle

torch = pytest.importorskip("torch", "2.7", reason="these need PyTorch 2.7")
from tensors import Calls, assert_equal, assert_same_gradients, compiled, wide  # noqa: E402
from torch import func  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

import heddle.torch  # noqa: E402


def ours(a, b, c):
    return heddle.matmul(a, b, c=c, alpha=2, beta=-1)


def theirs(a, b, c):
    return 2 * (a @ b) - c


def square(f):
    """It has second derivatives, since a is in both factors."""
    return lambda a, b, c: f(a, b * a.sum(), c * c).sum()


def dual(f, *tensors):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(*(forward_ad.make_dual(x, 1 - x) for x in tensors))).tangent


def forward_over_reverse(f, a, b, c):
    with forward_ad.dual_level():
        a = a.clone().requires_grad_()
        (slope,) = torch.autograd.grad(f(a, forward_ad.make_dual(b, 1 - b), c).sum(), a)
        return forward_ad.unpack_dual(slope).tangent


def jvp_of_jvp(f, a, b, c):
    def inner(b):
        return func.jvp(lambda a: f(a, b, c), (a,), (1 - a,))[1]

    return func.jvp(inner, (b,), (1 - b,))


def without_grad_inside(f, a, b, c):
    def loss(a):
        with torch.no_grad():
            constant = f(a, b, c)
        return (f(a, b, c) * constant).sum()

    return func.grad(lambda a: func.grad(loss)(a).sum() + a.sum())(a)


ALL = (0, 1, 2)
TRANSFORMS = {
    "grad": lambda f, *x: func.grad(lambda *x: f(*x).sum(), ALL)(*x),
    "vjp": lambda f, *x: func.vjp(f, *x)[1](torch.ones_like(f(*x))),
    "jvp": lambda f, *x: func.jvp(f, x, tuple(1 - each for each in x)),
    "jvp of c alone": lambda f, a, b, c: func.jvp(lambda c: f(a, b, c), (c,), (1 - c,)),
    "jacrev": lambda f, *x: func.jacrev(f, ALL)(*x),
    "jacfwd": lambda f, *x: [func.jacfwd(f, each)(*x) for each in ALL],
    "hessian": lambda f, *x: func.hessian(square(f))(*x),
    "jacrev of jacfwd": lambda f, *x: func.jacrev(func.jacfwd(square(f)))(*x),
    "jacfwd of jacfwd": lambda f, *x: func.jacfwd(func.jacfwd(square(f)))(*x),
    "jacrev of jacrev": lambda f, *x: func.jacrev(func.jacrev(square(f)))(*x),
    "jvp of jvp": jvp_of_jvp,
    "no_grad inside": without_grad_inside,
    "functionalize": lambda f, *x: func.functionalize(f)(*x),
    "linearize": lambda f, a, b, c: func.linearize(lambda a: f(a, b, c), a)[1](1 - a),
    "dual": dual,
    "forward over reverse": forward_over_reverse,
    "vectorized": lambda f, *x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "vectorized forward": lambda f, *x: torch.autograd.functional.jacobian(f, x, False, False, True, "forward-mode"),
    "vectorized hessian": lambda f, *x: torch.autograd.functional.hessian(square(f), x, vectorize=True),
}


def assert_all_equal(results, expected):
    for result, wanted in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        assert_equal(result, wanted)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(integers, name):
    tensors = integers(2, 2, 8), integers(8, 8), integers(8)
    assert_all_equal(TRANSFORMS[name](ours, *tensors), TRANSFORMS[name](theirs, *map(wide, tensors)))


@pytest.mark.parametrize("name", ["grad", "jvp", "jacrev", "jacfwd", "hessian", "dual"])
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_transforms(integers, name, backend):
    tensors = integers(2, 2, 8), integers(8, 8), integers(8)
    torch.compiler.reset()
    results = torch.compile(lambda *x: TRANSFORMS[name](ours, *x), fullgraph=True, backend=backend)(*tensors)
    assert_all_equal(results, TRANSFORMS[name](theirs, *map(wide, tensors)))


@pytest.mark.parametrize(
    "shapes",
    [
        pytest.param(((8,), (8,), ()), marks=pytest.mark.long),
        pytest.param(((8,), (2, 8, 4), (2, 1)), marks=pytest.mark.long),
        ((2, 4, 8), (8,), (4,)),
        ((4, 8), (2, 8, 4), (4,)),
        ((8,), (8, 4), ()),
    ],
)
def test_vmap_of_any_operands_is_one_product(integers, shapes):
    for axes in (0, None, None), (None, -1, None), (None, None, 0), (-1, 0, -1):
        sizes = [s if axis is None else (3, *s) if axis == 0 else (*s, 3) for s, axis in zip(shapes, axes, strict=True)]
        tensors = [integers(*size, grad=True) for size in sizes]
        with Calls() as calls:
            result = func.vmap(ours, axes)(*tensors)
        assert calls.names.count("heddle::matmul") == 1
        assert_equal(result, func.vmap(theirs, axes)(*map(wide, tensors)))
    assert_same_gradients(func.vmap(ours, axes), func.vmap(theirs, axes), *tensors)


def test_vmap_of_scales_epilogues_chain_and_conv(integers):
    a, b, scales = integers(3, 8, 8), integers(8, 8), integers(3, 8, dtype=torch.float32)
    calls = [
        lambda a, s: heddle.matmul(a, b, a_scale=s),
        lambda a, s: heddle.matmul(b, b, a_scale=s[0], b_scale=s),
        lambda a, s: heddle.matmul(a, b, epilogue="acc * s + t", inputs={"s": s, "t": 2}),
        lambda a, s: heddle.chain(a, b, b, b0=s),
        lambda a, s: heddle.conv(a[None], b[:, None]),
    ]
    for call in calls:
        assert_equal(func.vmap(call)(a, scales), torch.stack([call(*each) for each in zip(a, scales, strict=True)]))

    def saving(a, saved):
        return heddle.matmul(a, b, epilogue="p = acc; p + 1", outputs={"p": saved})

    saved = torch.full_like(a, torch.nan)
    assert_equal(func.vmap(saving)(a, saved), saved + 1)
    with pytest.raises(ValueError, match="each output must be mapped"):
        func.vmap(saving, (0, None))(a, saved[0])


def test_where_there_is_no_gradient_none_is_taken_for_zero(integers, device):
    a = integers(8, 8)
    in_no_mode = [
        lambda x: heddle.matmul(a, a, epilogue="relu(acc)", alpha=x[0, 0]),
        lambda x: heddle.matmul(a, a, b_scale=x[0].float()),
    ]
    in_reverse_mode = [
        lambda x: heddle.matmul(x, a, epilogue="relu(acc)"),
        lambda x: heddle.matmul(a, a, epilogue="acc * x", inputs={"x": x}),
        lambda x: heddle.chain(a, a, x),
        lambda x: heddle.conv(x, a[:, None], gather=torch.zeros(1, 4, dtype=torch.int32, device=device)),
        lambda x: torch.ops.heddle.chain(a, a, x, "", [], []),
    ]
    for call in in_no_mode + in_reverse_mode:

        def tangent(x, call=call):
            return func.jvp(call, (x,), (x,))[1]

        backward = func.jacrev(call), lambda x, call=call: call(x.clone().requires_grad_()).sum().backward()
        for use in tangent, *(backward if call in in_no_mode else ()):
            with pytest.raises(NotImplementedError, match=r"heddle has no (forward-mode )?gradient"):
                use(a)
    with pytest.raises(Exception, match="heddle has no forward-mode gradient"):
        compiled(tangent, device)(a)


def test_zero_sparse_and_missing_gradients(integers):
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: None)

    a, b = integers(8, 8, grad=True), integers(8, 8, grad=True)
    for after in torch.sgn, Stop.apply:
        for gradient in torch.autograd.grad(after(heddle.matmul(a, b)).sum(), (a, b), materialize_grads=True):
            assert not gradient.any()
    weights = integers(8, 8)
    assert_equal(torch.autograd.grad(heddle.matmul(a, b), a, weights.to_sparse())[0], wide(weights) @ wide(b).T)


@pytest.mark.parametrize("matmul", [heddle.matmul, lambda *x, **options: torch.ops.heddle.matmul(*x, **options)])
@pytest.mark.parametrize(("value", "gradient"), [(2.0**-8, 2.0**17), (2.0**10, 2.0**-27)])
def test_a_wide_gradient_is_not_narrowed_before_its_product(device, matmul, value, gradient):
    a, b = (torch.full((8, 8), value, dtype=torch.float16, device=device, requires_grad=True) for _ in range(2))
    for dtype in torch.float32, torch.bfloat16:
        result = matmul(a, b, out_dtype=dtype)
        with torch.autocast(device, torch.float16):
            for each in torch.autograd.grad(result, (a, b), torch.full_like(result, gradient)):
                assert_equal(each, torch.full((8, 8), 8 * value * gradient))


def test_the_gradient_of_a_wide_bias_is_summed_in_its_own_dtype(integers):
    bias = integers(8, dtype=torch.float32, grad=True)
    result = heddle.linear(integers(8, 8), integers(8, 8), bias)
    result.backward(torch.full_like(result, 2**15))
    assert (bias.grad == 2**18).all()


@pytest.mark.parametrize("route", ["eager", "compiled"])
def test_tensors_as_alpha_and_beta(integers, device, route):
    def scaled(a, b, c, alpha, beta):
        return heddle.matmul(a, b, c=c, alpha=alpha, beta=beta)

    def fused(a, b, c, alpha, beta):
        return heddle.matmul(a, b, c=c, alpha=alpha, beta=beta, epilogue="relu(acc)")

    def reference(a, b, c, alpha, beta):
        return alpha * (a @ b) + beta * c

    if route == "compiled":
        scaled, fused = compiled(scaled, device), compiled(fused, device)
    alpha, beta = (torch.tensor(x, device=device, requires_grad=True) for x in (2.0, [-3.0]))
    tensors = integers(8, 8, grad=True), integers(8, 8, grad=True), integers(8, grad=True), alpha, beta
    assert_same_gradients(scaled, reference, *tensors)
    with torch.no_grad():
        assert_equal(fused(*tensors), reference(*map(wide, tensors)).relu())


def test_alpha_is_read_once(integers):
    a, b = integers(8, 8, grad=True), integers(8, 8)
    for alpha in torch.tensor(2.0), np.array(2.0):
        result = heddle.matmul(a, b, alpha=alpha)
        alpha *= 10
        assert_equal(torch.autograd.grad(result.sum(), a)[0], 2 * wide(b).sum(1).expand(8, 8))
    with pytest.raises(TypeError, match="one real number"):
        heddle.matmul(a, b, alpha=b)


@pytest.mark.parametrize("whole", [True, False])
def test_numpy_scalars_under_compile(integers, whole):
    def calls(a, number):
        return (
            heddle.matmul(a, a, alpha=number, c=a, beta=1 / np.sqrt(16)),
            heddle.matmul(a, a, a_scale=number, b_scale=np.float32(2)),
            heddle.matmul(a.char(), a.char(), a_scale=number * 4),
            heddle.matmul(a, a, alpha=number, epilogue="acc * s", inputs={"s": number}),
            heddle.chain(a, a, a, first="acc * s", inputs={"s": number}),
            heddle.conv(a[None], a[:, None], epilogue="acc * s", inputs={"s": number}),
        )

    torch.compiler.reset()
    a, function = integers(8, 8), torch.compile(calls, backend="aot_eager", fullgraph=whole)
    for number in np.float64(0.5), np.float64(2), np.float32(0.25), np.int64(3):
        for result, expected in zip(function(a, number), calls(a, number), strict=True):
            torch.testing.assert_close(result, expected, rtol=0, atol=0)


def test_numpy_integers_as_a_convs_stride_under_compile(integers):
    def strided(x, w, stride):
        return heddle.conv(x, w, stride=stride, padding=np.int64(1), fast_fp8=np.False_)

    torch.compiler.reset()
    arguments = integers(1, 5, 8), integers(8, 1, 8), np.int64(2)
    assert_equal(torch.compile(strided, backend="aot_eager")(*arguments), strided(*arguments))


@pytest.mark.parametrize("linear", [heddle.linear, lambda x, w: torch.ops.heddle.matmul(x, w.T)])
def test_only_what_the_gradients_need_is_saved(integers, linear):
    for trains_x, trains_weight, expected in (True, False, [64]), (False, True, [128]), (True, True, [128, 64]):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, to=saved: to.append(x.numel()), lambda x: x):
            linear(integers(16, 8, grad=trains_x), integers(8, 8, grad=trains_weight))
        assert saved == expected


def test_an_operator_marks_its_outputs_as_changed(integers):
    a, saved = integers(8, 8), integers(8, 8)
    product = integers(8, 8, grad=True) * saved
    torch.ops.heddle.fused_matmul_saving(a, a, None, None, None, "p", [], [], [saved], epilogue="p = acc; p + 1")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()
