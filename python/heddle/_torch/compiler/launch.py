"""One launch of heddle's in a compiled graph: its plan, its operator, and the function that the generated code calls.

The operator is not in torch.ops.heddle, since it is not public. Inductor's cache holds it, under a key of these files.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from heddle import _core
from heddle._torch.tensors import DTYPES, LIBRARY


class Plan(NamedTuple):
    """The tensors of a launch are its operands, the epilogue's inputs x0, x1 and so on, and its outputs y1, y2..."""

    operation: str
    operands: int
    options: dict[str, Any]
    # The dtype and the extent of the result and of each further output: "whole", "half", or "sum" for one row.
    results: Sequence[Sequence[str]]

    def text(self) -> str:
        """It has no double quotes, as JSON would, since Inductor's wrapper in C++ does not escape them."""
        return repr(tuple(self))


def _matmul(operands: Sequence[Tensor], out: Tensor, options: dict[str, Any]) -> None:
    """A packed weight is held as a layer holds its weight, which is the transpose of b."""
    _core.matmul(LIBRARY, operands[0], operands[1], "form" in options, out, options)


def _joined_matmul(operands: Sequence[Tensor], out: Tensor, options: dict[str, Any]) -> None:
    a, *weights = operands
    try:
        _core.joined_matmul(LIBRARY, a, tuple(weights), out, options)
    except ValueError:  # No guard covers a parameter's address, so it may since have moved to where TMA cannot read it.
        _core.matmul(LIBRARY, a, torch.cat(weights, 1), False, out, options)


def _grouped_matmul(operands: Sequence[Tensor], out: Tensor, options: dict[str, Any]) -> None:
    _core.grouped_matmul(LIBRARY, operands[0], operands[1], operands[2], out, options)


def _convolution(name: str, operands: Sequence[Tensor], out: Tensor, options: dict[str, Any]) -> None:
    if name != "conv":
        options = {**options, "size": tuple(out.shape[1:-1])}
    getattr(_core, name)(LIBRARY, operands[0], operands[1], out, options)


def heads_of(joined: Tensor, likes: Sequence[Tensor]) -> list[Tensor]:
    """Views of batch x length x features as q, k and v, which are batch x heads x length x size."""
    parts = joined.split([like.shape[1] * like.shape[3] for like in likes], 2)
    return [part.unflatten(2, (like.shape[1], -1)).transpose(1, 2) for part, like in zip(parts, likes, strict=True)]


def _attention(operands: Sequence[Tensor], out: Tensor, options: dict[str, Any]) -> None:
    _core.attention(LIBRARY, tuple(operands), out.transpose(1, 2), options)


def _attention_backward(operands: Sequence[Tensor], out: Tensor, options: dict[str, Any]) -> None:
    if options["sum_order"] == "atomic" and torch.are_deterministic_algorithms_enabled():
        options = {**options, "sum_order": "repeatable"}
    _core.attention_backward(LIBRARY, (*operands, *heads_of(out, operands[:3])), options)


_OPERATIONS: dict[str, Callable[[Sequence[Tensor], Tensor, dict[str, Any]], None]] = {
    "matmul": _matmul,
    "packed_matmul": _matmul,
    "joined_matmul": _joined_matmul,
    "grouped_matmul": _grouped_matmul,
    "attention": _attention,
    "attention_backward": _attention_backward,
    **{name: functools.partial(_convolution, name) for name in ("conv", "conv_input_gradient", "conv_weight_gradient")},
}


@functools.cache
def _read(text: str) -> Plan:
    return Plan(*ast.literal_eval(text))


def run(text: str, *tensors: Tensor, out: Tensor) -> None:
    operation, count, options, results = _read(text)
    if len(tensors) > count:
        end = len(tensors) - len(results) + 1
        inputs = {f"x{i}": tensor for i, tensor in enumerate(tensors[count:end])}
        outputs = {f"y{i}": tensor for i, tensor in enumerate(tensors[end:], 1)}
        options = {**options, "inputs": inputs, "outputs": outputs}
    _OPERATIONS[operation](tensors[:count], out, options)


def _new_results(tensors: Sequence[Tensor], shape: Sequence[int], text: str) -> list[Tensor]:
    shapes = {"whole": shape, "half": [*shape[:-1], shape[-1] // 2], "sum": shape[-1:]}
    return [tensors[0].new_empty(shapes[extent], dtype=DTYPES[dtype]) for dtype, extent in _read(text).results]


def _kernel(tensors: Sequence[Tensor], shape: Sequence[int], text: str) -> list[Tensor]:
    results = _new_results(tensors, shape, text)
    run(text, *tensors, *results[1:], out=results[0])
    return results


_library = torch.library.Library("heddle_compiler", "DEF")
_library.define("launch(Tensor[] tensors, SymInt[] shape, str plan) -> Tensor[]")
_library.impl("launch", _kernel, "CompositeExplicitAutograd")
torch.library.register_fake("heddle_compiler::launch", _new_results, lib=_library)

LAUNCH = torch.ops.heddle_compiler.launch.default
