"""heddle::moe, and the two operators that its gradient takes.

The forward pass saves only the first product. With G the result's gradient times `down`, a routing weight's gradient is
the dot product of G and the activation, so the experts' results need not be kept. That idea is SonicMoE's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from heddle import _core
from heddle._arrays import with_dtype_names
from heddle._torch import routes
from heddle._torch.autocast import cast_operands
from heddle._torch.definition import (
    Compute,
    Operator,
    define,
    options_of,
    padded,
    requires_gradient,
    single_level,
    without_gradient,
)
from heddle._torch.derivatives import BackwardEpilogue, derivative_of
from heddle._torch.epilogues import typed_flags
from heddle._torch.grouped import product, run_grouped_matmul, sums_of_groups
from heddle._torch.tensors import LIBRARY, mark_changed

_BIASES = "gate_up_bias", "down_bias"


def run_moe(arrays: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    tensors = routes.tensors_in(arrays, out, options)
    if routes.route_for(tensors) is routes.DIRECT:
        if out is None:
            arrays = (*cast_operands(arrays[:3])[0], *arrays[3:])
        result = _core.moe(LIBRARY, arrays, out, options)
        mark_changed((out,))
        return result
    if routes.is_symbolic(tensors):
        return routes.record(run_moe, tensors, arrays, out, options)
    routes.check_operands(tensors, out, options)
    if out is None:
        return _call_operator(arrays, options)
    routes.refuse_gradient("moe with out=", tensors)
    return routes.deliver(_call_operator, (arrays,), out, options)


def _call_operator(arrays: tuple[Tensor, ...], options: dict[str, Any]) -> Tensor:
    flags = dict(options)
    x, gate_up, down, *choices = arrays
    if flags.pop("transposed"):
        gate_up, down = gate_up.mT, down.mT
    biases = [flags.pop(name, None) for name in _BIASES]
    return _MOE(x, gate_up, down, *choices, *biases, **typed_flags(flags))


def _kernel(*operands: Tensor | None, activation: str = "swiglu(acc)", **flags: Any) -> Tensor:
    options = options_of({"activation": activation, **flags, **dict(zip(_BIASES, operands[5:], strict=False))})
    return _core.moe(LIBRARY, operands[:5], None, with_dtype_names(options))


def _fake(
    x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, weights: Tensor, *biases: Any, **flags: Any
) -> Tensor:
    if (x.dim(), gate_up.dim(), down.dim(), experts.dim(), weights.dim()) != (2, 3, 3, 2, 2):
        raise ValueError("gate_up and down must have 3 dimensions, and x, experts and weights 2")
    if not x.dtype == gate_up.dtype == down.dtype:
        raise TypeError(f"x, gate_up and down are {x.dtype}, {gate_up.dtype} and {down.dtype}, but must be alike")
    return x.new_empty(x.shape[0], down.shape[1], dtype=flags.get("out_dtype") or x.dtype)


def _flops(
    x: Any, gate_up: Sequence[int], down: Sequence[int], experts: Sequence[int], *others: Any, **flags: Any
) -> int:
    return 2 * math.prod(experts) * (math.prod(gate_up[1:]) + math.prod(down[1:]))


def _new_saved(x: Tensor, gate_up: Tensor, experts: Tensor) -> Tensor:
    return x.new_empty(experts.shape[0] * experts.shape[1], gate_up.shape[1])


def _forward_fake(
    x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, *others: Any, **flags: Any
) -> tuple[Tensor, Tensor]:
    return _fake(x, gate_up, down, experts, *others, **flags), _new_saved(x, gate_up, experts)


def _forward_kernel(*operands: Any, **flags: Any) -> tuple[Tensor, Tensor]:
    saved = _forward_fake(*operands, **flags)[1]
    return _kernel(*operands, **flags, saved=saved), saved


# The backward pass


def _backward_epilogue(
    activation: str,
    interleaved: bool,
    saved: Tensor,
    weight_of_row: Tensor,
    slopes: Tensor,
    weighted: Tensor | None,
    dots: Tensor | None,
) -> tuple[Tensor, dict[str, Any]]:
    """G's epilogue, which writes the first product's gradient, the weighted activation and the weights' gradients."""
    derivative = derivative_of(activation, saved.shape[1], {}, ())
    backward = BackwardEpilogue(derivative, saved.shape[1], interleaved)
    backward.steps["g"] = "acc*weight"
    backward.read("pre", saved)
    backward.read("weight", weight_of_row)
    if weighted is not None:
        backward.write(weighted, [f"{derivative.value}*weight"])
    if dots is not None:
        backward.write(dots, [f"acc*{derivative.value}"], "sum")
    return backward.take_options(slopes, derivative.of_acc)


