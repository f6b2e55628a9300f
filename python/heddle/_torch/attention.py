"""heddle::attention with its gradient, and heddle::paged_attention. Each gives its result and the log-sum-exp."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from heddle import _core
from heddle._torch import routes
from heddle._torch.autocast import cast_operands
from heddle._torch.definition import Compute, Operator, define, options_of, padded, single_level
from heddle._torch.tensors import LIBRARY, mark_changed

Results = tuple[Tensor, Any]

# These keywords are tensors, and follow the others in the operators' arguments.
_OF_SEQUENCES = "sinks", "query_lengths", "key_lengths", "query_offsets", "key_offsets"
_OF_PAGES = "sinks", "k_scale", "v_scale"


def run_attention(arrays: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Results:
    tensors = _tensors_in(arrays, out, options, _OF_SEQUENCES)
    if routes.route_for(tensors) is routes.DIRECT:
        mark_changed((out,))
        if out is None:
            arrays = tuple(cast_operands(arrays)[0])
        return _core.attention(LIBRARY, arrays, _new_result(*arrays) if out is None else out, options)
    return _through_operator(run_attention, _ATTENTION, _OF_SEQUENCES, arrays, out, options)


def run_paged_attention(arrays: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Results:
    if routes.route_for(_tensors_in(arrays, out, options, _OF_PAGES)) is routes.DIRECT:
        mark_changed((out,))
        return _core.paged_attention(LIBRARY, arrays, out, options)
    return _through_operator(run_paged_attention, _PAGED, _OF_PAGES, arrays, out, options)


def _tensors_in(arrays: Sequence[Any], out: Any, options: dict[str, Any], keywords: Sequence[str]) -> list[Any]:
    return [*arrays, *(options[keyword] for keyword in keywords if keyword in options), *([] if out is None else [out])]


def _through_operator(
    function: Callable[..., Any],
    operator: Callable[..., Results],
    keywords: Sequence[str],
    arrays: tuple[Tensor, ...],
    out: Tensor | None,
    options: dict[str, Any],
) -> Results:
    tensors = _tensors_in(arrays, out, options, keywords)
    if routes.is_symbolic(tensors):
        recorded = routes.record(function, tensors, arrays, out, options)
        return recorded[0], recorded[1]
    routes.check_operands(tensors, out, {})
    if out is not None:
        routes.refuse_gradient("attention with out=", tensors)
    flags = {flag: value for flag, value in options.items() if flag not in keywords and flag != "return_lse"}
    result, lse = operator(*arrays, *(options.get(keyword) for keyword in keywords), **flags)
    if out is not None and (out.shape, out.dtype) != (result.shape, result.dtype):
        raise ValueError(
            f"out is {tuple(out.shape)} of {out.dtype}, but must be {tuple(result.shape)} of {result.dtype}"
        )
    return result if out is None else out.copy_(result), lse


def _new_like(tensor: Tensor, size: int) -> Tensor:
    """If a token's heads are adjacent they stay so, and the projection that follows then needs no copy."""
    if tensor.dim() == 4 and tensor.stride(1) < tensor.stride(2):
        return tensor.new_empty(tensor.shape[0], tensor.shape[2], tensor.shape[1], size).transpose(1, 2)
    return tensor.new_empty(*tensor.shape[:-1], size)


