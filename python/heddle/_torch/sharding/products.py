"""Plain, fused and grouped products. An epilogue needs the whole sum, so it never has K spread."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import Partial, Replicate, Shard

from heddle import _core
from heddle._torch.definition import padded
from heddle._torch.matmul import product_dtype, product_shape

Ways = list[tuple[list[Any], list[Any]]]

# Results that are rounded further than these, or saturated, cannot be added up afterwards.
_SUMMABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32)


def _axes(rank: int, *last: str) -> list[str | int]:
    """Names for the axes of an array. Those of the batch are numbered from the back, as broadcasting lines them up."""
    return [*range(rank - len(last), 0, -1), *last[max(len(last) - rank, 0) :]]


def matmul(*operands: Any, **flags: Any) -> Ways:
    a, b, c, a_scale, b_scale = padded(operands, 5)
    matrix = "m" * (a.ndim > 1) + "n" * (b.ndim > 1)
    shape = product_shape(a.shape, b.shape)
    of_result = _axes(len(shape), *matrix)
    axes: list[Any] = [
        _axes(a.ndim, "m", "k"),
        _axes(b.ndim, "k", "n") if b.ndim > 1 else ["k"],
        c and _axes(c.ndim, *matrix),
        a_scale and (["m"] if a_scale.ndim == 1 else _axes(a_scale.ndim, "m", "")),
        b_scale and _axes(b_scale.ndim, "", "n"),
    ]

    def along(axis: str | int | None, extent: int) -> list[Any]:
        def place(operand: Any, names: list[str | int]) -> Any:
            has_it = axis in names and operand.shape[names.index(axis)] == extent
            return Shard(names.index(axis)) if axis is not None and has_it else Replicate()

        return [operand and place(operand, names) for operand, names in zip(operands, axes, strict=False)]

    strategies = [([Replicate()], along(None, 0))]
    along_k = (a_scale and a_scale.ndim > 1 and a_scale.shape[-1] > 1) or (
        b_scale and b_scale.ndim > 1 and b_scale.shape[-2] > 1
    )
    if along_k or (b_scale and b_scale.ndim > 0 and b_scale.shape[-1] not in (1, shape[-1])):
        return strategies  # A rank's share of an operand need not end where a block of its scales does.
    strategies += [([Shard(i)], along(axis, shape[i])) for i, axis in enumerate(of_result) if shape[i] > 1]
    dtype = product_dtype(a.tensor_meta.dtype, b.tensor_meta.dtype, bool(a_scale or b_scale), flags.get("out_dtype"))
    # Each rank adds its share of C, and an integer has no exact share.
    if dtype in _SUMMABLE and (c is None or dtype.is_floating_point):
        placements = along("k", a.shape[-1])
        if c is not None:
            placements[2] = Partial()
        strategies.append(([Partial()], placements))
    return strategies


def _following(tensor: Any, shape: Sequence[int], axis: int) -> Any:
    """For a tensor that broadcasts to the result, when that is spread along an axis counted from the end."""
    if tensor.ndim < -axis or tensor.shape[axis] == 1:
        return Replicate()
    return Shard(tensor.ndim + axis) if tensor.shape[axis] == shape[axis] else None


def _of_epilogue(values: Sequence[Any], epilogue: str, shape: Sequence[int], axis: int | None) -> list[Any] | None:
    """The placements of its inputs and outputs, or None if the result cannot be spread along that axis."""
    names, inputs, _, outputs = (x or () for x in padded(values, 4))
    if axis is None:
        return [Replicate()] * (len(inputs) + len(outputs))
    if axis == -1 and epilogue and _core.is_gated(epilogue):  # The halves would be on different ranks.
        return None
    placements = [_following(x, shape, axis) for x in inputs]
    for name, output in zip(str(names).split(",")[-len(outputs) :] if outputs else (), outputs, strict=True):
        placement = _following(output, shape, axis)
        if placement == Replicate():  # Each rank then has only its own part of a reduction.
            reduction = re.search(rf"\b{re.escape(name)}\s*=\s*(sum|max)\s*\(", epilogue)
            placement = reduction and Partial(reduction[1])
        placements.append(placement)
    return None if None in placements else placements


def fused_matmul(*arguments: Any, epilogue: str = "", **flags: Any) -> Ways:
    operands, values = arguments[:5], arguments[5:]
    shape = product_shape(operands[0].shape, operands[1].shape)
    ways = []
    for (result,), placements in matmul(*operands, **flags):
        more = _of_epilogue(values, epilogue, shape, result.dim - len(shape) if result.is_shard() else None)
        if more is not None and not result.is_partial():
            ways.append(([result], [*placements, *more]))
    return ways


def grouped_matmul(*arguments: Any, epilogue: str = "", **flags: Any) -> Ways:
    """Offsets count along an axis from its start, so that axis stays whole. `by_expert` spreads the groups instead."""
    operands, values = padded(arguments, 7), arguments[7:]
    a, b, c, offsets, a_scale, b_scale, a_rows = operands

    def placed(*placements: Any) -> list[Any]:
        return [x and (placement or Replicate()) for x, placement in zip(operands, padded(placements, 7), strict=True)]

    ways = [([Replicate()], [*placed(), *(_of_epilogue(values, epilogue, (), None) or ())])]
    if a_scale or b_scale:  # A rank's share of an operand need not end where a block of its scales does.
        return ways

    shape = [*offsets.shape[: a.ndim == b.ndim], a.shape[-2] if a_rows is None else a_rows.shape[0], b.shape[-1]]
    along = {}
    if a.ndim == b.ndim == 3:
        along[-3] = Shard(0), Shard(0), Shard(0)
    if a_rows is None and b.ndim == 2:
        along[-2] = Shard(a.ndim - 2), None, None
    if a.ndim == 2 or b.ndim == 3:
        along[-1] = None, Shard(b.ndim - 1), None
    for axis, (of_a, of_b, of_offsets) in along.items():
        more = _of_epilogue(values, epilogue, shape, axis)
        if more is not None and shape[axis] > 1:
            placements = placed(of_a, of_b, c and _following(c, shape, axis), of_offsets)
            ways.append(([Shard(len(shape) + axis)], [*placements, *more]))

    dtype = flags.get("out_dtype") or a.tensor_meta.dtype
    if a.ndim + b.ndim > 4 and not (epilogue or values or c) and dtype.is_floating_point and dtype.itemsize > 1:
        ways.append(([Partial()], placed(Shard(a.ndim - 1), Shard(b.ndim - 2))))
    return ways
