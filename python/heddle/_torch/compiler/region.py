"""Follows the pointwise work that comes after a product, and translates each node of it to a term."""

from __future__ import annotations

import heapq
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._inductor import config
from torch.fx import Node

from heddle._torch.compiler import nodes, placement, pointwise
from heddle._torch.compiler.nodes import Size, aten, packet, same, value
from heddle._torch.compiler.placement import Placement
from heddle._torch.compiler.products import Product
from heddle._torch.compiler.terms import Term, Terms, inputs_of

# These bound the time that the pass takes, and are well above what any epilogue has room for.
_MOST_MEMBERS = 64
_MOST_STEPS_BACK = 24


class Source(NamedTuple):
    """What an input of the epilogue is made of."""

    node: Node
    # The shape that the node broadcasts to, which `placement` is of. It is text, as symbolic sizes have no hash.
    shape: str
    placement: Placement


class Member(NamedTuple):
    """A node whose value the epilogue could compute."""

    term: Term
    placement: Placement
    is_half: bool = False  # Whether it is as wide as one half of a gated product
    parents: tuple[Node, ...] = ()  # The members that it reads
    others: tuple[Term, ...] = ()  # The terms of its other operands
    is_view: bool = False
    # If it reduces the rows, the terms whose sums give it. `term` is then its operand.
    sums: tuple[Term, ...] = ()


