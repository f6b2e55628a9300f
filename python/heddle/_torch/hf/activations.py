"""Translates the activation of a layer of experts to an epilogue's expression, by watching it run on a small tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_COLUMNS = 8

# The fields are the operator's positional arguments.
_EXPRESSIONS = {
    "add": "{0} + {1}",
    "clamp_max": "min({0}, {1})",
    "clamp_min": "max({0}, {1})",
    "div": "{0} / {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "pow": "pow({0}, {1})",
    "rsub": "{1} - {0}",
    "sub": "{0} - {1}",
    **{name: f"{name}({{0}})" for name in ("erf", "gelu", "relu", "sigmoid", "silu", "tanh")},
}


class Activation(NamedTuple):
    """The keywords of heddle.moe that have these names."""

    activation: str
    interleaved: bool


class _UnknownError(Exception):
    pass


class _Translator(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, product: Tensor) -> None:
        super().__init__()
        self.product = product
        self.steps: list[tuple[Tensor, str]] = []
        self.interleavings: set[bool] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name, keywords = operator.overloadpacket.__name__, keywords or {}
        result = operator(*arguments, **keywords)
        if operator.is_view:  # A view of the product is told by where it lies.
            return result
        values = [None if x is None else self.text_of(x) for x in arguments]
        if name == "clamp" and not keywords:
            x, least, most = (*values, None, None)[:3]
            text = x if least is None else f"max({x}, {least})"
            text = text if most is None else f"min({text}, {most})"
        elif name == "gelu" and keywords == {"approximate": "tanh"}:
            text = f"gelu_tanh({values[0]})"
        elif name == "pow" and isinstance(arguments[1], (int, float)) and arguments[1] in (2, 3):
            text = " * ".join([f"{values[0]}"] * int(arguments[1]))
        elif not keywords and _EXPRESSIONS.get(name, "").count("{") == len(values) > 0:
            text = _EXPRESSIONS[name].format(*values)
        else:
            raise _UnknownError
        self.steps.append((result, f"{text}"))
        return result

    def text_of(self, value: Any) -> str:
        if isinstance(value, (int, float)) and not math.isnan(value):
            return f"({float(value)!r})"
        for index, (result, _) in enumerate(self.steps):
            if value is result:
                return f"v{index}"
        if not isinstance(value, Tensor) or not torch._C._is_alias_of(value, self.product) or value.shape[:-1] != (1,):
            raise _UnknownError
        half = _COLUMNS // 2
        place: tuple[Any, ...] = value.shape[1], value.storage_offset(), value.stride(1)
        if place == (_COLUMNS, 0, 1):
            return "acc"
        if place not in ((half, 0, 1), (half, half, 1), (half, 0, 2), (half, 1, 2)):
            raise _UnknownError
        self.interleavings.add(value.stride(1) == 2)
        return "gate(acc)" if place[1] == 0 else "up(acc)"


def translate(function: Callable[[Tensor], Tensor]) -> Activation | None:
    """None if the function does anything that an expression cannot say."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        translator = _Translator(torch.ones(1, _COLUMNS, dtype=torch.float32, device="cpu"))
        try:
            with translator:
                result = function(translator.product)
            last = translator.text_of(result)
        except (_UnknownError, RuntimeError, ValueError, IndexError):  # The model's own sizes may not fit the tensor.
            return None
    if len(translator.interleavings) > 1:
        return None
    expression = "".join(f"v{index} = {text}; " for index, (_, text) in enumerate(translator.steps)) + last
    if expression == "v0 = silu(gate(acc)); v1 = v0 * up(acc); v1":
        expression = "swiglu(acc)"
    return Activation(expression, True in translator.interleavings)
