"""Where a product's rows and columns are among a tensor's dimensions, and how views move them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from heddle._torch.compiler import nodes
from heddle._torch.compiler.nodes import Size, aten, packet, same, value
from heddle._torch.compiler.writer import Writer

# These keep the elements in their order. A clone changes only the strides, which Inductor is free to ignore.
_RESHAPES = aten.reshape, aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze, aten.alias, aten.clone


class Placement(NamedTuple):
    """The dimensions that together count the rows, from the outermost on, and those that count the columns.

    A channels-last image of N x C x H x W has rows (0, 2, 3) and columns (1,). Dimensions of one element are left out.
    """

    rows: tuple[int, ...]
    cols: tuple[int, ...]

    def order(self, tensor: Any) -> list[int]:
        """All of the tensor's dimensions, in an order that makes it a matrix by a reshape."""
        placed, as_stored = [*self.rows, *self.cols], nodes.dimension_order(tensor)
        if [d for d in as_stored if d in placed] == placed:
            return as_stored
        return [d for d in range(tensor.dim()) if d not in placed] + placed

    def is_row_major(self, tensor: Any) -> bool:
        """Whether the tensor is such a matrix where it lies. There may be gaps between its rows."""
        pitch = tensor.stride(self.rows[-1]) if self.rows else 1
        return nodes.is_dense(tensor, self.cols) and nodes.is_dense(tensor, self.rows, pitch) and not same(pitch, 0)


def placement_of(shape: Sequence[Size], rows: Iterable[int], cols: Iterable[int]) -> Placement:
    return Placement(*(tuple(d for d in axis if not same(shape[d], 1)) for axis in (rows, cols)))


def columns_last(shape: Sequence[Size]) -> Placement:
    return placement_of(shape, range(len(shape) - 1), [len(shape) - 1])


def channels_second(shape: Sequence[Size]) -> Placement:
    return placement_of(shape, [0, *range(2, len(shape))], [1])


def rearranges(node: Node) -> bool:
    """Whether the node holds just the elements of its first argument."""
    if packet(node) is aten.expand:
        return same(value(node).numel(), value(node.args[0]).numel())
    return packet(node) is aten.permute or (packet(node) in _RESHAPES and node.target is not aten.view.dtype)


def after(view: Node, placement: Placement) -> Placement | None:
    """The placement of a node that `rearranges`, given that of its argument. None if it mixes rows and columns."""
    if packet(view) is aten.permute:
        order = order_of(view)
        return Placement(*(tuple(order.index(d) for d in axis) for axis in placement))
    return _reshaped(placement, value(view.args[0]).shape, value(view).shape)


def before(view: Node, placement: Placement) -> Placement | None:
    """The placement of such a node's argument, given its own."""
    if packet(view) is aten.permute:
        order = order_of(view)
        return Placement(*(tuple(order[d] for d in axis) for axis in placement))
    return _reshaped(placement, value(view).shape, value(view.args[0]).shape)


def order_of(permute: Node) -> list[int]:
    return [d % value(permute).dim() for d in permute.args[1]]


def _reshaped(placement: Placement, old: Sequence[Size], new: Sequence[Size]) -> Placement | None:
    """A reshape turns runs of dimensions into runs with as many elements. Each must be a run of rows or of columns."""
    sources, targets = ([d for d, size in enumerate(shape) if not same(size, 1)] for shape in (old, new))
    runs: dict[int, tuple[list[int], list[int]]] = {}
    while sources and targets:
        source, target = [sources.pop(0)], [targets.pop(0)]
        have, want = old[source[0]], new[target[0]]
        while not same(have, want):
            if nodes.hint(have) < nodes.hint(want) and sources:
                source.append(sources.pop(0))
                have = have * old[source[-1]]
            elif targets:
                target.append(targets.pop(0))
                want = want * new[target[-1]]
            else:
                return None
        runs[source[0]] = source, target
    if sources or targets:
        return None

    def moved(axis: tuple[int, ...]) -> tuple[int, ...] | None:
        if not axis:
            return ()
        source, target = runs.get(axis[0], ([], []))
        rest = moved(axis[len(source) :]) if source and list(axis[: len(source)]) == source else None
        return None if rest is None else (*target, *rest)

    rows, cols = moved(placement.rows), moved(placement.cols)
    return None if rows is None or cols is None else Placement(rows, cols)


def as_matrix(writer: Writer, node: Node, placement: Placement, shape: Sequence[Size]) -> Node:
    """The tensor with its rows first and its columns last, in this shape. It is copied unless it lies that way."""
    node, placement = before_copies(node, placement)
    ordered = writer.permute(node, placement.order(value(node)))
    return writer.reshape(ordered if placement.is_row_major(value(node)) else writer.contiguous(ordered), shape)


def before_copies(node: Node, placement: Placement) -> tuple[Node, Placement]:
    """If the node is a copy of a row-major matrix, that matrix.

    In a model that is not channels last, each convolution's result is transposed for its users, and back for the next.
    """
    source: Node = node
    place: Placement | None = placement
    while place is not None and rearranges(source):
        is_copy = packet(source) is aten.clone
        source, place = source.args[0], before(source, place)
        if is_copy and place is not None and place.is_row_major(value(source)) and nodes.is_in_memory(source):
            node, placement = source, place
    return node, placement


def from_matrix(writer: Writer, matrix: Node, placement: Placement, like: Any) -> Node:
    """A view of a row-major matrix, with the shape of a tensor that has this placement."""
    order = placement.order(like)
    return writer.unpermute(writer.reshape(matrix, [like.size(d) for d in order]), order)
