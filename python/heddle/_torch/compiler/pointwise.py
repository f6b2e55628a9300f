"""What each of PyTorch's pointwise operators is as a term. Truth values are 1 and 0."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

from heddle._torch.compiler.nodes import aten, packet, prims, value
from heddle._torch.compiler.terms import Term, Terms, keeps_zero, uses

FLOATS = torch.bfloat16, torch.float16, torch.float32

_FUNCTIONS = {
    getattr(aten, name): name
    for name in ("neg", "abs", "exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "relu")
}
_FUNCTIONS |= {aten.mul: "*", aten.div: "/", aten.where: "where"}
_FUNCTIONS |= {aten.maximum: "max", aten.clamp_min: "max", aten.minimum: "min", aten.clamp_max: "min"}
_COMPARISONS = {aten.lt: "<", aten.le: "<=", aten.gt: ">", aten.ge: ">=", aten.eq: "==", aten.ne: "!="}

Formula = Callable[..., "Term | None"]


def _power(terms: Terms, x: Term, exponent: Term) -> Term | None:
    if exponent.function != "number" or exponent.leaf not in (1, 2, 3):
        return None
    return x if exponent.leaf == 1 else terms.apply("*", x, x if exponent.leaf == 2 else terms.apply("*", x, x))


# Each takes the terms, then the operator's arguments, and `alpha` if the node has it.
_OF_FLOATS: dict[Any, Formula] = {
    aten.add: lambda terms, x, y, alpha=1: terms.apply("+", x, terms.apply("*", y, alpha)),
    aten.sub: lambda terms, x, y, alpha=1: terms.apply("-", x, terms.apply("*", y, alpha)),
    aten.reciprocal: lambda terms, x: terms.apply("/", 1, x),
    aten.pow: _power,
}
_OF_TRUTHS: dict[Any, Formula] = {
    **dict.fromkeys((aten.logical_not, aten.bitwise_not), lambda terms, x: terms.apply("-", 1, x)),
    **dict.fromkeys((aten.logical_and, aten.bitwise_and), lambda terms, x, y: terms.apply("*", x, y)),
    **dict.fromkeys((aten.logical_or, aten.bitwise_or), lambda terms, x, y: terms.apply("max", x, y)),
}


def is_cast(node: Node) -> bool:
    return packet(node) is prims.convert_element_type


def is_pointwise(node: Node) -> bool:
    """Whether `translate` knows the node's operator and types."""
    operator, dtype = packet(node), getattr(value(node), "dtype", None)
    if node.kwargs.keys() - {"alpha"} or not all(is_number(x) for x in node.kwargs.values()):
        return False
    if operator in _OF_TRUTHS:
        return all(isinstance(x, Node) and getattr(value(x), "dtype", None) is torch.bool for x in node.args)
    if operator in _COMPARISONS:
        return True
    return dtype in FLOATS and (operator in _FUNCTIONS or operator in _OF_FLOATS or is_cast(node))


def operands_of(node: Node) -> tuple[Any, ...]:
    return tuple(node.args[:1] if is_cast(node) else node.args)


def translate(terms: Terms, node: Node, operands: list[Term]) -> Term | None:
    operator = packet(node)
    if is_cast(node):
        return operands[0]  # Inductor too keeps float32 between the operators that it fuses.
    if operator in _COMPARISONS:
        return _comparison(terms, node, *operands)
    if operator in _FUNCTIONS:
        return terms.apply(_FUNCTIONS[operator], *operands)
    return (_OF_FLOATS.get(operator) or _OF_TRUTHS[operator])(terms, *operands, **node.kwargs)


def _comparison(terms: Terms, node: Node, x: Term, y: Term) -> Term | None:
    function, dtype = _COMPARISONS[packet(node)], value(node.args[0]).dtype
    if not isinstance(node.args[1], Node) and dtype in FLOATS:
        y = terms.number(_rounded(y.leaf, dtype))  # PyTorch compares in the tensor's type.
    # The accumulator is not rounded, so only its sign is sure to compare as the stored product would. A test of
    # acc - x for zero would miss an x that equals the stored product.
    is_of_sign = keeps_zero(x) and keeps_zero(y) if function in ("==", "!=") else True
    is_safe = (terms.number(0) in (x, y) and is_of_sign) or not (uses(x, "acc") or uses(y, "acc"))
    return terms.apply(function, x, y) if is_safe else None


def is_number(x: Any) -> bool:
    """Whether an expression can spell it."""
    return isinstance(x, (int, float)) and (math.isinf(x) or abs(x) <= torch.finfo(torch.float32).max)


def constant_of(node: Node) -> float | None:
    """The number that fills the tensor, as its type holds it."""
    if node.target not in (aten.full.default, aten.scalar_tensor.default) or not is_number(node.args[-1]):
        return None
    return _rounded(node.args[-1], value(node).dtype)


def _rounded(number: float, dtype: torch.dtype) -> float:
    with unset_fake_temporarily():
        return float(torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype))
