"""Runs the compiler's passes on a function's graph without generating code, and evaluates such graphs in float64.

A graph is traced in a narrow type, so that the pass decides as it would for a model. Evaluated in float64, it must then
agree with the graph before the pass to many digits, whatever rounding the fusion has removed.
"""

import ast
import contextlib
import math
import re

import torch
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.nn import grad
from torch.utils._pytree import tree_map

import heddle
from heddle._torch.compiler import attention, fusion
from heddle._torch.compiler.launch import LAUNCH


def traced(function, *tensors, dynamic=False):
    mode = "symbolic" if dynamic else "fake"
    module = make_fx(function, select_decomp_table(), tracing_mode=mode, _allow_non_fake_inputs=True)(*tensors)
    view_to_reshape(module)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def apply_passes(module):
    attention.run(module.graph, on_cpu=True)
    fusion.run(module.graph, on_cpu=True)
    module.graph.lint()
    module.recompile()
    return module


def launches(module):
    """The operation and the epilogue of each."""
    plans = [ast.literal_eval(node.args[2]) for node in module.graph.nodes if node.target is LAUNCH]
    return [(operation, options.get("epilogue", "")) for operation, _, options, _ in plans]


def in_float64(module, *tensors):
    return _InFloat64(module).run(*tree_map(_widened, tensors))


def check_calls(module, *tensors):
    """Has heddle check and plan each of the graph's launches on the real tensors, but compile none."""

    class Planned(Exception):
        pass

    def calls():
        module(*tensors)
        raise Planned

    with contextlib.suppress(Planned):
        heddle.warm_up(calls, progress=False)


def _widened(x):
    if isinstance(x, torch.Tensor) and x.is_floating_point():
        return torch.empty_strided(x.shape, x.stride(), dtype=torch.float64, device=x.device).copy_(x.detach())
    return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x


class _InFloat64(torch.fx.Interpreter):
    def call_function(self, target, arguments, keywords):
        if target is LAUNCH:
            return _launch(*arguments)
        if target is torch.ops.aten._grouped_mm.default:
            return _grouped(*arguments)
        arguments, keywords = tree_map(
            lambda x: _widened(x) if isinstance(x, torch.dtype) else x, (arguments, keywords)
        )
        return target(*arguments, **keywords)


def _tensor(x):
    return torch.as_tensor(x, dtype=torch.float64)


_FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("abs", "sqrt", "rsqrt", "exp", "log", "tanh", "erf", "relu", "sigmoid")},
    "inf": math.inf,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "dgelu": lambda x: torch.ops.aten.gelu_backward(torch.ones_like(x), x),
    "dgelu_tanh": lambda x: torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate="tanh"),
    "min": lambda x, y: torch.minimum(_tensor(x), _tensor(y)),
    "max": lambda x, y: torch.maximum(_tensor(x), _tensor(y)),
    "where": lambda test, x, y: torch.where(_tensor(test) != 0, _tensor(x), _tensor(y)),
    "gate": lambda x: x.chunk(2, -1)[0],
    "up": lambda x: x.chunk(2, -1)[1],
    "sum": lambda x: x.flatten(0, -2).sum(0),
}


def _grouped(a, b, offsets):
    result = a.new_zeros(a.shape[0], b.shape[2])
    for group, (start, end) in enumerate(zip([0, *offsets[:-1]], offsets, strict=True)):
        result[start:end] = a[start:end] @ b[group]
    return result


def _product(operation, operands, shape, options):
    if operation in ("matmul", "joined_matmul"):
        return operands[0] @ torch.cat(operands[1:], -1)
    if operation == "grouped_matmul":
        return _grouped(*operands)
    first, second = (x.movedim(-1, 1) for x in operands)
    size, axes = [shape[0], shape[-1], *shape[1:-1]], len(shape) - 2
    window = {name: options[name] for name in ("stride", "padding", "dilation", "groups")}
    if operation == "conv":
        return getattr(F, f"conv{axes}d")(first, second, **window).movedim(1, -1)
    if operation == "conv_input_gradient":
        return getattr(grad, f"conv{axes}d_input")(size, second, first, **window).movedim(1, -1)
    return getattr(grad, f"conv{axes}d_weight")(first, size, second, **window).movedim(1, -1)


def _launch(tensors, shape, plan):
    operation, count, options, results = ast.literal_eval(plan)
    names = {"acc": _product(operation, tensors[:count], shape, options), **_FUNCTIONS}
    names |= {f"x{i}": x.double() for i, x in enumerate(tensors[count:])}
    # In Python a comparison gives a bool, which takes no subtraction.
    text = re.sub(r"(?<![\w])\(", "number(", options.get("epilogue", "acc"))
    *assignments, result = text.split("; ")
    exec("; ".join([*assignments, f"y0 = {result}"]), {"number": _tensor}, names)
    values = [names[f"y{i}"].contiguous().clone() for i in range(len(results))]
    if operation == "grouped_matmul":
        values[0][tensors[2][-1] :] = 0
    return values
