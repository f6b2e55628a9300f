"""What kind of work for tensor cores an operator does, and how much. Eager calls and graphs are counted alike."""

from __future__ import annotations

import math
from typing import Any

from torch.utils.flop_counter import flop_registry

# The first of these words that an operator's name contains gives its kind.
_KINDS = {"attention": "attention", "moe": "experts", "grouped": "grouped product", "conv": "convolution"}
_KINDS |= dict.fromkeys(("matmul", "chain", "mm"), "product")

# PyTorch has no formula for the FLOPs of these.
_GROUPED = "aten::_grouped_mm", "transformers::grouped_mm_fallback"


def kind_of(operator: Any) -> str | None:
    """None if a report does not count this overload."""
    name = operator._schema.name
    if operator.overloadpacket not in flop_registry and name not in _GROUPED and "_scaled_dot_product" not in name:
        return None
    return next((kind for word, kind in _KINDS.items() if word in name), None)


def flops_of(operator: Any, arguments: Any, keywords: dict[str, Any], result: Any) -> int:
    name = operator._schema.name
    if "_scaled_dot_product" in name:  # PyTorch's own formula knows neither the CPU's kernel nor shared heads.
        is_backward = "backward" in name
        q, k, v = arguments[is_backward:][:3]
        return int((5 if is_backward else 2) * math.prod(q.shape[:-1]) * k.shape[-2] * (q.shape[-1] + v.shape[-1]))
    if name in _GROUPED:
        a, b = arguments[:2]
        return int(2 * a.numel() * b.shape[-1] // (a.shape[0] if a.dim() > b.dim() else 1))
    try:
        return int(flop_registry[operator.overloadpacket](*arguments, **keywords, out_val=result))
    except AssertionError:  # Some of the formulas refuse calls that their operators take.
        return 0
