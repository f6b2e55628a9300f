"""Grouped products and layers of experts whose weights are DTensors, with each rank running the experts that it has.

A sharding rule cannot say this, since a rank must renumber the experts, or move its groups' rows to the front. So it
is done here on the local tensors, above autograd. Each rank gives its own experts' part of the result and zeros for the
rest, which makes the result a partial sum.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from heddle._torch import grouped, moe


def _is_distributed(tensor: Any) -> bool:
    return type(tensor).__name__ == "DTensor"


def _cuts_first_axis(placement: Any) -> bool:
    """FSDP's strided shards compare equal to plain ones, though a rank's rows are then not one run."""
    return type(placement).__name__ == "Shard" and placement.dim == 0


class _Spread:
    """What each dimension of the mesh divides: the experts, the tokens or nothing."""

    def __init__(self, weights: Any, tokens: Any = None) -> None:
        self.mesh, self.count = weights.device_mesh, weights.shape[0]
        of_tokens = tokens.placements if _is_distributed(tokens) else [None] * self.mesh.ndim
        self.divides = [
            "experts" if _cuts_first_axis(placement) else "tokens" if _cuts_first_axis(other) else None
            for placement, other in zip(weights.placements, of_tokens, strict=True)
        ]

    def placements(self, first_axis: str | None, summed: bool = False) -> list[Any]:
        """With `summed`, the ranks that differ in something else hold terms of a sum, and not copies."""
        from torch.distributed.tensor import Partial, Replicate, Shard

        return [
            Replicate() if what is None else Shard(0) if what == first_axis else Partial() if summed else Replicate()
            for what in self.divides
        ]

    def local(self, tensor: Any, first_axis: str | None) -> Tensor:
        """This rank's part. A plain tensor is taken to be the same on all ranks."""
        from torch.distributed.tensor import DTensor

        if not _is_distributed(tensor):
            tensor = DTensor.from_local(tensor, self.mesh, self.placements(""), run_check=False)
        part = tensor.redistribute(self.mesh, self.placements(first_axis))
        return part.to_local(grad_placements=self.placements(first_axis, summed=True))

    def own_experts(self, device: torch.device) -> Tensor:
        return self.local(torch.arange(self.count, device=device), "experts")

    def result(self, part: Tensor, rows: int) -> Tensor:
        from torch.distributed.tensor import DTensor

        placements, columns = self.placements("tokens", summed=True), part.shape[1]
        return DTensor.from_local(
            part, self.mesh, placements, run_check=False, shape=torch.Size((rows, columns)), stride=(columns, 1)
        )


def run_moe(arrays: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    x, gate_up, down, experts, weights = arrays
    if not _is_distributed(gate_up):
        return moe.run_moe(arrays, out, options)
    if out is not None:
        raise NotImplementedError("moe takes no out= with weights that are DTensors")
    spread = _Spread(gate_up, x)
    stacks = [spread.local(each, "experts") for each in (gate_up, down)]
    tokens, chosen, factors = (spread.local(each, "tokens") for each in (x, experts, weights))
    # Another rank's expert gets a number that is out of range, and so adds nothing.
    chosen = chosen - spread.own_experts(chosen.device)[:1].sum().to(chosen.dtype)
    options = {
        name: spread.local(each, "experts") if isinstance(each, Tensor) else each for name, each in options.items()
    }
    return spread.result(moe.run_moe((tokens, *stacks, chosen, factors), None, options), x.shape[0])


def run_grouped_matmul(a: Tensor, b: Tensor, offsets: Tensor, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if not _is_distributed(b) or out is not None or not _can_be_spread(a, b, options):
        return grouped.run_grouped_matmul(a, b, offsets, out, options)
    spread = _Spread(b)
    rows = options["a_rows"].shape[0] if "a_rows" in options else a.shape[0]
    ends = spread.local(offsets, None).clamp(0, rows).cummax(0).values
    own = spread.own_experts(ends.device)
    start = torch.cat([ends.new_zeros(1), ends])[own[:1]].sum()
    positions = torch.arange(rows, device=ends.device)
    to_front = (positions + start) % max(rows, 1)

    def local(tensor: Any) -> Any:
        """For what broadcasts to the result, or has such a matrix for each group."""
        if not isinstance(tensor, Tensor):
            return tensor
        part = spread.local(tensor, "experts" if tensor.dim() == 3 and tensor.shape[0] > 1 else None)
        return part.index_select(-2, to_front) if part.dim() > 1 and part.shape[-2] == rows else part

    changed = {name: local(each) for name, each in options.items() if name != "a_rows"}
    if "inputs" in options:
        changed["inputs"] = {name: local(each) for name, each in options["inputs"].items()}
    if "a_rows" in options:
        changed["a_rows"] = spread.local(options["a_rows"], None)[to_front]
    first = spread.local(a, None) if "a_rows" in options else local(a)
    local_ends = (ends[own] - start).to(offsets.dtype)
    part = grouped.run_grouped_matmul(first, spread.local(b, "experts"), local_ends, None, changed)
    return spread.result(part.index_select(0, (positions - start) % max(rows, 1)), rows)


def _can_be_spread(a: Tensor, b: Any, options: dict[str, Any]) -> bool:
    """Any other call goes to the operator, whose rule gathers the weights."""
    dtype = options.get("out_dtype", a.dtype)
    is_summable = isinstance(dtype, torch.dtype) and dtype.is_floating_point and dtype.itemsize > 1
    return (
        (a.dim(), b.dim()) == (2, 3)
        and "experts" in _Spread(b).divides
        and is_summable
        and not any(name in options for name in ("outputs", "a_scale", "b_scale"))
    )
