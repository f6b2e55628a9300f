"""heddle::conv and its two gradients, with the channels last.

Each of the three is linear in both of its operands, and has the other two as its gradients. So they can be
differentiated any number of times.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from heddle import _core
from heddle._arrays import with_dtype_names
from heddle._torch import routes
from heddle._torch.autocast import any_autocast, cast_operands
from heddle._torch.definition import Compute, Operator, define, options_of, single_level, without_gradient
from heddle._torch.epilogues import SUM_FLAGS, call_fused, define_fused, run_fused, shape_after, typed_flags
from heddle._torch.matmul import product_dtype, wider
from heddle._torch.tensors import LIBRARY, dtype_of

FORWARD, OF_INPUT, OF_WEIGHT = "conv", "conv_input_gradient", "conv_weight_gradient"

# Calls


def run_conv(name: str, a: Tensor, b: Tensor, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    """`name` is that of the pass, whose two operands these are."""
    grids = [options[keyword] for keyword in ("gather", "scatter") if keyword in options]
    tensors = routes.tensors_in((a, b, *grids), out, options)
    route = routes.route_for(tensors)
    has_epilogue = "epilogue" in options or "inputs" in options or "outputs" in options
    if route is routes.AUTOGRAD and out is None and not (has_epilogue or grids or a.dtype.itemsize == 1):
        (a, b), _ = cast_operands((a, b))
        return _apply_pass(a, b, name, options, functools.partial(_launch, name, a, b, options))
    if route is routes.DIRECT or (name != OF_WEIGHT and not grids):
        return run_fused(name, (a, b), out, options)
    if routes.is_symbolic(tensors):
        return routes.record(run_conv, tensors, name, a, b, out, options)
    routes.check_operands(tensors, out, options)
    if grids or out is not None:
        routes.refuse_gradient("a convolution with indices" if grids else f"{name} with out=", tensors)
    call = _call_indexed if grids else _call_weight_gradient
    return call(a, b, options) if out is None else routes.deliver(call, (a, b), out, options)


def _call_indexed(x: Tensor, w: Tensor, options: dict[str, Any]) -> Tensor:
    flags = dict(options)
    return call_fused("indexed_conv", (x, w, flags.pop("gather", None), flags.pop("scatter", None)), flags)


def _call_weight_gradient(x: Tensor, dy: Tensor, options: dict[str, Any]) -> Tensor:
    return torch.ops.heddle.conv_weight_gradient.default(x, dy, **typed_flags(options))


# Kernels


def _launch(name: str, a: Tensor, b: Tensor, options: dict[str, Any]) -> Tensor:
    return getattr(_core, name)(LIBRARY, a, b, None, with_dtype_names(options))


def _kernel(name: str, a: Tensor, b: Tensor, /, **flags: Any) -> Tensor:
    return _launch(name, a, b, options_of(flags))


def _indexed_kernel(x: Tensor, w: Tensor, gather: Tensor | None, scatter: Tensor | None, **flags: Any) -> Tensor:
    return _kernel(FORWARD, x, w, **flags, gather=gather, scatter=scatter)


# Shapes


def _output_shape(x: Sequence[int], w: Sequence[int], flags: dict[str, Any]) -> list[int]:
    """That of the forward pass, before any epilogue."""
    if not 3 <= len(x) == len(w) <= 5:
        raise ValueError(f"x and w have {len(x)} and {len(w)} dimensions, but both must have 3, 4 or 5")
    groups = _groups(flags)
    each = f" for each of {groups} groups" if groups > 1 else ""
    torch._check_value(x[-1] == w[-1] * groups, lambda: f"x has {x[-1]} channels, but w has {w[-1]}{each}")
    torch._check_value(w[0] % groups == 0, lambda: f"w has {w[0]} filters, which do not divide into {groups} groups")
    axes = len(x) - 2

    def per_axis(name: str, least: int) -> list[int]:
        numbers: list[int] = flags.get(name, [least])
        if len(numbers) not in (1, axes) or min(numbers) < least:
            raise ValueError(f"{name} is {numbers}, but must have 1 or {axes} numbers of at least {least}")
        return numbers * axes if len(numbers) == 1 else numbers

    windows = per_axis("stride", 1), per_axis("padding", 0), per_axis("dilation", 1)
    extents = []
    for extent, taps, stride, padding, dilation in zip(x[1:-1], w[1:-1], *windows, strict=True):
        slack = extent + 2 * padding - (taps - 1) * dilation - 1
        torch._check_value(slack >= 0, lambda: "w reaches over more pixels than x has with its padding")
        extents.append(slack // stride + 1)
    return [x[0], *extents, w[0]]


def _groups(flags: dict[str, Any]) -> int:
    groups: int = flags.get("groups", 1)
    if groups < 1:
        raise ValueError(f"groups is {groups}, but must be at least 1")
    return groups


def _shapes(name: str, a: Sequence[int], b: Sequence[int], flags: dict[str, Any]) -> dict[str, Sequence[int]]:
    """The shape of what each pass gives, from the operands of this one."""
    if name == FORWARD:
        return {FORWARD: _output_shape(a, b, flags), OF_INPUT: a, OF_WEIGHT: b}
    if not 3 <= len(a) == len(b) == len(flags["size"]) + 2:
        raise ValueError(f"the operands have {len(a)} and {len(b)} dimensions, but size has {len(flags['size'])} axes")
    x: Sequence[int]
    w: Sequence[int]
    if name == OF_INPUT:
        x, w, dy = [a[0], *flags["size"], b[-1] * _groups(flags)], b, a
    else:
        x, w, dy = a, [b[-1], *flags["size"], a[-1] // _groups(flags)], b
    y = _output_shape(x, w, flags)
    for given, wanted in zip(dy, y, strict=True):
        torch._check_value(given == wanted, lambda: f"dy has the shape {tuple(dy)}, but must have {tuple(y)}")
    return {FORWARD: y, OF_INPUT: x, OF_WEIGHT: w}


def _empty_result(a: Tensor, b: Tensor, shape: Sequence[int], flags: dict[str, Any]) -> Tensor:
    dtype = product_dtype(a.dtype, b.dtype, False, flags.get("out_dtype"))
    return a.new_empty(shape_after(flags.get("epilogue"), shape), dtype=dtype)


def _fake(name: str, a: Tensor, b: Tensor, /, **flags: Any) -> Tensor:
    return _empty_result(a, b, _shapes(name, a.shape, b.shape, flags)[name], flags)


def _flops(name: str, a: Sequence[int], b: Sequence[int], /, **flags: Any) -> int:
    shapes = _shapes(name, a, b, flags)
    return 2 * math.prod(shapes[FORWARD]) * math.prod(shapes[OF_WEIGHT][1:])


def _indexed_fake(x: Tensor, w: Tensor, gather: Tensor | None, scatter: Tensor | None, **flags: Any) -> Tensor:
    shape = _output_shape(x.shape if gather is None else (*gather.shape, x.shape[-1]), w.shape, flags)
    if scatter is not None and flags.get("output_rows") is None:
        raise ValueError("scatter needs output_rows, the number of rows of the result")
    return _empty_result(x, w, shape if scatter is None else (flags["output_rows"], shape[-1]), flags)


def _indexed_flops(x: Sequence[int], w: Sequence[int], gather: Sequence[int] | None, _: Any, **flags: Any) -> int:
    return _flops(FORWARD, x if gather is None else (*gather, x[-1]), w, **flags)


# Gradients

_SHARED = "stride", "padding", "dilation", "groups", "tf32", "sum_order"

# For each operand of each pass: the pass that gives its gradient, and whether the incoming gradient goes first in that.
_GRADIENTS = {
    FORWARD: ((OF_INPUT, True), (OF_WEIGHT, False)),
    OF_INPUT: ((FORWARD, True), (OF_WEIGHT, True)),
    OF_WEIGHT: ((OF_INPUT, False), (FORWARD, False)),
}


def _within_gradient(name: str, a: Tensor, b: Tensor, options: dict[str, Any]) -> Tensor:
    """It has gradients in turn, and autocast must not narrow it."""
    # A wide gradient may hold numbers beyond the other operand's range, which the product brings back into it.
    if a.dtype is not b.dtype:
        dtype = wider(a.dtype, b.dtype)
        a, b = a.to(dtype), b.to(dtype)
    with torch._C._DisableAutocast() if any_autocast() else contextlib.nullcontext():
        return run_conv(name, a, b, None, options)


class _Pass(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor, name: str, options: dict[str, Any], compute: Compute) -> Tensor:
        context.save_for_forward(a, b)
        context.set_materialize_grads(False)
        needs_a, needs_b = context.needs_input_grad[:2]
        # Each operand is needed only for the other's gradient, so a frozen layer does not keep its input.
        context.save_for_backward(a if needs_b else None, b if needs_a else None)
        context.call = name, options, (a.shape, b.shape)
        return compute()

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        name, options, shapes = context.call
        saved = context.saved_tensors
        results: list[Tensor | None] = [None] * 5
        for index, (other_name, goes_first) in enumerate(_GRADIENTS[name]):
            if gradient is None or not context.needs_input_grad[index]:
                continue
            shared = {keyword: options[keyword] for keyword in _SHARED if keyword in options}
            if other_name != FORWARD:
                shared["size"] = list(shapes[index][1:-1])
            operands = (gradient, saved[1 - index]) if goes_first else (saved[1 - index], gradient)
            results[index] = _within_gradient(other_name, *operands, shared)
        return tuple(results)

    @staticmethod
    def jvp(context: Any, of_a: Tensor | None, of_b: Tensor | None, *_: None) -> Tensor | None:
        name, options, _shapes = context.call
        # PyTorch turns forward mode off here, which would make a second derivative by an outer jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            a, b = (torch._unpack_dual(x, 0).primal for x in context.saved_tensors)
            if not dtype_of(options.get("out_dtype", a.dtype)).is_floating_point:
                return None
            pairs = [(x, y) for x, y in ((of_a, b), (a, of_b)) if x is not None and y is not None]
            first, *others = (_within_gradient(name, x, y, options) for x, y in pairs)
            return first + others[0] if others else first


_apply_pass = single_level(_Pass)


def _autograd(name: str, compute: Compute, a: Tensor, b: Tensor, /, **flags: Any) -> Tensor:
    if a.dtype.itemsize == 1:
        routes.refuse_gradient("a convolution of 8-bit inputs", (a, b))
        return without_gradient("a convolution of 8-bit inputs", compute, a, b)
    return _apply_pass(a, b, name, options_of(flags), compute)


def _operator(name: str, parameters: str) -> Operator:
    return Operator(
        name=name,
        parameters=parameters,
        kernel=functools.partial(_kernel, name),
        fake=functools.partial(_fake, name),
        flops=functools.partial(_flops, name),
        factors=2,
        autograd=functools.partial(_autograd, name),
    )


_WINDOWS = "int[] stride=[1], int[] padding=[0], int[] dilation=[1]"
_FUSED = f'{_WINDOWS}, str epilogue="", {SUM_FLAGS}, int groups=1'

define_fused(_operator(FORWARD, f"Tensor x, Tensor w, *, {_FUSED}"))
define_fused(_operator(OF_INPUT, f"Tensor dy, Tensor w, *, SymInt[] size, {_FUSED}"))
define(_operator(OF_WEIGHT, f"Tensor x, Tensor dy, *, SymInt[] size, {_WINDOWS}, {SUM_FLAGS}, int groups=1"))
define_fused(
    Operator(
        name="indexed_conv",
        parameters=f"Tensor x, Tensor w, Tensor? gather, Tensor? scatter, *, {_FUSED}, SymInt? output_rows=None",
        kernel=_indexed_kernel,
        fake=_indexed_fake,
        flops=_indexed_flops,
        factors=2,
    )
)
