"""Puts one launch in the place of some products and of the work that is fused with them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node

from heddle._arrays import dtype_name
from heddle._torch.compiler import nodes, placement, terms
from heddle._torch.compiler.cut import Cut
from heddle._torch.compiler.launch import LAUNCH, Plan
from heddle._torch.compiler.nodes import Size, aten, value
from heddle._torch.compiler.products import Product
from heddle._torch.compiler.region import Region
from heddle._torch.compiler.terms import Term
from heddle._torch.compiler.writer import Writer

_ATEN = {
    "+": aten.add.Tensor,
    "-": aten.sub.Tensor,
    "*": aten.mul.Tensor,
    "/": aten.div.Tensor,
    "neg": aten.neg.default,
}


def fuse(writer: Writer, region: Region, cut: Cut) -> None:
    product, members = region.products[0], region.members
    shape = [*product.shape[:-1], product.shape[-1] * len(region.products)]
    stored = [region.terms.folded(members[node].term) for node in cut.stored]
    summed = [region.terms.folded(term) for node in cut.reductions for term in members[node].sums]
    names = {term: f"x{i}" for i, term in enumerate(terms.inputs_of(stored + summed))}
    further = [*stored[1:], *(region.terms.apply("sum", term) for term in summed)]
    text = terms.text_of(stored[0], {f"y{i}": term for i, term in enumerate(further, 1)}, names)

    results = [(value(node).dtype, "half" if members[node].is_half else "whole") for node in cut.stored]
    for node in cut.reductions:
        results += [(value(node).dtype, "sum")] if len(members[node].sums) == 1 else [(torch.float32, "sum")] * 2
    writer.move_to(region.anchor)
    inputs = [_input(writer, region, term) for term in names]
    launched = iter(_launch(writer, region.products, inputs, shape, "" if text == "acc" else text, results))
    for node in cut.stored:
        writer.replace(node, placement.from_matrix(writer, next(launched), members[node].placement, value(node)))
    for node in cut.reductions:
        if len(members[node].sums) == 1:
            writer.replace(node, writer.reshape(next(launched), value(node).shape))
        else:
            _replace_statistics(writer, node, next(launched), next(launched), math.prod(shape[:-1]))
    erase_unused([*members, *region.operands])


def join(writer: Writer, products: Sequence[Product]) -> None:
    """Products of one input by several weights become the columns of one. Each addend is a bias."""
    first = products[0]
    widths = [product.shape[-1] for product in products]
    writer.move_to(first.node)
    biases = []
    if any(product.addend is not None for product in products):
        for product, width in zip(products, widths, strict=True):
            if product.addend is None:
                biases.append(
                    writer.call(aten.full.default, [width], 0, dtype=torch.float32, device=value(first.node).device)
                )
            else:
                biases.append(
                    writer.cast(writer.reshape(nodes.bring_forward(product.addend, first.node), [width]), torch.float32)
                )
        biases = [writer.call(aten.cat.default, biases)]
    shape, epilogue = [first.shape[0], sum(widths)], "acc + x0" if biases else ""
    [joined] = _launch(writer, products, biases, shape, epilogue, [(value(first.node).dtype, "whole")])
    for index, product in enumerate(products):
        columns = writer.call(aten.slice.Tensor, joined, 1, sum(widths[:index]), sum(widths[: index + 1]))
        writer.replace_as_it_is(product.node, writer.reshape(columns, value(product.node).shape))
    erase_unused(product.node for product in products)


def erase_unused(candidates: Iterable[Node]) -> None:
    """Dead nodes would count as readers when the next product's cut is chosen."""
    waiting = list(candidates)
    while waiting:
        node = waiting.pop()
        if not node._erased and not node.users and not node.is_impure(impure_random=False):
            waiting += node.all_input_nodes
            node.graph.erase_node(node)


def _launch(
    writer: Writer,
    products: Sequence[Product],
    inputs: list[Node],
    shape: Sequence[Size],
    epilogue: str,
    results: list[tuple[torch.dtype, str]],
) -> list[Node]:
    first = products[0]
    operands = [
        *_operands(writer, first),
        *(nodes.bring_forward(other.operands[1], first.node) for other in products[1:]),
    ]
    options = first.options | ({"epilogue": epilogue} if epilogue else {})
    operation = "joined_matmul" if len(products) > 1 else first.operation
    plan = Plan(operation, len(operands), options, [(dtype_name(dtype), extent) for dtype, extent in results])
    launch = writer.call(LAUNCH, [*operands, *inputs], list(shape), plan.text())
    return [writer.call(operator.getitem, launch, index) for index in range(len(results))]


def _operands(writer: Writer, product: Product) -> list[Node]:
    if product.is_matrix:
        a, b = product.operands
        source, place = placement.before_copies(a, placement.columns_last(value(a).shape))
        shape = [product.shape[0], product.depth]
        return [writer.reshape(a, shape) if source is a else placement.as_matrix(writer, source, place, shape), b]
    if not product.channels_second:
        return product.operands
    shapes = [value(operand).shape for operand in product.operands]
    return [
        placement.as_matrix(writer, operand, placement.channels_second(shape), [shape[0], *shape[2:], shape[1]])
        for operand, shape in zip(product.operands, shapes, strict=True)
    ]


def _input(writer: Writer, region: Region, term: Term) -> Node:
    if isinstance(term.leaf, Term):
        return _computed(writer, region, term.leaf)
    source, shape = term.leaf, region.shapes[term.leaf]
    node = nodes.bring_forward(source.node, region.anchor)
    if not nodes.same_shape(value(node).shape, shape):
        node = writer.call(aten.expand.default, node, list(shape))
    rows = region.products[0].shape[:-1] if source.placement.rows else []
    cols = math.prod(shape[d] for d in source.placement.cols)
    return writer.reshape(writer.permute(node, source.placement.order(value(node))), [*rows, cols])


def _computed(writer: Writer, region: Region, vector: Term) -> Node:
    """Has Inductor compute a term of row vectors, in float32."""
    known: dict[Term, Any] = {}
    for part in terms.in_order([vector]):
        given = [known[argument] for argument in part.arguments]
        if not given:
            is_number = part.function == "number"
            known[part] = part.leaf if is_number else writer.cast(_input(writer, region, part), torch.float32)
        elif any(isinstance(x, Node) for x in given):
            known[part] = writer.call(_ATEN[part.function], *given)
        else:
            known[part] = terms.SMOOTH[part.function](*given)
    return known[vector]


def _replace_statistics(writer: Writer, node: Node, sums: Node, squares: Node, count: Size) -> None:
    """Gives the users of a var_mean what they would have had, from the sums of the values and of their squares."""
    correction = nodes.arguments(node)["correction"]
    mean = writer.call(aten.div.Tensor, sums, count)
    spread = writer.call(aten.sub.Tensor, squares, writer.call(aten.mul.Tensor, sums, mean))
    spread = writer.call(aten.clamp_min.default, spread, 0)
    variance = writer.call(aten.div.Tensor, spread, count - (1 if correction is None else int(correction)))
    for user in list(node.users):
        new = writer.cast((variance, mean)[user.args[1]], value(user).dtype)
        writer.replace(user, writer.reshape(new, value(user).shape))
        writer.graph.erase_node(user)