def _new_result(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if not q.dim() == k.dim() == v.dim() or q.dim() not in (3, 4):
        raise ValueError(
            f"q, k and v have {q.dim()}, {k.dim()} and {v.dim()} dimensions, but must have 4, or if packed 3"
        )
    return _new_like(q, v.shape[-1])


def _options(keywords: Sequence[str], tensors: Sequence[Any], flags: dict[str, Any]) -> dict[str, Any]:
    return options_of({**flags, **dict(zip(keywords, tensors, strict=False)), "return_lse": True})


def _kernel(*operands: Any, **flags: Any) -> Results:
    return _core.attention(
        LIBRARY, operands[:3], _new_result(*operands[:3]), _options(_OF_SEQUENCES, operands[3:], flags)
    )


def _fake(q: Tensor, k: Tensor, v: Tensor, *others: Any, **flags: Any) -> Results:
    result = _new_result(q, k, v)
    return result, q.new_empty(q.shape[:3] if q.dim() == 4 else (q.shape[1], q.shape[0]), dtype=torch.float32)


def _flops(q: Sequence[int], k: Sequence[int], v: Sequence[int], *others: Any, **flags: Any) -> int:
    """As PyTorch counts its own attention, with no regard to masks. Packed sequences are taken to have one length."""
    keys = k[2] if len(q) == 4 else k[0] // max(others[3][0] - 1, 1)
    return 2 * math.prod(q[:-1]) * keys * (q[-1] + v[-1])


def _backward_fake(
    q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, *others: Any, **flags: Any
) -> tuple[Tensor, ...]:
    of_sinks = q.new_empty(0 if sinks is None else sinks.shape, dtype=torch.float32)
    return *(_new_like(x, x.shape[-1]) for x in (q, k, v)), of_sinks


def _backward_kernel(*operands: Any, sum_order: str = "atomic", **flags: Any) -> tuple[Tensor, ...]:
    *gradients, of_sinks = _backward_fake(*operands)
    if sum_order == "atomic" and torch.are_deterministic_algorithms_enabled():
        sum_order = "repeatable"
    more = {"sum_order": sum_order, "of_lse": operands[11], "of_sinks": None if operands[3] is None else of_sinks}
    arrays = (*operands[:3], *operands[8:11], *gradients)
    _core.attention_backward(LIBRARY, arrays, _options(_OF_SEQUENCES, operands[3:], {**flags, **more}))
    return *gradients, of_sinks


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, compute: Compute, flags: dict[str, Any], *operands: Tensor | None) -> Any:
        results = compute()
        context.save_for_backward(*operands, *results)
        context.set_materialize_grads(False)
        context.flags = flags
        return results

    @staticmethod
    def backward(context: Any, of_out: Tensor | None, of_lse: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors
        with torch._C._DisableAutocast():
            *gradients, of_sinks = _BACKWARD(
                *saved, torch.zeros_like(saved[8]) if of_out is None else of_out, of_lse, **context.flags
            )
        return None, None, *gradients, None if saved[3] is None else of_sinks.to(saved[3].dtype), None, None, None, None

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> None:
        raise NotImplementedError("heddle has no forward-mode gradient for attention")


_apply_attention = single_level(_Attention)


def _autograd(compute: Compute, *operands: Any, **flags: Any) -> Tensor:
    return _apply_attention(compute, flags, *padded(operands, 8))


def _paged_kernel(*operands: Any, **flags: Any) -> Results:
    return _core.paged_attention(LIBRARY, operands[:5], None, _options(_OF_PAGES, operands[5:], flags))


def _paged_fake(q: Tensor, k_pages: Tensor, v_pages: Tensor, *others: Any, **flags: Any) -> Results:
    if (q.dim(), k_pages.dim(), v_pages.dim()) != (4, 4, 4):
        raise ValueError("q, k_pages and v_pages must have 4 dimensions")
    return q.new_empty(*q.shape[:3], v_pages.shape[3]), q.new_empty(q.shape[:3], dtype=torch.float32)


def _paged_flops(
    q: Sequence[int], k: Sequence[int], v: Sequence[int], table: Sequence[int], *others: Any, **flags: Any
) -> int:
    """The lengths are on the device, so this counts all that the table has room for."""
    return 2 * math.prod(q[:3]) * table[1] * k[1] * (q[3] + v[3])


_SCORES = "float? scale=None, SymInt? left=None, SymInt? right=None, float? soft_cap=None, str? scores=None"
_FLAGS = f'str? causal=None, {_SCORES}, str sum_order="atomic"'

_ATTENTION = define(
    Operator(
        name="attention",
        parameters=f"Tensor q, Tensor k, Tensor v, {', '.join(f'Tensor? {x}=None' for x in _OF_SEQUENCES)}, "
        f"*, {_FLAGS}",
        kernel=_kernel,
        fake=_fake,
        flops=_flops,
        factors=3,
        autograd=_autograd,
        results="(Tensor, Tensor)",
    )
)
_BACKWARD = define(
    Operator(
        name="attention_backward",
        parameters=f"Tensor q, Tensor k, Tensor v, {', '.join(f'Tensor? {x}' for x in _OF_SEQUENCES)}, "
        f"Tensor out, Tensor lse, Tensor of_out, Tensor? of_lse, *, {_FLAGS}",
        kernel=_backward_kernel,
        fake=_backward_fake,
        flops=lambda *shapes, **flags: 5 * _flops(*shapes) // 2,
        factors=0,
        results="(Tensor, Tensor, Tensor, Tensor)",
    )
)
_PAGED = define(
    Operator(
        name="paged_attention",
        parameters="Tensor q, Tensor k_pages, Tensor v_pages, Tensor page_table, Tensor lengths, "
        f'{", ".join(f"Tensor? {x}=None" for x in _OF_PAGES)}, *, {_SCORES}, str sum_order="repeatable"',
        kernel=_paged_kernel,
        fake=_paged_fake,
        flops=_paged_flops,
        factors=0,
        results="(Tensor, Tensor)",
    )
)
