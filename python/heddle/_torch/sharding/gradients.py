"""A product with an epilogue, on DTensors that need gradients.

Its autograd function makes tensors of its own to save and to reduce into, and could not know their placements. So each
rank makes the whole call on its local tensors, and DTensor's own gradients carry the results back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate

from heddle._torch.epilogues import FusedCall, call_fused
from heddle._torch.sharding import products

_RULES = {"fused_matmul": products.fused_matmul, "fused_grouped_matmul": products.grouped_matmul}


def run_locally(call: FusedCall) -> Tensor:
    tensors = [x for x in (*call.operands, *call.arrays.values(), *call.outputs.values()) if x is not None]
    if call.plain.name not in _RULES or not all(isinstance(x, DTensor) for x in tensors):
        raise NotImplementedError(f"heddle's {call.plain.name} cannot take these tensors: {_kinds(tensors)}")
    mesh = tensors[0].device_mesh
    ways = _ways(call)
    chosen = [min(ways, key=lambda way: _cost(tensors, way[1], axis)) for axis in range(mesh.ndim)]
    of_result = [result for result, _ in chosen]
    of_tensors = iter(zip(*(placements for _, placements in chosen), strict=True))

    def local(tensor: Any) -> Tensor:
        placements = next(of_tensors)
        # Each rank's part of the result adds a term to the gradient of a tensor that all of them read.
        of_gradient = [
            Partial() if x.is_replicate() and not result.is_replicate() else x
            for x, result in zip(placements, of_result, strict=True)
        ]
        return tensor.redistribute(mesh, placements).to_local(grad_placements=of_gradient)

    operands = [x if x is None else local(x) for x in call.operands]
    inputs = {**{name: local(x) for name, x in call.arrays.items()}, **call.numbers}
    of_outputs = dict(zip(call.outputs, of_tensors, strict=True))
    outputs = {name: _empty_part(x, of_outputs[name]) for name, x in call.outputs.items()}
    part = call_fused(call.plain.name, operands, {**call.flags, "inputs": inputs, "outputs": outputs})
    call.deliver([_whole(outputs[name], mesh, of_outputs[name], x.shape) for name, x in call.outputs.items()])
    shapes = [x if x is None else torch.empty(x.shape, dtype=x.dtype, device="meta") for x in call.operands]
    return _whole(part, mesh, of_result, call.plain.fake(*shapes, **call.flags).shape)


def _kinds(tensors: Sequence[Tensor]) -> str:
    return ", ".join(type(x).__name__ for x in tensors)


def _ways(call: FusedCall) -> list[tuple[Any, list[Any]]]:
    """The placement of the result, and then those of the tensors. A partial maximum has no gradient."""
    names = ",".join([*call.arrays, *call.numbers, *call.outputs])
    inputs, outputs = ([x._spec for x in each.values()] for each in (call.arrays, call.outputs))
    operands = [x if x is None else x._spec for x in call.operands]
    ways = _RULES[call.plain.name](*operands, names, inputs, [], outputs, **call.flags)
    return [
        (result, [x for x in tensors if x is not None]) for (result,), tensors in ways if Partial("max") not in tensors
    ]


def _cost(tensors: Sequence[Any], placements: Sequence[Any], axis: int) -> int:
    """The elements that would travel. A rank takes its shard of a replicated tensor for nothing."""
    pairs = zip(tensors, placements, strict=True)
    return sum(x.numel() for x, placement in pairs if x.placements[axis] not in (placement, Replicate()))


def _empty_part(tensor: Any, placements: Sequence[Any]) -> Tensor:
    shards = [Replicate() if x.is_partial() else x for x in placements]
    empty = torch.distributed.tensor.empty(
        tensor.shape, dtype=tensor.dtype, device_mesh=tensor.device_mesh, placements=shards
    )
    return torch.empty_like(empty.to_local())


def _whole(part: Tensor, mesh: Any, placements: Sequence[Any], shape: torch.Size) -> Tensor:
    stride = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(part, mesh, placements, run_check=False, shape=shape, stride=stride)
