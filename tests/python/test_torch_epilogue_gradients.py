"""Gradients through epilogues and chains, against PyTorch's own in float64."""

import os
import random

import pytest

import heddle

torch = pytest.importorskip("torch", "2.7", reason="these need PyTorch 2.7")
from tensors import Calls, assert_equal, assert_same_gradients, compiled, wide  # noqa: E402
from torch.nn import functional  # noqa: E402

import heddle.torch  # noqa: E402


def rounded(x):
    return x + (x.round() - x).detach()


def slope_of(function):
    return lambda x: torch.func.grad(lambda y: function(y).sum())(x)


def gelu_tanh(x):
    return functional.gelu(x, approximate="tanh")


# Each has the text, in which the arguments are a, b and c, and the same in PyTorch. All are defined everywhere.
FUNCTIONS = {
    "{a} + {b}": torch.add,
    "{a} - {b}": torch.sub,
    "{a} * {b}": torch.mul,
    "{a} / (2 + {b} ** 2)": lambda a, b: a / (2 + b**2),
    "-{a}": torch.neg,
    "{a} > {b} ? {c} : {a}": lambda a, b, c: torch.where(a > b, c, a),
    "abs({a})": torch.abs,
    "min({a}, {b})": torch.minimum,
    "max({a}, {b})": torch.maximum,
    "clamp({a}, {b} - 1, {c} + 1)": lambda a, b, c: torch.clamp(a, b - 1, c + 1),
    "round({a})": rounded,
    "sqrt(1 + {a} * {a})": lambda a: torch.sqrt(1 + a * a),
    "rsqrt(1 + {a} * {a})": lambda a: torch.rsqrt(1 + a * a),
    "log(2 + tanh({a}))": lambda a: torch.log(2 + torch.tanh(a)),
    "pow(1 + sigmoid({a}), erf({b}))": lambda a, b: (1 + torch.sigmoid(a)) ** torch.erf(b),
    "exp(-softplus({a}))": lambda a: torch.sigmoid(-a),
    "relu({a})": torch.relu,
    "leaky_relu({a}, {b})": lambda a, b: torch.where(a > 0, a, a * b),
    "silu({a})": functional.silu,
    "gelu({a})": functional.gelu,
    "gelu_tanh({a})": gelu_tanh,
    "dgelu({a})": slope_of(functional.gelu),
    "dgelu_tanh({a})": slope_of(gelu_tanh),
    "hardswish({a})": functional.hardswish,
}


class RandomExpression:
    """Builds an expression and its value in PyTorch together, with new inputs and outputs as it goes."""

    def __init__(self, seed, acc, device):
        self.random, self.device = random.Random(seed), device
        self.text, self.inputs, self.outputs = "", {}, {}
        patterns = list(FUNCTIONS)
        self.patterns = [patterns[(6 * seed + i) % len(patterns)] for i in range(6)]  # Four seeds cover them all.
        self.random.shuffle(self.patterns)
        self.values = {"acc": acc}
        self.assign(*self.added(acc))
        for index, pattern in enumerate(self.patterns):
            if index == 3 and seed % 2:
                self.take_halves()
            self.apply(pattern)
        self.result = self.values[self.last]
        self.text += self.last

    def new_input(self, like):
        shape = [self.random.choice([1, extent, extent]) for extent in like.shape][self.random.randrange(like.dim()) :]
        name = f"i{len(self.inputs)}"
        self.inputs[name] = torch.randn(shape, dtype=torch.float64, device=self.device, requires_grad=True)
        return name, self.inputs[name]

    def added(self, acc):
        name, value = self.new_input(acc)
        return f"acc + {name}", acc + value

    def assign(self, text, value):
        self.last = f"t{len(self.text)}"
        self.text += f"{self.last} = {text}; "
        self.values[self.last] = value

    def take_halves(self):
        gate, up = self.values[self.last].chunk(2, -1)
        self.values = {}
        self.assign(f"tanh(gate({self.last})) * up({self.last})", torch.tanh(gate) * up)

    def apply(self, pattern):
        last = self.values[self.last]
        arguments = [(self.last, last)]
        for _ in range(("{b}" in pattern) + ("{c}" in pattern)):
            is_new = len(self.inputs) < 3 or len(self.values) < 2
            earlier = [item for item in self.values.items() if item[0] != self.last]
            arguments.append(self.new_input(last) if is_new else self.random.choice(earlier))
        names, values = zip(*arguments, strict=True)
        self.assign(pattern.format(**dict(zip("abc", names, strict=False))), FUNCTIONS[pattern](*values))
        if len(self.outputs) < 2 and self.random.random() < 0.4:
            kind, axes = self.random.choice([("", ()), ("sum", (-1,)), ("sum", (0, 1)), ("max", (-2,)), ("max", (-1,))])
            value, name = self.values[self.last], f"o{len(self.outputs)}"
            self.text += f"{name} = {kind}({self.last}); "
            self.outputs[name] = {"sum": value.sum, "max": value.amax}[kind](axes, keepdim=True) if kind else value


