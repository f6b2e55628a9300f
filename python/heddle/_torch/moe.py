"""heddle::moe, and the two operators that its gradient takes.

The forward pass saves only the first product. With G the result's gradient times `down`, a routing weight's gradient is
the dot product of G and the activation, so the experts' results need not be kept. That idea is SonicMoE's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from heddle import _core
from heddle._arrays import with_dtype_names
from heddle._torch import routes
from heddle._torch.autocast import cast_operands
from heddle._torch.definition import Compute, Operator, define, options_of, padded, single_level, without_gradient
from heddle._torch.epilogues import typed_flags
from heddle._torch.grouped import product, sums_of_groups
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


@functools.lru_cache(maxsize=256)
def _backward_epilogue(activation: str) -> tuple[str, tuple[str, ...]]:
    """The epilogue of G, and the suffixes of the halves that it reads as `saved` and writes as `slope`."""
    assignments, value, slopes = _core.differentiate(activation)
    halves = ("_gate", "_up") if len(slopes) == 2 else ("",)
    # A half that the activation ignores is multiplied by zero, since an epilogue must use all of its inputs.
    unused = "".join(f"+where(0,saved{half},0)" for half in halves if f"saved{half}" not in assignments + value)
    written = "".join(f"slope{half}=acc*weight*{slope};" for half, slope in zip(halves, slopes, strict=True))
    return f"{assignments}{written}weighted={value}*weight;acc*{value}{unused}", halves


def _halves(tensor: Tensor, count: int, interleaved: bool) -> Sequence[Tensor]:
    return (tensor[:, 0::2], tensor[:, 1::2]) if interleaved else tensor.tensor_split(count, 1)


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
    expert_of_row, slot_of_row = (
        torch.where((experts >= 0) & (experts < count), experts, count).flatten().sort(stable=True)
    )
    offsets = torch.searchsorted(expert_of_row, torch.arange(count, device=x.device, dtype=experts.dtype), right=True)
    token_of_row = (slot_of_row // max(top, 1)).int()
    row_of_slot = torch.empty_like(slot_of_row).scatter_(0, slot_of_row, torch.arange(tokens * top, device=x.device))
    weight_of_row = weights.flatten()[slot_of_row][:, None]

    epilogue, halves = _backward_epilogue(activation)
    slopes, weighted = torch.empty_like(saved), x.new_empty(tokens * top, down.shape[2])
    inputs = {f"saved{half}": part for half, part in zip(halves, _halves(saved, len(halves), interleaved), strict=True)}
    outputs = {
        f"slope{half}": part for half, part in zip(halves, _halves(slopes, len(halves), interleaved), strict=True)
    }
    terms = product(
        gradient, down, offsets, a_rows=token_of_row, epilogue=epilogue, out_dtype=real,
        inputs={**inputs, "weight": weight_of_row}, outputs={**outputs, "weighted": weighted}, **options,
    )  # fmt: skip

    if wanted[3]:
        dots = terms.sum(1)
        if down_bias is not None:
            bias = down_bias.to(x.dtype)[:, :, None]
            dots += product(gradient, bias, offsets, a_rows=token_of_row, out_dtype=real, **options)[:, 0]
        of_weights = dots[row_of_slot].view(tokens, top).to(weights.dtype)
    del terms
    if wanted[2] or wanted[5]:
        gathered = gradient[token_of_row]
        if wanted[2]:
            of_down = product(gathered.mT, weighted, offsets, transposed=down.stride(-1) != 1, **options)
        if down_bias is not None and wanted[5]:
            sums = product(weight_of_row.to(x.dtype).mT, gathered, offsets, out_dtype=real, **options)
            of_second_bias = sums[:, 0].to(down_bias.dtype)
        del gathered
    del weighted
    if wanted[1]:
        of_gate_up = product(slopes.mT, x[token_of_row], offsets, transposed=gate_up.stride(-1) != 1, **options)
    if gate_up_bias is not None and wanted[4]:
        of_first_bias = sums_of_groups(slopes, offsets, real)[:, 0].to(gate_up_bias.dtype)
    if wanted[0]:
        of_x = product(slopes, gate_up, offsets, **options)[row_of_slot].view(tokens, top, x.shape[1]).sum(1)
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
    if not (torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands)):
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
    Operator("moe_forward", _PARAMETERS, _forward_kernel, _forward_fake, _flops, factors=3, results="(Tensor, Tensor)")
)
_BACKWARD = define(
    Operator(
        name="moe_backward",
        parameters=f"{_ARRAYS}, Tensor? gate_up_bias, Tensor? down_bias, Tensor saved, Tensor gradient, "
        f"bool[] wanted, *, {_FLAGS}",
        kernel=_backward_kernel,
        fake=_backward_fake,
        flops=lambda *shapes, **flags: 2 * _flops(*shapes),
        factors=3,
        results=f"({', '.join(['Tensor'] * 6)})",
    )
)
