"""What the passes ask of the nodes of Inductor's graphs. No question adds a guard on a symbolic size."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import lowering
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import FloorDiv, Max

aten, prims = torch.ops.aten, torch.ops.prims

Size = Any  # An int, or a torch.SymInt

# Inductor has lowerings for these, but they call a library.
_LIBRARY_CALLS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten._grouped_mm, aten._int_mm, aten._scaled_mm}
_LIBRARY_CALLS |= {aten.convolution, aten.convolution_backward}
_SEEING_STORAGE = {aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.resize, aten.resize_as}
_SEEING_STORAGE |= {aten.set_, aten.sym_stride, aten.sym_storage_offset}
# Inductor may run an operator with one of these in its name in place, so that its result lies where its operand did.
_UPDATES = "index_put", "scatter", "_foreach"


def value(node: Node) -> Any:
    return node.meta.get("val")


def packet(node: Node) -> Any:
    """The node's operator without its overload, or None."""
    return getattr(node.target, "overloadpacket", None)


def is_pytorchs(node: Node) -> bool:
    return getattr(node.target, "namespace", None) in ("aten", "prims")


def is_heddles(node: Node) -> bool:
    return getattr(node.target, "namespace", None) in ("heddle", "heddle_compiler")


def arguments(node: Node) -> dict[str, Any]:
    """The arguments of an operator's node by name, with the defaults of those that it leaves out."""
    schema = node.target._schema.arguments
    given = {parameter.name: argument for parameter, argument in zip(schema, node.args, strict=False)}
    return {parameter.name: parameter.default_value for parameter in schema} | given | dict(node.kwargs)


def same(one: Size, other: Size) -> bool:
    """Whether they are equal in every call in which no tensor is empty."""
    if isinstance(one, int) and isinstance(other, int):
        return one == other
    return hint(one) == hint(other) and (statically_known_true(one == other) or _simplified(one - other) == 0)


def _simplified(size: Size) -> Any:
    """PyTorch leaves Max(1, x) in its strides and x * x // x in a reshape's sizes, if x is an image's height."""

    def is_exact(part: Any) -> bool:
        return isinstance(part, FloorDiv) and sympy.denom(part.args[0] / part.args[1]) == 1

    def is_at_least_one(part: Any) -> bool:
        return isinstance(part, Max) and len(part.args) == 2 and part.args[0] == 1

    formula = size.node.expr.replace(is_exact, lambda part: part.args[0] / part.args[1])
    return sympy.expand(formula.replace(is_at_least_one, lambda part: part.args[1]))


def same_shape(one: Sequence[Size], other: Sequence[Size]) -> bool:
    return len(one) == len(other) and all(map(same, one, other))


def hint(size: Size) -> int:
    """The size in the call that is being compiled. One that depends on data counts as 1."""
    if isinstance(size, int):
        return size
    return 1 if size.node.hint is None else int(size.node.hint)


def hints(sizes: Sequence[Size]) -> tuple[int, ...]:
    return tuple(map(hint, sizes))


def dimension_order(tensor: Any) -> list[int]:
    """From the longest stride to the shortest. A dimension of one element follows any other with its stride."""
    return sorted(range(tensor.dim()), key=lambda d: (-hint(tensor.stride(d)), same(tensor.size(d), 1)))


def is_dense(tensor: Any, dimensions: Sequence[int], step: Size = 1) -> bool:
    """Whether these dimensions, from the outermost on, count through memory in equal steps."""
    for d in reversed(dimensions):
        if not same(tensor.size(d), 1) and not same(tensor.stride(d), step):
            return False
        step = step * tensor.size(d)
    return True


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False)) or packet(node) is aten._unsafe_view


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def consumers(node: Node) -> Iterator[Node]:
    """The nodes that read this one, or any view of it."""
    for user in node.users:
        yield from consumers(user) if is_view(user) else (user,)


def is_generated(node: Node) -> bool:
    """Whether Inductor writes code for the node, which it fuses with its neighbours' code."""
    if node.target is operator.getitem:
        return is_generated(node.args[0])
    if not is_pytorchs(node) or packet(node) in _LIBRARY_CALLS:
        return False
    return node.target in lowering.lowerings and node.target not in lowering.fallbacks


def is_in_memory(node: Node) -> bool:
    """Whether the value is sure to be stored, so that reading it costs no more than that."""
    base = base_of(node)
    return not is_generated(base) or not all(map(is_generated, consumers(base)))


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


def shows_its_storage(node: Node) -> bool:
    """Whether a program could tell that the value had become a slice of something larger.

    The graph's caller could, and so could anybody else's operator or kernel, which may take its input to be dense.
    """
    return any(
        not (user.target is operator.getitem or is_pytorchs(user) or is_heddles(user))
        or packet(user) in _SEEING_STORAGE
        or _may_update(user, node)
        or (is_view(user) and shows_its_storage(user))
        for user in node.users
    )


def _may_update(user: Node, node: Node) -> bool:
    return any(word in str(user.target) for word in _UPDATES) and node in tree_leaves(user.args[:1])


def earlier_nodes_needed(node: Node, anchor: Node) -> set[Node] | None:
    """The nodes that must move ahead of the anchor for this one's value to be known there. None if any cannot."""
    found: set[Node] = set()
    waiting = [node]
    while waiting:
        each = waiting.pop()
        if each < anchor or each in found:
            continue
        is_free = each.op == "get_attr" or is_view(each) or isinstance(value(each), torch.SymInt)
        is_random = torch.Tag.nondeterministic_seeded in getattr(each.target, "tags", ())
        if each is anchor or mutates(each) or is_random or not (is_free or is_generated(each)):
            return None
        found.add(each)
        waiting += each.all_input_nodes
    return found


def bring_forward(node: Node, anchor: Node) -> Node:
    """Moves those nodes, and returns the one given."""
    for needed in sorted(earlier_nodes_needed(node, anchor) or ()):
        anchor.prepend(needed)
    return node