@pytest.mark.parametrize("seed", range(40 if os.environ.get("HEDDLE_LONG_TESTS") or torch.cuda.is_available() else 4))
def test_random_expressions_have_pytorchs_gradients(seed, device):
    a, b = (torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in [(2, 5, 3), (3, 6)])
    expression = RandomExpression(seed, a @ b, device)
    outputs = {name: torch.full_like(x, torch.nan) for name, x in expression.outputs.items()}
    result = heddle.matmul(a, b, epilogue=expression.text, inputs=expression.inputs, outputs=outputs)
    found, expected = [result, *outputs.values()], [expression.result, *expression.outputs.values()]
    torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10, msg=lambda why: f"{expression.text}\n{why}")

    leaves, weights = [a, b, *expression.inputs.values()], [torch.randn_like(x) for x in expected]
    found, expected = (torch.autograd.grad(each, leaves, weights, materialize_grads=True) for each in (found, expected))
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9, msg=lambda why: f"{expression.text}\n{why}")


def test_at_a_corner_each_slope_is_pytorchs(device):
    """Each column goes through one function, at points that include every corner."""
    names = "abs", "min", "max", "clamp", "relu", "leaky_relu", "hardswish"
    patterns = [pattern for pattern in FUNCTIONS if pattern.partition("(")[0] in names]
    points = torch.cartesian_prod(*[torch.arange(-4, 4.5, 0.5, dtype=torch.float64, device=device)] * 2)
    a, b = (x[:, None].repeat(1, len(patterns)).requires_grad_() for x in points.T)
    text = "".join(f"which == {i} ? {each.format(a='acc', b='b', c='b')} : " for i, each in enumerate(patterns))
    which = torch.arange(len(patterns), dtype=torch.float64, device=device)
    found = heddle.matmul(a[:, :0].detach(), which[None][:0], c=a, epilogue=f"{text}0", inputs={"b": b, "which": which})
    arguments = [(a, b, b)[: 1 + ("{b}" in each) + ("{c}" in each)] for each in patterns]
    expected = sum(FUNCTIONS[each](*arguments[i])[:, i].sum() for i, each in enumerate(patterns))
    torch.testing.assert_close(torch.autograd.grad(found.sum(), (a, b)), torch.autograd.grad(expected, (a, b)))


def test_gradcheck_of_a_gated_chain_with_biases(device):
    shapes = (3, 2), (2, 4), (2, 3), (4,), (3,)
    tensors = [torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True) for shape in shapes]

    def layer(x, w0, w1, b0, b1):
        return heddle.chain(x, w0, w1, first="swiglu(acc + b0)", second="tanh(acc + b1)", inputs={"b0": b0, "b1": b1})

    assert torch.autograd.gradcheck(layer, tensors, fast_mode=True, check_undefined_grad=False)


def saved_by(call):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: (shapes.append(tuple(x.shape)), x)[1], lambda x: x):
        call()
    return sorted(shapes)


