"""heddle::grouped_matmul and heddle::fused_grouped_matmul.

The ranks of the factors say what the groups divide. Each kind's gradients are grouped products of the other kinds, with
the same offsets.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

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
from heddle._torch.epilogue_gradients import Broadcasting
from heddle._torch.epilogues import (
    FusedCall,
    call_fused,
    define_fused,
    shape_after,
    typed_flags,
    with_gradient,
    with_traced_scalars,
)
from heddle._torch.matmul import PRODUCT_FLAGS, allows_tf32, lacks_gradient, passed_on, product_dtype, run_matmul, wider
from heddle._torch.tensors import LIBRARY, dtype_of, mark_changed

_OPTIONAL = "a_scale", "b_scale", "a_rows"

# Calls


def run_grouped_matmul(a: Tensor, b: Tensor, offsets: Tensor, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    options = with_traced_scalars(options) if is_dynamo_compiling() else options
    tensors = routes.tensors_in((a, b, offsets), out, options)
    if routes.route_for(tensors) is routes.DIRECT:
        if out is None:
            (a, b), c = cast_operands((a, b), options.get("c"), options.get("out_dtype"))
            options = options if c is None else {**options, "c": c}
        result = _launch(a, b, offsets, out, options)
        mark_changed((out, *options.get("outputs", {}).values()))
        return result
    if routes.is_symbolic(tensors):
        return routes.record(run_grouped_matmul, tensors, a, b, offsets, out, options)
    routes.check_operands(tensors, out, options)
    if subject := lacks_gradient(a, out, options):
        routes.refuse_gradient(subject, tensors)
    if out is None:
        return _call_operator(a, b, offsets, options)
    if "d_rows" in options or "keep_rest" in options:
        return _update(a, b, offsets, out, options)
    return routes.deliver(_call_operator, (a, b, offsets), out, options)


def _call_operator(a: Tensor, b: Tensor, offsets: Tensor, options: dict[str, Any]) -> Tensor:
    flags = dict(options)
    operands = [a, b, flags.pop("c", None), offsets, *[flags.pop(keyword, None) for keyword in _OPTIONAL]]
    if flags.get("epilogue") or flags.get("inputs") or flags.get("outputs"):
        return call_fused("fused_grouped_matmul", operands, flags)
    for keyword in "epilogue", "inputs", "outputs":
        flags.pop(keyword, None)
    return _GROUPED_MATMUL(*operands, **typed_flags(flags))


def _update(a: Tensor, b: Tensor, offsets: Tensor, out: Tensor, options: dict[str, Any]) -> Tensor:
    """An operator gives a whole new tensor, so the rows that `out` is to keep are merged with it here."""
    rest = {keyword: x for keyword, x in options.items() if keyword not in ("d_rows", "keep_rest")}
    if options.get("outputs") and "keep_rest" in options:
        raise NotImplementedError("keep_rest cannot be traced together with further outputs")
    with torch.autocast("cuda" if out.is_cuda else "cpu", enabled=False):
        result = _call_operator(a, b, offsets, {**rest, "out_dtype": out.dtype})
    used = _in_a_group(a.dim(), b.dim(), offsets, result)
    if "d_rows" not in options:
        return out.copy_(torch.where(used, result, out))
    rows, spare = options["d_rows"].long(), out.shape[0]
    rows = torch.where(used[:, 0] & (rows >= 0) & (rows < spare), rows, spare)
    return out.copy_(torch.cat([out, out.new_zeros(1, out.shape[1])]).index_copy(0, rows, result)[:spare])


def _in_a_group(a_rank: int, b_rank: int, offsets: Tensor, result: Tensor) -> Tensor:
    """A mask that broadcasts to the result."""
    if a_rank == b_rank == 2:
        return torch.ones((), dtype=torch.bool, device=result.device)
    if a_rank == b_rank:
        return (torch.arange(result.shape[1], device=result.device) < offsets[:, None])[:, :, None]
    end = torch.cat([offsets.new_zeros(1), offsets]).max()
    used = torch.arange(result.shape[0 if a_rank == 2 else 1], device=result.device) < end
    return used[:, None] if a_rank == 2 else used


# Kernels and shapes


def _launch(a: Tensor, b: Tensor, offsets: Tensor, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if a.dtype is torch.float32 and a.is_cuda and "tf32" not in options:
        options = {**options, "tf32": allows_tf32()}
    return _core.grouped_matmul(LIBRARY, a, b, offsets, out, with_dtype_names(options))


def _kernel(a: Tensor, b: Tensor, c: Tensor | None, offsets: Tensor, *optional: Tensor | None, **flags: Any) -> Tensor:
    options = options_of({**flags, **dict(zip(_OPTIONAL, optional, strict=False))})
    beta = options.pop("beta", 1.0)
    return _launch(a, b, offsets, None, options if c is None else {**options, "c": c, "beta": beta})


def _shape(a: Sequence[int], b: Sequence[int], offsets: Sequence[int], a_rows: Sequence[int] | None) -> list[int]:
    if len(a) not in (2, 3) or len(b) not in (2, 3) or len(offsets) != 1:
        raise ValueError("a and b must have 2 or 3 dimensions, and the offsets one")
    torch._check_value(a[-1] == b[-2], lambda: f"cannot multiply {tuple(a)} by {tuple(b)}: the inner extents differ")
    for batch in (shape[0] for shape in (a, b) if len(shape) == 3):
        torch._check_value(batch == offsets[0], lambda: "each group needs one offset and one matrix")
    matrix = [a[-2] if a_rows is None else a_rows[0], b[-1]]
    return [offsets[0], *matrix] if len(a) == len(b) else matrix


def _fake(a: Tensor, b: Tensor, c: Tensor | None, offsets: Tensor, *optional: Tensor | None, **flags: Any) -> Tensor:
    a_scale, b_scale, a_rows = padded(optional, 3)
    dtype = product_dtype(a.dtype, b.dtype, a_scale is not None or b_scale is not None, flags.get("out_dtype"))
    shape = _shape(a.shape, b.shape, offsets.shape, None if a_rows is None else a_rows.shape)
    return a.new_empty(shape_after(flags.get("epilogue"), shape), dtype=dtype)


def _flops(a: Sequence[int], b: Sequence[int], c: Any, offsets: Sequence[int], *optional: Any, **flags: Any) -> int:
    """The offsets are not known here, so this is for groups that fill their matrices."""
    shape = _shape(a, b, offsets, padded(optional, 3)[2])
    return 2 * math.prod(shape[-2:] if len(a) == 2 else shape) * a[-1]


# Gradients


def product(a: Tensor, b: Tensor, offsets: Tensor, transposed: bool = False, **options: Any) -> Tensor:
    """A grouped product within a gradient. `transposed` gives it in column order, as a K-major weight has its own."""
    with torch._C._DisableAutocast():
        if transposed:
            return run_grouped_matmul(b.mT, a.mT, offsets, None, options).mT
        return run_grouped_matmul(a, b, offsets, None, options)


def sums_of_groups(rows: Tensor, offsets: Tensor, dtype: torch.dtype) -> Tensor:
    """G x 1 x N, with the sum of each group's rows."""
    ones = rows.new_ones(rows.shape[0], 8)[:, :1]  # In this layout, TMA can read them where they lie.
    return product(ones.mT, rows, offsets, out_dtype=wider(rows.dtype, dtype))


