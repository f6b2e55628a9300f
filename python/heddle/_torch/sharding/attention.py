"""Attention is spread by heads, or by the sequences of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.distributed.tensor import Partial, Replicate, Shard

Ways = list[tuple[list[Any], list[Any]]]


def _ways(results: Sequence[str], axes: Sequence[str], operands: Sequence[Any], flags: dict[str, Any]) -> Ways:
    """Each tensor has a letter for each axis: b for the batch, h for the heads, and a dot for any other."""

    def place(letters: str, axis: str) -> Any:
        return Shard(letters.index(axis)) if axis in letters else Replicate()

    # A functor of the user's is told the numbers of its head and its sequence, which would then be the rank's own.
    choices = ["-"] + [axis for axis in "hb" if axis in axes[0] and not flags.get("scores")]
    return [
        (
            # Only the sinks' gradient has heads and no batch, over which it is a sum.
            [Partial() if (letters, axis) == ("h", "b") else place(letters, axis) for letters in results],
            [x and place(letters, axis) for x, letters in zip(operands, axes, strict=False)],
        )
        for axis in choices
    ]


def _axes(q: Any) -> tuple[str, str, list[str]]:
    """Those of the result, of the log-sum-exp, and of the forward pass's operands."""
    heads, totals, lengths = ("bh..", "bh.", "b") if q.ndim == 4 else (".h.", "h.", ".")
    return heads, totals, [heads, heads, heads, "h", lengths, lengths, ".", "."]


def forward(*operands: Any, **flags: Any) -> Ways:
    heads, totals, axes = _axes(operands[0])
    return _ways([heads, totals], axes, operands, flags)


def backward(*operands: Any, **flags: Any) -> Ways:
    heads, totals, axes = _axes(operands[0])
    of_sinks = "." if operands[3] is None else "h"
    return _ways([heads, heads, heads, of_sinks], [*axes, heads, totals, heads, totals], operands, flags)


def paged(*operands: Any, **flags: Any) -> Ways:
    scales = ["h" if x and x.ndim == 1 and x.shape[0] > 1 else "." for x in operands[6:]]
    return _ways(["b.h.", "b.h"], ["b.h.", "..h.", "..h.", "b.", "b", "h", *scales], operands, flags)
