"""The terms of an epilogue, their simplification, and their text."""

from __future__ import annotations

import collections
import dataclasses
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """A function of other terms. `Terms` makes each only once, so terms that are equal are the same object."""

    # One of the expression's, or "acc", "number", or an input's extent: "matrix", "row", "column" or "scalar"
    function: str
    arguments: tuple[Term, ...] = ()
    leaf: Any = None  # A number's value, or whatever identifies an input


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x > -700 else 0


def _exp(x: float) -> float:
    return math.exp(x) if x < 700 else math.inf


def _normal_below(x: float) -> float:
    return math.erfc(-x / math.sqrt(2)) / 2


def _cubic(x: float) -> float:
    return math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)


def _dgelu_tanh(x: float) -> float:
    slope_of_cubic = math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x**2)
    return _sigmoid(_cubic(x)) * (1 + x * _sigmoid(-_cubic(x)) * slope_of_cubic)


# Inductor's graphs spell these out, and the expression has a cheaper form of each.
_ACTIVATIONS: dict[str, Callable[..., float]] = {
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * _normal_below(x),
    "dgelu": lambda x: _normal_below(x) + x * math.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "gelu_tanh": lambda x: x * _sigmoid(_cubic(x)),
    "dgelu_tanh": _dgelu_tanh,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
SMOOTH: dict[str, Callable[..., float]] = {
    **_ACTIVATIONS,
    **_ARITHMETIC,
    "neg": operator.neg,
    "exp": _exp,
    "erf": math.erf,
    "tanh": math.tanh,
}
_PROBES = 0.4, -0.6, 1.3, -1.7, 2.9, -3.1, 0.02, -0.05, 6.1, -7.3, 30, -30
# This far out, every spelling of an activation gives exactly 0, 1 or x, so the smallest epsilon or cap shows.
_FAR_PROBES = -1e12, 1e12

COMPARISONS = "<", "<=", ">", ">=", "==", "!="
# These are rough copies of the costs in src/ops/expression/functions.cpp. What is not listed takes one instruction.
_INSTRUCTIONS = {"/": 12, "sqrt": 12, "rsqrt": 6, "exp": 10, "log": 24, "pow": 70, "tanh": 18, "erf": 26, "sigmoid": 8}
_INSTRUCTIONS |= {"silu": 9, "gelu": 48, "dgelu": 60, "gelu_tanh": 11, "dgelu_tanh": 15, "gate": 0, "up": 0}
_FAST_INSTRUCTIONS = _INSTRUCTIONS | {"/": 5, "exp": 4, "gelu": 11, "dgelu": 13}


class Terms:
    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}
        self._folded: dict[Term, Term] = {}
        # The terms through which every path from a term to the accumulator or an input goes, if all between is smooth.
        self._variables: dict[Term, list[Term]] = {}
        self.acc = self._make("acc")

    def number(self, number: float) -> Term:
        return self._make("number", leaf=float(number))

    def input(self, extent: str, source: Hashable) -> Term:
        return self._make(extent, leaf=source)

    def apply(self, function: str, *given: Term | float) -> Term:
        arguments = tuple(x if isinstance(x, Term) else self.number(x) for x in given)
        if function == "*" and self.number(1) in arguments:
            return arguments[arguments[0] is self.number(1)]
        term = self._make(function, arguments)
        return self._as_activation(term) or term

    def folded(self, term: Term) -> Term:
        """Turns a run of three or more steps with row vectors, such as batch normalisation, into x * scale + shift."""
        if term not in self._folded:
            x, steps = term, []
            while x.function in _ARITHMETIC and (side := _side_of_vector(x)) is not None:
                steps.append((x.function, x.arguments[side]))
                x = x.arguments[1 - side]
            if len(steps) >= 3 and sum(vector.function == "row" for _, vector in steps) >= 2:
                self._folded[term] = self._scaled_and_shifted(self.folded(x), reversed(steps))
            else:
                self._folded[term] = self._make(term.function, tuple(map(self.folded, term.arguments)), term.leaf)
        return self._folded[term]

    def _scaled_and_shifted(self, x: Term, steps: Iterable[tuple[str, Term]]) -> Term:
        scale, shift = self.number(1), None
        for function, vector in steps:
            if function in "*/":
                scale, shift = self.apply(function, scale, vector), shift and self.apply(function, shift, vector)
            elif shift is None:
                shift = vector if function == "+" else self.apply("neg", vector)
            else:
                shift = self.apply(function, shift, vector)
        scaled = self.apply("*", x, self._as_input(scale))
        return scaled if shift is None else self.apply("+", scaled, self._as_input(shift))

    def _as_input(self, term: Term) -> Term:
        """A row vector whose leaf is a term is computed before the product, once for each column."""
        return self.input("row", term) if term.arguments and inputs_of([term]) else term

    def _make(self, function: str, arguments: tuple[Term, ...] = (), leaf: Any = None) -> Term:
        key = function, arguments, repr(leaf) if function == "number" else leaf  # -0.0 would pass for 0.0.
        if key not in self._made:
            self._made[key] = term = Term(function, arguments, leaf)
            paths = [self._variables[x] for x in arguments if x.function != "number" and function in SMOOTH]
            self._variables[term] = (
                [term, *(x for x in paths[0] if all(x in path for path in paths))] if paths else [term]
            )
        return self._made[key]

    def _as_activation(self, term: Term) -> Term | None:
        """Recognises an activation by its values, since there are many ways to spell each.

        Smooth functions that agree at every probe agree between them too, which would not hold of a clamp.
        """
        if term.function in _ACTIVATIONS:
            return None
        for variable in self._variables[term][1:]:
            for name, function in _ACTIVATIONS.items():
                near = (math.isclose(_at(term, variable, x), function(x), rel_tol=1e-6, abs_tol=1e-9) for x in _PROBES)
                if all(near) and all(_at(term, variable, x) == function(x) for x in _FAR_PROBES):
                    return self._make(name, (variable,))
        return None