def test_a_layer_saves_only_its_factors_and_the_pre_activation(integers):
    x, w, bias, residual = (integers(*shape, grad=True) for shape in [(24, 16), (32, 16), (32,), (24, 32)])

    def ours(x, w, bias, residual):
        return heddle.linear(x, w, bias, epilogue="relu(acc) + r", inputs={"r": residual})

    assert_same_gradients(ours, lambda x, w, bias, r: torch.relu(x @ w.T + bias) + r, x, w, bias, residual)
    assert saved_by(lambda: ours(x, w, bias, residual)) == [(16, 32), (24, 16), (24, 32)]
    with Calls() as calls:
        ours(x, w, bias, residual).backward(residual)
    assert calls.names.count("heddle::_epilogue_backward") == 1
    assert not any(name.startswith("aten::sum") for name in calls.names)

    def linear():
        return heddle.linear(x, w, epilogue="acc + r", inputs={"r": residual})

    assert saved_by(linear) == [(16, 32), (24, 16)]
    with Calls() as calls:
        linear().backward(residual)
    assert "heddle::_epilogue_backward" not in calls.names


def test_a_chain_saves_no_intermediate_and_compiles(integers, device):
    tensors = [integers(*shape, grad=True) for shape in [(2, 12, 16), (16, 32), (32, 8), (32,), (8,)]]

    def ours(x, w0, w1, b0, b1):
        return heddle.chain(x, w0, w1, activation="relu", b0=b0, b1=b1)

    for layer in ours, compiled(ours, device):
        assert_same_gradients(layer, lambda x, w0, w1, b0, b1: torch.relu(x @ w0 + b0) @ w1 + b1, *tensors)
    assert saved_by(lambda: ours(*tensors)) == [(2, 12, 16), (2, 12, 32), (16, 32), (32, 8)]
    operands = *tensors[:3], "b0", [tensors[3]], []
    torch.library.opcheck(torch.ops.heddle.chain.default, operands, {"first": "relu(acc + b0)"})


def test_gelus_short_derivative_keeps_its_bound(device):
    x = torch.linspace(-9, 9, 2048, device=device).half().view(32, 64).requires_grad_()
    nothing = x.new_empty(64, 0)
    result = heddle.matmul(nothing[:32], nothing.T, c=x, epilogue="gelu(acc)")
    (found,) = torch.autograd.grad(result, x, torch.ones_like(result))
    expected = slope_of(functional.gelu)(wide(x).detach())
    assert ((wide(found) - expected).abs() <= 2**-11 * (1 + expected.abs())).all()


def test_groups_leave_other_rows_out_of_an_inputs_gradient(integers, device):
    offsets = torch.tensor([5, 5, 17], device=device)
    tensors = [integers(*shape, grad=True) for shape in [(20, 8), (3, 8, 16), (3, 1, 16), (16,)]]

    def ours(a, b, bias, scale):
        return heddle.grouped_matmul(a, b, offsets, epilogue="relu(acc + b) * s", inputs={"b": bias, "s": scale})

    def theirs(a, b, bias, scale):
        parts = [torch.relu(rows @ b[i] + bias[i]) * scale for i, rows in enumerate(a[:17].split([5, 0, 12]))]
        return torch.cat([*parts, a.new_zeros(3, 16)])

    assert_same_gradients(ours, theirs, *tensors)


def test_an_empty_batch_gives_zeros_and_a_second_derivative_is_refused(integers):
    x, w, bias = (integers(*shape, grad=True) for shape in [(24, 16), (32, 16), (32,)])
    heddle.linear(x[:0], w, bias, epilogue="relu(acc)").sum().backward()
    assert_equal(bias.grad, torch.zeros(32))
    result = heddle.linear(x, w, bias, epilogue="relu(acc)")
    (of_bias,) = torch.autograd.grad(result, bias, torch.ones_like(result), create_graph=True)
    with pytest.raises(NotImplementedError, match="no gradient for the gradient of an epilogue"):
        of_bias.sum().backward()
