"""Writes the epilogue of a backward pass, from the derivative of the forward pass's expression.

In that epilogue `acc` is the gradient of the forward pass's result. So it can end the product that gives this gradient,
or run by itself in a product whose K is 0.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from heddle import _core

_HALVES = "_gate", "_up"


@dataclasses.dataclass(frozen=True)
class Derivative:
    """src/ops/expression/derivative.hpp describes the fields, and the names that the steps read."""

    steps: dict[str, str]
    value: str
    of_acc: list[str]
    of_inputs: list[list[str]]
    outputs: list[tuple[int, list[str]]]

    def reads(self, names: Iterable[str]) -> set[str]:
        """All that it takes to work out these values, with no distinction between halves."""
        return {name.partition("_")[0] for name in _in_order(self.steps, names)}


@functools.lru_cache(maxsize=1024)
def _differentiate(expression: str, inputs: tuple[tuple[str, bool], ...], outputs: tuple[str, ...]) -> Derivative:
    return Derivative(*_core.differentiate(expression, inputs, outputs))


def _is_full(value: Tensor | float, cols: int) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0 and bool(value.shape[-1] == cols)


def derivative_of(
    expression: str, cols: int, inputs: Mapping[str, Tensor | float], outputs: Iterable[str]
) -> Derivative:
    """`cols` are the product's, and `outputs` names the further outputs that have a gradient."""
    return _differentiate(expression, tuple((name, _is_full(x, cols)) for name, x in inputs.items()), tuple(outputs))


def _in_order(steps: Mapping[str, str], wanted: Iterable[str]) -> list[str]:
    """The wanted names and all that they read, each after whatever it reads itself."""
    ordered: dict[str, None] = {}
    pending = list(wanted)
    while pending:
        unmet = [name for name in re.findall(r"\b[a-z]\w*", steps.get(pending[-1], "")) if name not in ordered]
        if unmet:
            pending += unmet
        else:
            ordered[pending.pop()] = None
    return list(ordered)


class BackwardEpilogue:
    """Collects steps, inputs and outputs. A caller may add to `steps`, or redefine the result's gradient, `g`."""

    def __init__(self, derivative: Derivative, cols: int, interleaved: bool = False) -> None:
        self.steps = {**derivative.steps, "g": "acc"}
        self._cols, self._interleaved, self._is_gated = cols, interleaved, len(derivative.of_acc) == 2
        self._inputs: dict[str, Tensor | float] = {}
        self._outputs: dict[str, Tensor] = {}

    def halves(self, value: Any) -> Sequence[Any]:
        """The gate and the up half of a tensor that is as wide as a gated product. Anything else stays whole."""
        if not (self._is_gated and _is_full(value, self._cols)):
            return (value,)
        return (value[..., 0::2], value[..., 1::2]) if self._interleaved else value.tensor_split(2, -1)

    def read(self, name: str, value: Tensor | float) -> None:
        """A value with no halves serves for both, and the whole of one that has them is their sum."""
        halves, names = self.halves(value), [name + half for half in _HALVES]
        if len(halves) == 2:
            self._inputs.update(zip(names, halves, strict=True))
            self.steps[name] = "+".join(names)
        else:
            self._inputs[name] = value
            self.steps.update(dict.fromkeys(names, name))

    def write(self, tensor: Tensor, terms: Sequence[str], reduction: str = "") -> None:
        """Stores a term for each half, or with "sum" or "max" their reduction to the tensor's shape."""
        terms, halves = [term or "0" for term in terms], self.halves(tensor)
        if len(terms) > len(halves):
            terms = [f"max({terms[0]},{terms[1]})" if reduction == "max" else f"{terms[0]}+{terms[1]}"]
        for half, term in zip(halves, terms, strict=True):
            name = f"y{len(self._outputs)}"
            self.steps[name], self._outputs[name] = f"{reduction}({term})", half

    def take_options(self, out: Tensor, terms: Sequence[str]) -> tuple[Tensor, dict[str, Any]]:
        """The product's `out` and its keywords, for an epilogue that gives these terms and all that is to be written.

        A product has one result, so the up half of a gradient that has two is a further output.
        """
        result, *others = self.halves(out)
        for half, term in zip(others, terms[1:], strict=True):
            self.write(half, [term])
        outputs, self._outputs = self._outputs, {}
        names = _in_order(self.steps, [*outputs, terms[0]])
        text = "".join(f"{name}={self.steps[name]};" for name in names if name in self.steps) + (terms[0] or "0")
        inputs = {name: self._inputs[name] for name in names if name in self._inputs}
        # Every epilogue must use the product.
        expression = text if "acc" in names else f"{text}+where(0,acc,0)"
        return result, {"epilogue": expression, "inputs": inputs, "outputs": outputs}
