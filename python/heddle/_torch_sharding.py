"""How heddle::matmul may be spread over one dimension of a device mesh. DTensor picks the cheapest way."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from heddle._torch_operators import result_dtype, result_shape

# Results that are rounded further than these, or saturated, cannot be added up afterwards.
_SUMMABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32)


def _axes(rank: int, *last: str) -> list[str | int]:
    """Names for the axes of an array. Those of the batch are numbered from the back, as broadcasting lines them up."""
    return [*range(rank - len(last), 0, -1), *last[max(len(last) - rank, 0) :]]


def _strategies(*operands: Any, **flags: Any) -> list[tuple[list[Any], list[Any]]]:
    padded: list[Any] = [*operands, None, None, None]  # PyTorch leaves out the last ones if they are None.
    a, b, c, a_scale, b_scale = padded[:5]
    matrix = "m" * (a.ndim > 1) + "n" * (b.ndim > 1)
    shape = result_shape(a.shape, b.shape)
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
    strategies += [([Shard(i)], along(axis, shape[i])) for i, axis in enumerate(of_result) if shape[i] > 1]
    dtype = result_dtype(a.tensor_meta.dtype, bool(a_scale or b_scale), flags.get("out_dtype"))
    # Each rank adds its share of C, and an integer has no exact share.
    if dtype in _SUMMABLE and (c is None or dtype.is_floating_point):
        placements = along("k", a.shape[-1])
        if c is not None:
            placements[2] = Partial()
        strategies.append(([Partial()], placements))
    return strategies


register_sharding(torch.ops.heddle.matmul.default)(_strategies)
