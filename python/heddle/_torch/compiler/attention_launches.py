"""Makes launches of heddle's attention, where that saves the dispatcher's time or a copy."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Node

from heddle._arrays import dtype_name
from heddle._torch.compiler import nodes, placement
from heddle._torch.compiler.launch import LAUNCH, Plan, heads_of
from heddle._torch.compiler.nodes import aten, value
from heddle._torch.compiler.rewrite import erase_unused
from heddle._torch.compiler.writer import Writer

_OPERANDS = "q", "k", "v", "out", "lse", "of_out"


def call_directly(writer: Writer, node: Node) -> None:
    """Takes a heddle::attention that has only q, k and v, and whose log-sum-exp is unused, as it is in inference."""
    given = nodes.arguments(node)
    operands = [given.pop(name) for name in _OPERANDS[:3]]
    q, _, v = map(value, operands)
    used = [user for user in node.users if user.users]
    if [user.args[1] for user in used] != [0] or any(isinstance(x, Node) for x in given.values()) or q.dim() != 4:
        return
    shape = [q.size(0), q.size(2), q.size(1), v.size(3)]
    if writer.can_compute(shape) and nodes.is_dense(value(used[0]), [0, 2, 1, 3]):
        writer.replace(used[0], writer.permute(_launch(writer, node, operands, shape, given), [0, 2, 1, 3]))
        erase_unused(list(node.users))


def write_side_by_side(writer: Writer, node: Node) -> None:
    """Has a heddle::attention_backward write the gradients of q, k and v as one matrix, if the graph would make that.

    Where one layer made all three, autograd concatenates them, which reads and writes them all once more.
    """
    given = nodes.arguments(node)
    operands = [given.pop(name) for name in _OPERANDS]
    q, k, v = heads = [value(operand) for operand in operands[:3]]
    gradients = sorted((user for user in node.users if user.users), key=lambda user: user.args[1])
    if [user.args[1] for user in gradients] != [0, 1, 2] or any(isinstance(x, Node) for x in given.values()):
        return
    if q.dim() != 4 or not nodes.same(q.size(2), k.size(2)) or not writer.can_compute([*q.shape, *k.shape, *v.shape]):
        return
    parts = [_last_rearrangement(gradient) for gradient in gradients]
    cat = next(iter(parts[0].users))
    if cat.target is not aten.cat.default or list(cat.args[0]) != parts or any(len(part.users) > 1 for part in parts):
        return

    # Going back from the matrix that the graph ends with, each gradient must turn out to be where the launch puts it.
    whole = _last_rearrangement(cat)
    shape = [q.size(0), q.size(2), sum(x.size(1) * x.size(3) for x in heads)]
    buffer = q.new_empty(shape)
    pieces = _pieces(cat, whole, _viewed(buffer, value(whole).shape))
    found = [_undone(part, gradient, piece) for part, gradient, piece in zip(parts, gradients, pieces, strict=False)]
    if not found or not all(map(_is_same_view, found, heads_of(buffer, heads))):
        return

    writer.replace(whole, writer.reshape(_launch(writer, node, operands, shape, given), value(whole).shape))
    erase_unused([whole, *node.users])


def _launch(writer: Writer, node: Node, operands: list[Node], shape: list[Any], flags: dict[str, Any]) -> Node:
    options = {name: flag for name, flag in flags.items() if flag is not None}
    plan = Plan(nodes.packet(node).__name__, len(operands), options, [(dtype_name(value(operands[0]).dtype), "whole")])
    writer.move_to(node)
    return writer.call(operator.getitem, writer.call(LAUNCH, operands, shape, plan.text()), 0)


def _last_rearrangement(node: Node) -> Node:
    """The end of a line of nodes that each only rearrange the one before."""
    while len(node.users) == 1 and placement.rearranges(user := next(iter(node.users))):
        node = user
    return node


def _pieces(cat: Node, whole: Node, tensor: Any) -> Any:
    """Given a tensor that stands for a rearrangement of a concatenation, the views that stand for its parts, if any."""
    dimension = nodes.arguments(cat)["dim"] % value(cat).dim()
    shapes = [list(value(part).shape) for part in cat.args[0]]
    # A stack is a concatenation and a reshape, and there need be no view of the tensor between the two.
    stack = next(iter(cat.users)) if whole is not cat else cat
    stacked_shape = [*shapes[0][:dimension], len(shapes), *shapes[0][dimension:]]
    if nodes.packet(stack) is aten.reshape and nodes.same_shape(value(stack).shape, stacked_shape):
        stacked = _undone(whole, stack, tensor)
        return (
            stacked.unbind(dimension)
            if stacked is not None and all(nodes.same_shape(x, shapes[0]) for x in shapes)
            else ()
        )
    joined = _undone(whole, cat, tensor)
    return () if joined is None else joined.split([shape[dimension] for shape in shapes], dimension)


def _undone(last: Node, first: Node, tensor: Any) -> Any:
    """Given a tensor that stands for the last node of such a line, the view of it that stands for the first, if any."""
    while last is not first and tensor is not None:
        if nodes.packet(last) is aten.permute:
            order = placement.order_of(last)
            tensor = tensor.permute([order.index(d) for d in range(len(order))])
        else:
            tensor = _viewed(tensor, value(last.args[0]).shape)
        last = last.args[0]
    return tensor


def _viewed(tensor: Any, shape: Any) -> Any:
    reshaped = tensor.reshape(shape)
    return reshaped if torch._C._is_alias_of(reshaped, tensor) else None


def _is_same_view(one: Any, other: Any) -> bool:
    if one is None or not nodes.same(one.storage_offset(), other.storage_offset()):
        return False
    return all(
        nodes.same(size, 1) or nodes.same(*steps)
        for size, *steps in zip(one.shape, one.stride(), other.stride(), strict=True)
    )