def _group_of_each(extent: int, offsets: Tensor) -> Tensor:
    """For each row or column that the groups divide. Past the last group it is their number."""
    ends = offsets.clamp(min=0).cummax(0).values
    return torch.searchsorted(ends, torch.arange(extent, device=ends.device, dtype=ends.dtype), right=True)


def _summed_by_group(
    gradient: Tensor, shape: Sequence[int], dtype: torch.dtype, ranks: tuple[int, int], offsets: Tensor
) -> Tensor:
    """The gradient of an array that is laid over the product, and may have a matrix for each group."""
    a_rank, b_rank = ranks
    if a_rank == b_rank or len(shape) < 3 or shape[0] == 1:
        used = torch.where(_in_a_group(a_rank, b_rank, offsets, gradient), gradient, 0)
        return used[(None,) * (len(shape) - used.dim())].to(wider(used.dtype, dtype)).sum_to_size(shape)
    # From here on, the groups divide the rows.
    rows, extent = (gradient, shape[1]) if a_rank == 2 else (gradient.mT, shape[2])
    if extent == 1:
        parts = sums_of_groups(rows, offsets, dtype)
    else:
        is_member = _group_of_each(extent, offsets) == torch.arange(shape[0], device=offsets.device)[:, None]
        parts = torch.where(is_member[:, :, None], rows, 0).to(wider(rows.dtype, dtype))
    return (parts if a_rank == 2 else parts.mT).sum_to_size(shape)