def _backward_kernel(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    experts: Tensor,
    weights: Tensor,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    saved: Tensor,
    gradient: Tensor,
    wanted: Sequence[bool],
    *,
    activation: str = "swiglu(acc)",
    interleaved: bool = False,
    **flags: Any,
) -> tuple[Tensor, ...]:
    of_x, of_gate_up, of_down, of_weights, of_first_bias, of_second_bias = (x.new_empty(0) for _ in wanted)
    options = {keyword: value for keyword, value in options_of(flags).items() if keyword != "out_dtype"}
    (tokens, top), count = experts.shape, gate_up.shape[0]
    real = torch.float64 if x.dtype is torch.float64 else torch.float32

    # This is the order of the forward pass. Slots with no expert come last, where every product gives zeros.
    keys = torch.where((experts >= 0) & (experts < count), experts, count).short()  # Short keys sort in fewer passes.
    expert_of_row, slot_of_row = keys.flatten().sort(stable=True)
    offsets = torch.searchsorted(expert_of_row, torch.arange(count, device=x.device, dtype=keys.dtype), right=True)
    rows = torch.arange(tokens * top, device=x.device, dtype=torch.int32)
    token_of_row, row_of_slot = (
        (slot_of_row // max(top, 1)).int(),
        torch.empty_like(rows).scatter_(0, slot_of_row, rows),
    )
    weight_of_row = weights.flatten()[slot_of_row][:, None]

    slopes = torch.empty_like(saved)
    weighted = x.new_empty(tokens * top, down.shape[2]) if wanted[2] else None
    dots = x.new_empty(tokens * top, 1, dtype=real) if wanted[3] else None
    out, epilogue = _backward_epilogue(activation, interleaved, saved, weight_of_row, slopes, weighted, dots)
    # TMA is faster than a gather by threads, so the product reads the copy if another one needs it anyway.
    gathered = gradient[token_of_row] if wanted[2] or wanted[5] else None
    of_rows, picked = (gradient, {"a_rows": token_of_row}) if gathered is None else (gathered, {})
    run_grouped_matmul(of_rows, down, offsets, out, {**picked, **epilogue, **options})
    if dots is not None:
        if down_bias is not None:
            dots += product(of_rows, down_bias.to(x.dtype)[:, :, None], offsets, out_dtype=real, **picked, **options)
        of_weights = dots[row_of_slot].view(tokens, top).to(weights.dtype)
    if weighted is not None:
        of_down = product(of_rows.mT, weighted, offsets, transposed=down.stride(-1) != 1, **options)
    if down_bias is not None and wanted[5]:
        sums = product(weight_of_row.to(x.dtype).mT, of_rows, offsets, out_dtype=real, **options)
        of_second_bias = sums[:, 0].to(down_bias.dtype)
    del gathered, of_rows, weighted, epilogue

    # The largest gradient comes last, so that the least memory is in use beside it.
    if wanted[0]:
        width = x.shape[1]
        terms = x.new_empty(tokens * top, -(-width // 8) * 8)[:, :width]  # The sum reads aligned vectors.
        run_grouped_matmul(slopes, gate_up, offsets, terms, options)
        of_x = _core.sum_by_token(LIBRARY, terms, row_of_slot, x.new_ones(()).expand(tokens, top))
        del terms
    if gate_up_bias is not None and wanted[4]:
        of_first_bias = sums_of_groups(slopes, offsets, real)[:, 0].to(gate_up_bias.dtype)
    if wanted[1]:
        of_gate_up = product(slopes.mT, x[token_of_row], offsets, transposed=gate_up.stride(-1) != 1, **options)
    return of_x, of_gate_up, of_down, of_weights, of_first_bias, of_second_bias


def _backward_fake(*operands: Any, **flags: Any) -> tuple[Tensor, ...]:
    """A gradient that is not wanted is an empty tensor."""
    x, gate_up, down, _, weights, *biases = operands[:7]

    def like(tensor: Tensor) -> Tensor:
        if tensor.dim() == 3 and tensor.stride(-1) != 1:
            return tensor.new_empty(tensor.mT.shape).mT
        return tensor.new_empty(tensor.shape)

    inputs = x, gate_up, down, weights, *biases
    return tuple(
        like(each) if is_wanted else x.new_empty(0) for each, is_wanted in zip(inputs, operands[9], strict=True)
    )


class _Layer(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, flags: dict[str, Any], *operands: Tensor | None) -> Tensor:
        result, saved = _FORWARD(*operands, **flags)
        context.save_for_backward(*operands, saved)
        context.flags = flags
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        wanted = [*context.needs_input_grad[1:4], *context.needs_input_grad[5:]]
        with torch._C._DisableAutocast():
            results = _BACKWARD(*context.saved_tensors, gradient, wanted, **context.flags)
        found = [result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)]
        return None, *found[:3], None, *found[3:]

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> None:
        raise NotImplementedError("heddle has no forward-mode gradient for moe")


_apply_layer = single_level(_Layer)


def _autograd(compute: Compute, *operands: Any, **flags: Any) -> Tensor:
    if not requires_gradient(operands):
        return without_gradient("moe", compute, *operands)
    if flags.get("out_dtype") not in (None, operands[0].dtype):  # The products would have to narrow the gradient.
        return without_gradient("moe with out_dtype=", compute, *operands)
    return _apply_layer(flags, *padded(operands, 7))


_ARRAYS = "Tensor x, Tensor gate_up, Tensor down, Tensor experts, Tensor weights"
_FLAGS = (
    'str activation="swiglu(acc)", bool interleaved=False, ScalarType? out_dtype=None, str family="auto", '
    'str sum_order="repeatable"'
)
_PARAMETERS = f"{_ARRAYS}, Tensor? gate_up_bias=None, Tensor? down_bias=None, *, {_FLAGS}"

_MOE = define(Operator("moe", _PARAMETERS, _kernel, _fake, _flops, factors=3, autograd=_autograd))
_FORWARD = define(
    Operator("_moe_forward", _PARAMETERS, _forward_kernel, _forward_fake, _flops, factors=3, results="(Tensor, Tensor)")
)
_BACKWARD = define(
    Operator(
        name="_moe_backward",
        parameters=f"{_ARRAYS}, Tensor? gate_up_bias, Tensor? down_bias, Tensor saved, Tensor gradient, "
        f"bool[] wanted, *, {_FLAGS}",
        kernel=_backward_kernel,
        fake=_backward_fake,
        flops=lambda *shapes, **flags: 2 * _flops(*shapes),
        factors=3,
        results=f"({', '.join(['Tensor'] * 6)})",
    )
)
