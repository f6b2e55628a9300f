"""What the pass tells the report."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.node import map_aggregate

from heddle._torch.compiler import attention, nodes, terms
from heddle._torch.compiler.cut import Cut
from heddle._torch.compiler.nodes import value
from heddle._torch.compiler.products import Product, why_not_there
from heddle._torch.compiler.region import Region
from heddle._torch.report import Entry, is_recording, record
from heddle._torch.work import flops_of, kind_of

_NAMES = {"+": "add", "-": "sub", "*": "mul", "/": "div", **dict.fromkeys(terms.COMPARISONS, "compare")}


def record_taken(products: Sequence[Product], fused: list[str]) -> None:
    if not fused and any(product.addend is not None for product in products):
        fused = ["add"]
    joined = [f"joined {len(products)} products"] if len(products) > 1 else []
    for product in products:
        record(_entry(product)._replace(fused=(*joined, *fused)))


def record_left(product: Product, reason: str) -> None:
    """One of heddle's own operators runs on heddle all the same."""
    record(_entry(product)._replace(reason=None if nodes.is_heddles(product.node) else reason))


def fused_work(region: Region, cut: Cut) -> list[str]:
    stored = [region.terms.folded(region.members[node].term) for node in cut.stored]
    functions = [
        part.function for part in terms.in_order(stored) if part.arguments and part.function not in ("gate", "up")
    ]
    names = [_NAMES.get(function, function) for function in functions]
    names += ["cast"] * any(value(node).dtype is not value(region.anchor).dtype for node in cut.stored)
    return list(dict.fromkeys([*names, *(nodes.packet(node).__name__ for node in cut.reductions)]))


def record_other(node: Node, on_cpu: bool) -> None:
    """Records a node that the pass has not read as a product, if it is work for tensor cores."""
    kind = kind_of(node.target) if nodes.packet(node) else None
    if kind is None:
        return
    if nodes.is_heddles(node):
        reason = None
    else:
        reason = why_not_there(value(node.all_input_nodes[0]), on_cpu) or attention.why_not(node, on_cpu)
        reason = reason or f"the pass does not take this form of {nodes.packet(node).__name__}"
    shapes = [nodes.hints(value(x).shape) for x in node.all_input_nodes if isinstance(value(x), torch.Tensor)]
    shape = " by ".join("x".join(map(str, shape)) for shape in shapes[:2])
    record(Entry(kind, shape, _flops(node) if is_recording() else 0, reason, name=_name_of(node)))


def _entry(product: Product) -> Entry:
    extents = nodes.hints([math.prod(product.shape[:-1]), product.shape[-1], product.depth])
    return Entry(product.kind, "x".join(map(str, extents)), product.flops, name=_name_of(product.node))


def _flops(node: Node) -> int:
    """At the sizes of the call that is being compiled."""

    def concrete(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return torch.empty(nodes.hints(x.shape), dtype=x.dtype, device="meta")
        return nodes.hint(x) if isinstance(x, torch.SymInt) else x

    call = map_arg((node.args, node.kwargs, node), value)
    return flops_of(node.target, *map_aggregate(call, concrete))


def _name_of(node: Node) -> str:
    """Dynamo has the innermost module as the source that leads to it, such as L['self'].layers[0].mlp."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {"": ("",)}
    words = re.findall(r"\w+", list(stack.values())[-1][0])
    return ".".join(word for word in words if word not in ("L", "self", "_modules", "getattr"))
