"""Finds the products that share an input, and whose weights one kernel can take side by side."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import torch
from torch.fx import Node

from heddle._torch.compiler import nodes, placement, pointwise
from heddle._torch.compiler.nodes import value
from heddle._torch.compiler.products import Product, why_not_there

# As in include/heddle/kernel/load/joined.hpp and src/ops/gemm/joined.hpp
_MOST_WEIGHTS = 4
_ALIGNMENT = 128
# With a multiple of so many columns, the rows of every slice stay aligned, as a view in a wider type needs them to be.
_VECTOR = 8


def origin_of(node: Node) -> Node:
    """Each layer makes views of its input, and under autocast a cast, so two layers seldom read the very same node."""
    while placement.rearranges(node) or pointwise.is_cast(node):
        node = node.args[0]
    return node


def nodes_near(origin: Node) -> Iterable[Node]:
    """All that read what has this origin."""
    for user in origin.users:
        yield from nodes_near(user) if placement.rearranges(user) or pointwise.is_cast(user) else (user,)


def can_join(first: Product, other: Product) -> bool:
    """Whether one launch in the place of the first can do the other too."""
    if not (_has_joinable_weight(first) and _has_joinable_weight(other)) or first.options != other.options:
        return False
    (a, b), (other_a, other_b) = first.operands, other.operands
    if _recipe(a) != _recipe(other_a) or (value(b).stride(0) == 1) != (value(other_b).stride(0) == 1):
        return False
    needed = [other_b] if other.addend is None else [other_b, other.addend]
    return all(nodes.earlier_nodes_needed(node, first.node) is not None for node in needed)


def side_by_side(products: list[Product]) -> list[Product]:
    """The first of these, with as many of the others as can become slices of its result."""
    chosen: list[Product] = []
    for product in products:
        has_bias_at_most = product.addend is None or value(product.addend).shape == (product.shape[-1],)
        is_plain = has_bias_at_most and product.alpha == product.beta == 1
        fits = len(chosen) < _MOST_WEIGHTS and all(each.shape[-1] % _ALIGNMENT == 0 for each in chosen)
        fits = fits and product.shape[-1] % _VECTOR == 0
        is_alike = value(product.node).dtype is value(products[0].node).dtype
        if is_plain and fits and is_alike and not nodes.shows_its_storage(product.node):
            chosen.append(product)
        elif not chosen:
            break
    return chosen


def _has_joinable_weight(product: Product) -> bool:
    """Only the Hopper kernel joins, and TMA must be able to read each weight where it lies."""
    if (
        product.operation != "matmul"
        or not product.is_matrix
        or product.why_not
        or product.options.get("kernel") == "ampere"
    ):
        return False
    weight = value(product.operands[1])
    layout = *weight.shape, *weight.stride(), weight.storage_offset()
    if weight.dtype not in (torch.float16, torch.bfloat16) or not all(isinstance(x, int) for x in layout):
        return False
    (inner, length), (pitch, _) = sorted(zip(weight.stride(), weight.shape, strict=True))
    is_aligned = inner == 1 and pitch >= length > 1 and pitch % 8 == 0 and weight.storage_offset() % 8 == 0
    return is_aligned and min(weight.shape) > 1 and why_not_there(weight, on_cpu=True) is None


def _recipe(node: Node) -> Hashable:
    """What equal values have in common."""
    if node is origin_of(node):
        return str(node.name)
    order = tuple(node.args[1]) if nodes.packet(node) is nodes.aten.permute else None
    return _recipe(node.args[0]), order, value(node).dtype, str(value(node).shape)