def _side_of_vector(term: Term) -> int | None:
    """Which argument of a step of arithmetic is the same in every row, if the step is linear in the other."""
    is_vector = [x.function in ("row", "number") for x in term.arguments]
    if is_vector == [False, True]:
        return None if term.function == "/" and term.arguments[1].leaf == 0 else 1
    return 0 if is_vector == [True, False] and term.function in "+*" else None


def _at(term: Term, variable: Term, x: float) -> float:
    """The term's value where the variable is x, or NaN if it has none."""
    known = {variable: x}

    def evaluate(each: Term) -> float:
        if each not in known:
            known[each] = SMOOTH[each.function](*map(evaluate, each.arguments)) if each.arguments else each.leaf
        return known[each]

    try:
        return evaluate(term)
    except ArithmeticError:
        return math.nan


def in_order(terms: Iterable[Term]) -> list[Term]:
    """These terms and all their parts, each after its arguments."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for argument in term.arguments:
                visit(argument)
            found[term] = None

    for term in terms:
        visit(term)
    return list(found)


def inputs_of(terms: Iterable[Term]) -> list[Term]:
    return [term for term in in_order(terms) if not term.arguments and term.function not in ("acc", "number")]


def uses(term: Term, function: str) -> bool:
    return any(part.function == function for part in in_order([term]))


def instructions(terms: Iterable[Term], has_narrow_results: bool) -> int:
    """Roughly what each element takes. The fast forms of functions need results of 16 bits, and no comparison."""
    functions = [term.function for term in in_order(terms) if term.arguments]
    is_fast = has_narrow_results and not any(function in COMPARISONS for function in functions)
    return sum((_FAST_INSTRUCTIONS if is_fast else _INSTRUCTIONS).get(function, 1) for function in functions)


def keeps_zero(term: Term) -> bool:
    """Whether the term is sure to be 0 where the accumulator is, for any finite inputs."""
    zeros: set[Term] = set()
    for part in in_order([term]):
        given = [argument in zeros for argument in part.arguments]
        if part.function in ("*", "+", "-", "min", "max", "where"):
            is_zero = any(given) if part.function == "*" else all(given[-2:])
        elif part.function in ("/", "neg", "abs", "relu", "silu", "gelu", "gelu_tanh", "tanh", "erf", "gate", "up"):
            is_zero = given[0] and not any(given[1:])
        else:
            is_zero = part.function == "acc" or (part.function == "number" and part.leaf == 0)
        if is_zero:
            zeros.add(part)
    return term in zeros


def text_of(result: Term, outputs: Mapping[str, Term], names: Mapping[Term, str]) -> str:
    """The expression, given the names of its inputs. A term that is used twice gets a name too."""
    roots = [*outputs.values(), result]
    parts = in_order(roots)
    counts = collections.Counter([*roots, *(argument for part in parts for argument in part.arguments)])
    texts = dict(names)
    lines: list[str] = []
    for part in parts:
        if part.arguments and counts[part] > 1:
            lines.append(f"t{len(lines)} = {_spelled(part, texts)}")
            texts[part] = f"t{len(lines) - 1}"
        elif part not in texts:
            texts[part] = _spelled(part, texts)
    return "; ".join([*lines, *(f"{name} = {texts[term]}" for name, term in outputs.items()), texts[result]])


def _spelled(term: Term, texts: Mapping[Term, str]) -> str:
    given = [texts[argument] for argument in term.arguments]
    if term.function == "number":
        return repr(term.leaf) if math.copysign(1, term.leaf) > 0 else f"({term.leaf!r})"
    if term.function in _ARITHMETIC or term.function in COMPARISONS:
        return f"({given[0]} {term.function} {given[1]})"
    if term.function == "neg":
        return f"(-{given[0]})"
    return f"{term.function}({', '.join(given)})" if given else term.function
