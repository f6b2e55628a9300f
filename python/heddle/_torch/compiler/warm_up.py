"""Compiles all of a graph's kernels side by side, where its first run would wait for each in turn.

They start to compile as soon as the pass has chosen them, while Inductor generates its own code. That code waits for
them as it loads, from Inductor's cache too. A graph with no symbolic sizes needs no stand-ins, and gets none.
"""

from __future__ import annotations

import contextlib
import functools
import json
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._python_dispatch import _disable_current_modes

from heddle import _core
from heddle._torch.compiler import nodes


def calls_of(graph: Graph) -> tuple[list[str], bool]:
    """The graph's distinct calls of heddle as JSON, at the sizes of this compilation, and whether those are fixed."""
    ours = [
        node
        for node in graph.nodes
        if nodes.is_heddles(node) and all(nodes.value(x) is not None for x in node.all_input_nodes)
    ]
    calls = (json.dumps([x.target.namespace, x.target.__name__, x.args, x.kwargs], default=_described) for x in ours)
    inputs = [nodes.value(x) for node in ours for x in node.all_input_nodes]
    return list(dict.fromkeys(calls)), not has_free_symbols(inputs)


def start(calls: list[str], sizes_are_fixed: bool) -> None:
    # The graph may never run where it is compiled. If it does, it raises the same error then.
    with contextlib.suppress(RuntimeError):
        _core.start_warm_up(functools.partial(_make, calls), sizes_are_fixed)


def warm_up(calls: list[str], sizes_are_fixed: bool) -> None:
    _core.warm_up(functools.partial(_make, calls), sizes_are_fixed, lambda ready, total: None)


def _make(calls: list[str]) -> None:
    with _disable_current_modes(), torch.no_grad(), torch._C._DisableAutocast():
        for call in calls:
            # If there is no room for these made-up arguments, or they are refused, the kernel compiles when it is run.
            with contextlib.suppress(torch.OutOfMemoryError, ValueError):
                namespace, name, arguments, keywords = json.loads(call, object_hook=_made)
                packet, overload = name.split(".")
                getattr(getattr(getattr(torch.ops, namespace), packet), overload)(*arguments, **keywords)


def _described(argument: Any) -> Any:
    if isinstance(argument, Node):
        return nodes.value(argument)
    if isinstance(argument, torch.Tensor):
        layout = nodes.hints(argument.shape), nodes.hints(argument.stride()), nodes.hint(argument.storage_offset()) % 16
        return {"tensor": [*layout, argument.dtype, str(argument.device)]}
    return (
        {"dtype": str(argument).removeprefix("torch.")} if isinstance(argument, torch.dtype) else nodes.hint(argument)
    )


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
