"""Importing this gives DTensor the operators' sharding rules. It waits until needed, as DTensor loads slowly.

A rule takes an operator's arguments, with a DTensorSpec for each tensor. It lists the ways to spread the work over one
dimension of a device mesh, as the placements of the results and then of the tensors. DTensor picks the cheapest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._op_schema import OpStrategy, RuntimeSchemaInfo
from torch.distributed.tensor.experimental import register_sharding

from heddle._torch.sharding import attention, products


def _register(overload: torch._ops.OpOverload, rule: Callable[..., Any], needs_equal_shards: bool = False) -> None:
    register_sharding(overload)(rule)
    propagator = DTensor._op_dispatcher.sharding_propagator
    # DTensor keeps its choice for each call, and would confuse calls that differ only in text or in what is None.
    flags = [x.name for x in overload._schema.arguments if x.kwarg_only and "float" not in str(x.type)]
    propagator.op_to_schema_info[overload] = RuntimeSchemaInfo(1, flags, needs_pytree=True)
    all_ways = propagator.op_strategy_funcs[overload]

    def usable_ways(schema: Any) -> OpStrategy:
        """A rule sees one dimension of the mesh at a time, and these conditions are on all of them together."""
        ways = all_ways(schema).strategies
        if needs_equal_shards:
            shapes = [tensor.shape for tensor in schema.args_strategy]
            ways = [way for way in ways if all(map(_has_equal_shards, way.input_specs, shapes))]
        if overload._schema.is_mutable:
            # DTensor would write to a redistributed copy of an output, and then drop it.
            written = [x.strategies[0].output_spec.placements for x in schema.args_schema[-1].children]
            ways = [way for way in ways if [x.placements for x in way.input_specs[-len(written) :]] == written]
            if not ways:
                raise ValueError(f"{overload} cannot write further outputs that have the placements {written}")
        return OpStrategy(ways)

    propagator.op_strategy_funcs[overload] = usable_ways


def _has_equal_shards(spec: Any, shape: Sequence[int]) -> bool:
    def shards(axis: int) -> int:
        return math.prod(spec.mesh.size(index) for index, x in enumerate(spec.placements) if x.is_shard(axis))

    return all(extent % shards(axis) == 0 for axis, extent in enumerate(shape))


_OPERATORS = torch.ops.heddle

_register(_OPERATORS.matmul.default, products.matmul)
for _suffix in "", "_saving":
    _register(getattr(_OPERATORS, f"fused_matmul{_suffix}").default, products.fused_matmul)
    _register(getattr(_OPERATORS, f"fused_grouped_matmul{_suffix}").default, products.grouped_matmul)
_register(_OPERATORS.grouped_matmul.default, products.grouped_matmul)
# A rank needs the keys of its own queries' heads, and has them only if all ranks have equally many.
_register(_OPERATORS.attention.default, attention.forward, needs_equal_shards=True)
_register(_OPERATORS.attention_backward.default, attention.backward, needs_equal_shards=True)
_register(_OPERATORS.paged_attention.default, attention.paged, needs_equal_shards=True)
