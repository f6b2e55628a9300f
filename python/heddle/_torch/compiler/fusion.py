"""The pass over a forward or a backward graph. It gives products to heddle, each with the work that follows it."""

from __future__ import annotations

import bisect
import itertools
import operator

import torch
from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node

from heddle._torch.compiler import attention_launches, convolutions, entries, joins, nodes, rewrite, terms, vectors
from heddle._torch.compiler.cut import Cut, best_cut
from heddle._torch.compiler.launch import LAUNCH
from heddle._torch.compiler.nodes import aten, value
from heddle._torch.compiler.products import Product, can_launch, read_product, why_not_there
from heddle._torch.compiler.region import Region
from heddle._torch.compiler.writer import Writer

# Each is planned for, so with a product for each of a hundred experts the pass would otherwise take minutes.
_MOST_SIBLINGS = 6


def run(graph: Graph, on_cpu: bool) -> None:
    if can_launch():
        _Pass(graph, on_cpu).run()
    else:
        for node in graph.nodes:
            entries.record_other(node, on_cpu)


class _Pass:
    def __init__(self, graph: Graph, on_cpu: bool) -> None:
        stable_topological_sort(graph)  # A user's pass may leave the order to Inductor, which sorts after this one.
        self.graph, self.on_cpu, self.writer = graph, on_cpu, Writer(graph)
        self.ends = [*filter(nodes.mutates, graph.nodes), graph.output_node()]
        self.is_training = any(node.meta.get("partitioner_tag") for node in graph.nodes)
        self.reported: set[Node] = set()

    def run(self) -> None:
        self._prepare()
        for node in list(self.graph.nodes):
            if not node._erased and node.users and (product := self._read(node)):
                self._take(product)
        for node in self.graph.nodes:
            if node not in self.reported:
                entries.record_other(node, self.on_cpu)
        for node in self.graph.find_nodes(op="call_function", target=torch.ops.heddle.attention.default):
            attention_launches.call_directly(self.writer, node)
        for node in self.graph.find_nodes(op="call_function", target=torch.ops.heddle.attention_backward.default):
            attention_launches.write_side_by_side(self.writer, node)
        launches = self.graph.find_nodes(op="call_function", target=LAUNCH)
        vectors.gather_inputs(self.writer, [launch for launch in launches if launch < self.ends[0]])
        vectors.gather_results(self.writer, self.ends)
        for launch in launches:
            _keep_layouts(launch)

    def _prepare(self) -> None:
        writer = self.writer
        # To ask a tensor for its size would keep it stored, when the graph's inputs can tell.
        for node in self.graph.find_nodes(op="call_function", target=aten.sym_size.int):
            size = value(node)
            if node.args[0].op != "placeholder" and isinstance(size, torch.SymInt) and writer.can_compute([size]):
                writer.move_to(node)
                if isinstance(new := writer.size(size), Node):
                    node.replace_all_uses_with(new)
                    self.graph.erase_node(node)
        for node in self.graph.find_nodes(op="call_function", target=aten.convolution_backward.default):
            if why_not_there(value(node.args[0]), self.on_cpu) is None:
                convolutions.split_backward(writer, node)
        for node in list(self.graph.nodes):
            found = convolutions.read_convolution(node)
            is_known = found and writer.can_compute(
                size for x in (found.x, found.w, found.y) for size in value(x).shape
            )
            if found and is_known and convolutions.is_over_patches(found, self.on_cpu, self.is_training):
                convolutions.replace_by_product(writer, found)
                rewrite.erase_unused([node])

    def _read(self, node: Node) -> Product | None:
        if convolution := convolutions.read_convolution(node):
            product: Product | None = convolutions.as_product(convolution, self.on_cpu, self.is_training)
        else:
            product = read_product(node, self.on_cpu)
        if product and not self.writer.can_compute(size for x in (node, *product.operands) for size in value(x).shape):
            product.why_not = product.why_not or "its size depends on the data"
        return product

    def _take(self, product: Product) -> None:
        planned = self._plan([product]) if product.why_not is None else None
        if planned is None:
            return self._leave(product, product.why_not or "an epilogue cannot read what it adds")
        siblings = self._siblings(product)
        for sibling in siblings:
            pair = self._plan([product, sibling]) if nodes.same_shape(product.shape, sibling.shape) else None
            if pair and _joins_halves(*pair):
                return self._fuse(*pair)
        if planned[1].saving > 0:
            return self._fuse(*planned)
        joined = joins.side_by_side([product, *filter(self._gains_nothing_by_fusing, siblings)])
        if len(joined) > 1:
            entries.record_taken(joined, [])
            rewrite.join(self.writer, joined)
        elif product.why_not_alone is not None:
            self._leave(product, product.why_not_alone)
        else:
            self._fuse(*planned)

    def _plan(self, products: list[Product]) -> tuple[Region, Cut] | None:
        region = Region(products, self._end_after(products[0].node))
        cut = best_cut(region) if region.members else None
        return cut and (region, cut)

    def _siblings(self, product: Product) -> list[Product]:
        """The later products that could share its launch."""
        end = self._end_after(product.node)
        near = joins.nodes_near(joins.origin_of(product.operands[0]))
        others = (self._read(node) for node in sorted(set(near)) if product.node < node < end and node.users)
        return list(itertools.islice((x for x in others if x and joins.can_join(product, x)), _MOST_SIBLINGS))

    def _gains_nothing_by_fusing(self, product: Product) -> bool:
        planned = self._plan([product])
        return planned is not None and planned[1].saving == 0

    def _fuse(self, region: Region, cut: Cut) -> None:
        entries.record_taken(region.products, entries.fused_work(region, cut))
        rewrite.fuse(self.writer, region, cut)

    def _leave(self, product: Product, reason: str) -> None:
        entries.record_left(product, reason)
        # A gradient of PyTorch's convolution is one item of its operator's results.
        self.reported.add(product.node.args[0] if product.node.target is operator.getitem else product.node)

    def _end_after(self, node: Node) -> Node:
        return self.ends[bisect.bisect(self.ends, node)]


def _joins_halves(region: Region, cut: Cut) -> bool:
    stored = [region.members[node].term for node in cut.stored]
    return any(terms.uses(term, "gate") and terms.uses(term, "up") for term in stored)


def _keep_layouts(launch: Node) -> None:
    """Has Inductor store what the launch reads as the graph has it, for which the views on the way were chosen."""
    for base in map(nodes.base_of, launch.args[0]):
        tensor = value(base)
        if nodes.is_generated(base) and not nodes.is_dense(tensor, range(tensor.dim())):
            base.meta["inductor_realize_to_strides"] = True
