"""Chooses how much of a region the epilogue takes, by the bytes that the GPU would move for each element.

More is not always better. Each value that the rest of the graph still needs is one more matrix to store, and Inductor
might have done the work at no cost in a kernel that it has to run anyway.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch.fx import Node

from heddle._torch.compiler import nodes, pointwise, terms
from heddle._torch.compiler.nodes import aten, packet, prims, value
from heddle._torch.compiler.region import Region, matrices_of
from heddle._torch.compiler.terms import Term

# These keep within an expression's limits, even if it is gated or every term is nested in the next.
_MOST_VIEWS = 10
_MOST_TERMS = 60

# These costs are in bytes of memory traffic for each element of the product.
_INSTRUCTION = 0.1  # For each beyond the few that a store hides
_HIDDEN_INSTRUCTIONS = 8
_SUM = 0.3
# TMA moves so many inputs and so many further outputs, if they and the result have 16 bits. Threads are slower.
_MOST_BY_TMA, _BY_THREADS = 3, 2.0
# What a byte of an input costs on top if Inductor would not have stored it, and if that even takes a kernel of its own.
_STORING, _COMPUTING = 0.5, 2.0

_REDUCTIONS = aten.sum, aten.mean, aten.var_mean, aten.amax, aten.amin, prims.prepare_softmax_online


class Cut(NamedTuple):
    fused: list[Node]  # The members that the launch computes, with the products and without views
    stored: list[Node]  # Those of them that it stores as matrices. The result is first.
    reductions: list[Node]
    saving: float = 0  # Over the first cut that is possible, which as a rule has only the products


def best_cut(region: Region) -> Cut | None:
    """The best of the cuts that take the region's nodes up to some point. None if no epilogue can hold any of them.

    Of two that cost the same the longer wins, since Inductor may repeat the work for each time that it reads a value.
    """
    model = _Model(region)
    work = [node for node, member in region.members.items() if not member.is_view]
    cuts = (model.cut(work[:count]) for count in range(len(region.products), len(work) + 1))
    costs = [(model.cost(cut), cut) for cut in cuts if model.is_possible(cut)]
    if not costs:
        return None
    least = min(cost for cost, _ in costs)
    best = [cut for cost, cut in costs if cost == least][-1]
    return best._replace(saving=costs[0][0] - least)


class _Model:
    def __init__(self, region: Region) -> None:
        self.region, self.members = region, region.members
        # The nodes beyond the region that read each member which is no view.
        self.beyond: dict[Node, list[Node]] = {node: [] for node in self.members}
        for node in self.members:
            for user in node.users.keys() - self.members.keys():
                self.beyond[self._base(node)] += nodes.consumers(user) if nodes.is_view(user) else [user]
        # Inductor reduces over rows in a kernel of its own, unless it reduces the same values over columns too.
        readers = [user for node, users in self.beyond.items() if not self.members[node].sums for user in users]
        self.sums_apart = not any(packet(user) in _REDUCTIONS for user in readers)
        self.read_anyway = {
            matrix
            for node, term in region.operands.items()
            if any(map(self._reads_later, nodes.consumers(node)))
            for matrix in matrices_of([term])
        }

    def cut(self, fused: list[Node]) -> Cut:
        needed: dict[Node, None] = {}
        for node, member in self.members.items():
            if node not in fused and not member.is_view:
                needed |= dict.fromkeys(
                    x for parent in member.parents if self._base(parent) in fused for x in self._stores(parent)
                )
            elif self.beyond[node] and not member.sums:
                needed |= dict.fromkeys(self._stores(node))
        stored = sorted(needed, key=lambda node: (self.members[node].is_half, node), reverse=True)
        return Cut(fused, stored, [node for node in fused if self.members[node].sums])

    def is_possible(self, cut: Cut) -> bool:
        written = self._written(cut)
        if not cut.stored or len(terms.in_order(written)) > _MOST_TERMS:
            return False
        if len(terms.inputs_of(written)) + len(written) - 1 > _MOST_VIEWS:
            return False
        is_gated = any(terms.uses(term, half) for term in written for half in ("gate", "up"))
        if is_gated and (cut.reductions or not self.members[cut.stored[0]].is_half):
            return False
        product = self.region.products[0]
        has_rows = any(term.function in ("matrix", "column") for term in terms.inputs_of(written))
        if product.takes_only_rows and (has_rows or is_gated or len(written) > 1):
            return False
        # A grouped product stores zeros in the rows that no group has, whatever its epilogue.
        return product.operation != "grouped_matmul" or (len(written) == 1 and terms.keeps_zero(written[0]))

    def cost(self, cut: Cut) -> float:
        return self._in_epilogue(cut) + self._in_inductors_kernels(cut)

    def _in_epilogue(self, cut: Cut) -> float:
        written = self._written(cut)
        result, *further = cut.stored
        inputs = [matrix.leaf.node for matrix in matrices_of(written)]
        instructions = terms.instructions(written, all(value(node).dtype.itemsize <= 2 for node in cut.stored))
        cost = _INSTRUCTION * max(instructions - _HIDDEN_INSTRUCTIONS, 0) * self._width(result)
        cost += _SUM * (len(written) - len(cut.stored)) + self._bytes(result)
        for matrices in inputs, further:
            for index, node in enumerate(matrices):
                is_by_tma = index < _MOST_BY_TMA and value(node).dtype.itemsize == value(result).dtype.itemsize == 2
                cost += (1 if is_by_tma else _BY_THREADS) * self._bytes(node)
        for node in inputs:
            is_shared = any(user not in self.members for user in nodes.consumers(nodes.base_of(node)))
            cost += (0 if nodes.is_in_memory(node) else _STORING if is_shared else _COMPUTING) * self._bytes(node)
        return cost

    def _in_inductors_kernels(self, cut: Cut) -> float:
        """Inductor is taken to fuse all the rest into one kernel, and sums over the rows perhaps into another."""
        sources: dict[Node, set[Node]] = {}
        reads, written = {matrix.leaf.node for matrix in self.read_anyway}, 0.0
        reads_of_sums: set[Node] = set()
        for node, member in self.members.items():
            readers = self.beyond[node]
            if node in cut.fused:
                sources[node] = set() if member.sums else set(self._stores(node))
                reads |= sources[node] if any(map(nodes.is_generated, readers)) else set()
                continue
            sources[node] = {matrix.leaf.node for matrix in matrices_of(member.others)}
            sources[node].update(*(sources[parent] for parent in member.parents))
            if member.sums:
                (reads_of_sums if self.sums_apart else reads).update(sources[node])
            elif readers:
                reads |= sources[node]
                # A value of several sources that is used again, as a residual is, is either stored or made twice.
                is_reused = len(sources[node]) > 1 and len(set(nodes.consumers(node))) > 1 and not self._widens(node)
                written += self._bytes(node) if is_reused or not all(map(nodes.is_generated, readers)) else 0
        return written + math.fsum(map(self._bytes, [*reads, *reads_of_sums]))

    def _written(self, cut: Cut) -> list[Term]:
        summed = [term for node in cut.reductions for term in self.members[node].sums]
        return [self.region.terms.folded(term) for term in (*(self.members[x].term for x in cut.stored), *summed)]

    def _stores(self, node: Node) -> Iterable[Node]:
        """What the launch stores to give this member. Some members are better made again from their parents."""
        member = self.members[node]
        is_cheap_again = self._widens(node) and all(map(nodes.is_generated, nodes.consumers(node)))
        if member.is_view or is_cheap_again or value(node).dtype is torch.bool:
            return [stored for parent in member.parents for stored in self._stores(parent)]
        return [node]

    def _base(self, node: Node) -> Node:
        return self._base(self.members[node].parents[0]) if self.members[node].is_view else node

    def _reads_later(self, user: Node) -> bool:
        is_elsewhere = user not in self.members and user not in self.region.operands
        return is_elsewhere and user > self.region.anchor and nodes.is_generated(user)

    @staticmethod
    def _widens(node: Node) -> bool:
        return pointwise.is_cast(node) and value(node).dtype.itemsize > value(node.args[0]).dtype.itemsize

    def _width(self, node: Node) -> float:
        return nodes.hint(value(node).numel()) / nodes.hint(value(self.region.anchor).numel())

    def _bytes(self, node: Node) -> float:
        return float(self._width(node) * value(node).dtype.itemsize)