class Region:
    """All that could be fused with one product, or with two that become the halves of a gated one."""

    def __init__(self, products: Sequence[Product], end: Node) -> None:
        """`end` is the first node after the products that mutates anything. No work may move across it."""
        self.products, self.terms = products, Terms()
        self.anchor = products[0].node  # The launch will go here.
        self.members: dict[Node, Member] = {}  # In the order of the graph, but for the products, which are first
        self.operands: dict[Node, Term] = {}  # Other nodes that the members' terms read or repeat
        self.shapes: dict[Source, Sequence[Size]] = {}  # What each input's node broadcasts to
        self._end = end
        halves = ("gate", "up") if len(products) > 1 else (None,)
        roots = [self._root(product, half) for product, half in zip(products, halves, strict=True)]
        if all(roots):
            self.members = {product.node: root for product, root in zip(products, roots, strict=True) if root}
            self._grow()

    def _root(self, product: Product, half: str | None) -> Member | None:
        """None if the product's addend cannot be an input."""
        terms, shape = self.terms, value(product.node).shape
        term = terms.apply("*", terms.acc if half is None else terms.apply(half, terms.acc), product.alpha)
        if product.addend is None:
            return Member(term, product.placement, half is not None)
        if product.channels_second:  # A convolution's bias does not broadcast as other operands do.
            addend = self._read(product.addend, [shape[1]], placement.columns_last([shape[1]]))
        else:
            addend = self._operand(product.addend, shape, product.placement)
        if addend is None:
            return None
        term = terms.apply("+", term, terms.apply("*", addend, product.beta))
        return Member(term, product.placement, half is not None, others=(addend,))

    def _grow(self) -> None:
        # The first has no epilogue, and the second asks for every rounding that eager PyTorch makes.
        if self.products[0].operation == "conv_weight_gradient" or config.emulate_precision_casts:
            return
        waiting = sorted({user for root in self.members for user in root.users})
        seen = {*self.members, *waiting}
        while waiting and len(self.members) < _MOST_MEMBERS:
            node = heapq.heappop(waiting)
            member = self._member(node) if node < self._end and node not in self.members else None
            if member is not None:
                self.members[node] = member
                for user in () if member.sums else node.users.keys() - seen:
                    seen.add(user)
                    heapq.heappush(waiting, user)

    def _member(self, node: Node) -> Member | None:
        if pointwise.is_pointwise(node):
            return self._pointwise(node)
        parent = self.members.get(node.args[0]) if node.args and isinstance(node.args[0], Node) else None
        if parent is None or parent.sums:
            return None
        alike = parent._replace(parents=(node.args[0],), others=(), is_view=True)
        if placement.rearranges(node):
            moved = placement.after(node, parent.placement)
            return moved and alike._replace(placement=moved)
        if node.target is operator.getitem:  # Its parent is a split into halves.
            return self._half(alike, node.args[1] % 2)
        if packet(node) in (aten.split, aten.split_with_sizes, aten.slice):
            return self._halving(node, alike)
        return self._reduction(node, alike._replace(is_view=False))

    def _pointwise(self, node: Node) -> Member | None:
        operands, shape = pointwise.operands_of(node), value(node).shape
        parents = tuple(x for x in operands if isinstance(x, Node) and x in self.members)
        if not parents:
            return None
        first = self.members[parents[0]]
        for parent in parents:
            member = self.members[parent]
            if member.sums or not nodes.same_shape(value(parent).shape, shape) or member[1:3] != first[1:3]:
                return None
        found = [self.members[x].term if x in parents else self._operand(x, shape, first.placement) for x in operands]
        term = pointwise.translate(self.terms, node, [x for x in found if x]) if all(found) else None
        others = tuple(term for x, term in zip(operands, found, strict=True) if term and x not in parents)
        return None if term is None else Member(term, first.placement, first.is_half, parents, others)

    def _halving(self, node: Node, alike: Member) -> Member | None:
        """A split or a slice that takes halves of the columns."""
        given, whole = nodes.arguments(node), value(node.args[0])
        dimension = given["dim"] % whole.dim()
        extent = whole.size(dimension)
        if alike.is_half or alike.placement.cols[:1] != (dimension,) or not isinstance(extent, int) or extent < 4:
            return None
        if not self.products[0].takes_gate:
            return None
        if packet(node) is not aten.slice:
            return alike if [2 * part.size(dimension) for part in value(node)] == [extent] * 2 else None
        bounds = [given[name] for name in ("start", "end", "step")]
        if any(isinstance(bound, Node) for bound in bounds) or extent % 2 != 0:
            return None
        halves = [range(extent // 2), range(extent // 2, extent)]
        taken = range(extent)[slice(*bounds)]
        return self._half(alike, halves.index(taken)) if taken in halves else None

    def _half(self, whole: Member, index: int) -> Member:
        return whole._replace(term=self.terms.apply(("gate", "up")[index], whole.term), is_half=True)

    def _reduction(self, node: Node, alike: Member) -> Member | None:
        """A sum over all the rows, or the statistics that batch normalisation takes over them."""
        if node.target not in (aten.sum.dim_IntList, aten.var_mean.correction) or alike.is_half:
            return None
        product, operand = self.products[0], value(node.args[0])
        reduced = {d % operand.dim() for d in nodes.arguments(node)["dim"] or () if not same(operand.size(d), 1)}
        rows, cols = alike.placement
        if not product.takes_sums or not rows or reduced != set(rows) or list(cols) != sorted(cols):
            return None
        if node.target is aten.sum.dim_IntList:
            return alike._replace(sums=(alike.term,)) if value(node).dtype in pointwise.FLOATS else None
        # A variance from the sum of squares loses as many digits as the mean is larger than the deviation, twice over.
        # Of values that the program rounds to 16 bits, float32 has those digits to spare.
        if not _has_16_bits(node.args[0]) or nodes.arguments(node)["correction"] not in (None, 0, 1):
            return None
        if any(user.target is not operator.getitem for user in node.users):
            return None
        return alike._replace(sums=(alike.term, self.terms.apply("*", alike.term, alike.term)))

    def _operand(self, operand: Any, shape: Sequence[Size], place: Placement) -> Term | None:
        """The term of an operand that is no member, for an operator whose result has this shape and placement."""
        if not isinstance(operand, Node):
            return self.terms.number(operand) if pointwise.is_number(operand) else None
        if nodes.earlier_nodes_needed(operand, self.anchor) is None:
            return None
        return self._read(operand, shape, place)

    def _read(self, node: Node, shape: Sequence[Size], place: Placement, steps: int = 0) -> Term | None:
        while packet(node) is aten.expand:
            node = node.args[0]
        tensor = value(node)
        if not isinstance(tensor, torch.Tensor) or tensor.device != value(self.anchor).device:
            return None
        if (constant := pointwise.constant_of(node)) is not None:
            return self.terms.number(constant)
        if tensor.dtype not in (*pointwise.FLOATS, torch.bool):
            return None
        # The node's own rows and columns. An axis along which it changes counts in full.
        lacking = len(shape) - tensor.dim()
        own = Placement(
            *(
                tuple(d - lacking for d in axis if d >= lacking and not same(tensor.size(d - lacking), 1))
                for axis in place
            )
        )
        spanned = Placement(*(axis if has else () for axis, has in zip(place, own, strict=True)))
        extent = [["scalar", "row"], ["column", "matrix"]][bool(own.rows)][bool(own.cols)]
        if sum(map(len, own)) < sum(map(len, spanned)):
            # It repeats along a part of an axis, so it must be written out. That is cheap only for a vector.
            repeated = [size if d in (*spanned.rows, *spanned.cols) else 1 for d, size in enumerate(shape)]
            return None if extent == "matrix" else self._input(extent, node, repeated, spanned)

        term = self._repeated(node, own, extent, steps) if steps < _MOST_STEPS_BACK else None
        if term is None and (extent != "matrix" or own.is_row_major(tensor)):
            term = self._input(extent, node, tensor.shape, own)
        if term is not None:
            self.operands[node] = term
        return term

    def _input(self, extent: str, node: Node, shape: Sequence[Size], place: Placement) -> Term:
        source = Source(node, str(list(shape)), place)
        self.shapes[source] = shape
        return self.terms.input(extent, source)

    def _repeated(self, node: Node, own: Placement, extent: str, steps: int) -> Term | None:
        """The node's value from what it is made of, if that is better than to have it stored."""
        if placement.rearranges(node):
            moved = placement.before(node, own)
            return moved and self._read(node.args[0], value(node.args[0]).shape, moved, steps + 1)
        if not pointwise.is_pointwise(node) or nodes.is_in_memory(node):
            return None
        if extent != "matrix" and not (pointwise.is_cast(node) and value(node.args[0]).dtype in pointwise.FLOATS):
            return None  # Work on a vector is better done once than for each element.
        operands = []
        for x in pointwise.operands_of(node):
            term = (
                self._read(x, value(node).shape, own, steps + 1) if isinstance(x, Node) else self._operand(x, (), own)
            )
            if term is None:
                return None
            operands.append(term)
            matrices = matrices_of(operands)
            if len(matrices) > 1 or not all(nodes.is_in_memory(matrix.leaf.node) for matrix in matrices):
                return None
        return pointwise.translate(self.terms, node, operands)


def _has_16_bits(node: Node) -> bool:
    """Whether it has such a type, or is only a wider copy of what has."""
    if value(node).dtype.itemsize == 2:
        return True
    return (placement.rearranges(node) or pointwise.is_cast(node)) and _has_16_bits(node.args[0])


def matrices_of(terms: Sequence[Term]) -> list[Term]:
    return [term for term in inputs_of(terms) if term.function == "matrix"]
