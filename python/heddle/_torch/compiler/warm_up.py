"""Compiles all of a graph's kernels side by side. Its generated code does this as it loads, from Inductor's cache too.

Otherwise the first run would wait for each kernel in turn.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes

from heddle import _warm_up
from heddle._torch.compiler import nodes


def calls_of(graph: Graph) -> str:
    """The graph's distinct calls of heddle as JSON, at the sizes for which it is being compiled."""
    calls = {
        json.dumps([node.target.namespace, node.target.__name__, node.args, node.kwargs], default=_described): None
        for node in graph.nodes
        if nodes.is_heddles(node) and all(x.meta.get("val") is not None for x in node.all_input_nodes)
    }
    return f"[{', '.join(calls)}]"


def _described(argument: Any) -> Any:
    if isinstance(argument, Node):
        return nodes.value(argument)
    if isinstance(argument, torch.Tensor):
        layout = nodes.hints(argument.shape), nodes.hints(argument.stride()), nodes.hint(argument.storage_offset()) % 16
        return {"tensor": [*layout, argument.dtype, str(argument.device)]}
    return (
        {"dtype": str(argument).removeprefix("torch.")} if isinstance(argument, torch.dtype) else nodes.hint(argument)
    )


def warm_up(text: str) -> None:
    def calls() -> None:
        for call in json.loads(text):
            # If there is no room for these made-up arguments, or they are refused, the kernel compiles when it is run.
            with contextlib.suppress(torch.OutOfMemoryError, ValueError):
                namespace, name, arguments, keywords = json.loads(json.dumps(call), object_hook=_made)
                packet, overload = name.split(".")
                getattr(getattr(getattr(torch.ops, namespace), packet), overload)(*arguments, **keywords)

    with _disable_current_modes(), torch.no_grad(), torch._C._DisableAutocast():
        _warm_up.warm_up(calls, progress=False)


def _made(described: dict[str, Any]) -> Any:
    if described.keys() == {"dtype"}:
        return getattr(torch, described["dtype"])
    if described.keys() != {"tensor"}:
        return described
    shape, strides, offset, dtype, device = described["tensor"]
    length = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    # An operator may index with its integers, and zero is the index that is always in range.
    make = torch.empty if dtype.is_floating_point else torch.zeros
    return make(length, dtype=dtype, device=device).as_strided(shape, strides, offset)