class _GroupedProduct(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, a: Tensor, b: Tensor, c: Tensor | None, offsets: Tensor, options: dict[str, Any], compute: Compute
    ) -> Tensor:
        context.save_for_forward(a, b, offsets)
        needs_a, needs_b = context.needs_input_grad[:2]
        # Each factor is needed only for the other's gradient, so a frozen layer does not keep its input.
        context.save_for_backward(a if needs_b else None, b if needs_a else None, offsets)
        context.set_materialize_grads(False)
        context.options, context.ranks, context.dtype = options, (a.dim(), b.dim()), a.dtype
        context.is_k_major = b.stride(-1) != 1
        context.addend = None if c is None else (c.shape, c.dtype)
        return compute()

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        of_a = of_b = of_c = None
        if gradient is None:
            return (None,) * 6
        a, b, offsets = context.saved_tensors
        options, dtype = passed_on(context.options), wider(gradient.dtype, context.dtype)
        if dtype is not context.dtype:
            options.pop("kernel", None)  # The family that was asked for may have no kernel for this type.
        wide = gradient.to(dtype)
        if b is not None:
            of_a = product(wide, b.to(dtype).mT, offsets, **options)
        if a is not None and context.ranks == (3, 3):
            used = _in_a_group(3, 3, offsets, wide)
            with torch._C._DisableAutocast():
                of_b = run_matmul(
                    torch.where(used, a.to(dtype), 0).mT, torch.where(used, wide, 0), False, None, options
                )
        elif a is not None:
            of_b = product(a.to(dtype).mT, wide, offsets, transposed=context.is_k_major, **options)
        if context.needs_input_grad[2]:
            shape, c_dtype = context.addend
            of_c = _summed_by_group(wide, shape, c_dtype, context.ranks, offsets) * context.options.get("beta", 1.0)
        return of_a, of_b, of_c, None, None, None

    @staticmethod
    def jvp(context: Any, of_a: Tensor | None, of_b: Tensor | None, of_c: Tensor | None, *_: None) -> Tensor | None:
        # PyTorch turns forward mode off here, which would make a second derivative by an outer jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            a, b, offsets = (torch._unpack_dual(x, 0).primal for x in context.saved_tensors)
            dtype = dtype_of(context.options.get("out_dtype", a.dtype))
            if not dtype.is_floating_point:
                return None
            options = {**passed_on(context.options), "out_dtype": dtype}
            if of_c is not None:
                options.update(c=of_c, beta=context.options.get("beta", 1.0))
            if of_a is None and of_b is None:
                return product(a, b, offsets, **{**options, "alpha": 0.0})
            if of_a is not None:
                options.update(c=product(of_a.to(a.dtype), b, offsets, **options), beta=1.0)
            if of_b is not None:
                options.update(c=product(a, of_b.to(b.dtype), offsets, **options))
            return options["c"]


_apply_grouped_product = single_level(_GroupedProduct)


def _autograd(
    compute: Compute, a: Tensor, b: Tensor, c: Tensor | None, offsets: Tensor, *optional: Tensor | None, **flags: Any
) -> Tensor:
    given = {keyword: x for keyword, x in zip(_OPTIONAL, optional, strict=False) if x is not None}
    if subject := lacks_gradient(a, None, given):
        tensors = [x for x in (a, b, c, *optional) if x is not None]
        routes.refuse_gradient(subject, tensors)
        return without_gradient(subject, compute, *tensors)
    if "a_rows" in given:
        if not requires_gradient((a, b, c)):
            return without_gradient("a_rows", compute, a, b, c)
        # The weights' gradient needs the gathered rows themselves, so here PyTorch gathers them.
        rows = given["a_rows"].long()
        exists = (rows >= 0) & (rows < a.shape[0])
        gathered = torch.where(exists[:, None], a[torch.where(exists, rows, 0)], 0)
        return _GROUPED_MATMUL(gathered, b, c, offsets, **flags)
    return _apply_grouped_product(a, b, c, offsets, options_of(flags), compute)


class ByGroup(Broadcasting):
    """Gives each row of the groups its own entries of an array, so that rows in no group can be left out of its sum."""

    def __init__(self, ranks: tuple[int, int], extent: int, offsets: Tensor) -> None:
        self.ranks, self.extent, self.offsets = ranks, extent, offsets

    def spread(self, array: Tensor) -> Tensor:
        if self.ranks == (2, 2):
            return array
        batch = array.to(self.offsets.device)[(None,) * (3 - array.dim())]
        rows = (batch.mT if self.ranks == (3, 2) else batch).expand(-1, self.extent, -1)
        if self.ranks == (3, 3):
            return rows.expand(self.offsets.shape[0], -1, -1)
        if rows.shape[0] == 1:
            matrix = rows[0]
        else:
            group = _group_of_each(self.extent, self.offsets).clamp(max=rows.shape[0] - 1)
            matrix = rows[group, torch.arange(self.extent, device=group.device)]
        return matrix.mT if self.ranks == (3, 2) else matrix

    def collect(self, gradient: Tensor, array: Tensor) -> Tensor:
        return _summed_by_group(gradient, array.shape, array.dtype, self.ranks, self.offsets).to(array.device)


def _with_gradient(call: FusedCall) -> Tensor:
    a, b, _, offsets, _, _, a_rows = call.operands
    extent = b.shape[-1] if a.dim() > b.dim() else a.shape[-2] if a_rows is None else a_rows.shape[0]
    return with_gradient(call, ByGroup((a.dim(), b.dim()), extent, offsets))


# The operators

_FLAGS = f"{PRODUCT_FLAGS}, int? expected_size=None"
_REQUIRED = "Tensor a, Tensor b, Tensor? c, Tensor offsets"

_GROUPED_MATMUL = define(
    Operator(
        name="grouped_matmul",
        parameters=f"{_REQUIRED}, Tensor? a_scale=None, Tensor? b_scale=None, Tensor? a_rows=None, *, {_FLAGS}",
        kernel=_kernel,
        fake=_fake,
        flops=_flops,
        factors=2,
        has_addend=True,
        autograd=_autograd,
    )
)

define_fused(
    Operator(
        name="fused_grouped_matmul",
        parameters=f'{_REQUIRED}, Tensor? a_scale, Tensor? b_scale, Tensor? a_rows, *, str epilogue="", {_FLAGS}',
        kernel=_kernel,
        fake=_fake,
        flops=_flops,
        factors=2,
        has_addend=True,
        autograd=_autograd,
    ),
    _with_gradient,
)
