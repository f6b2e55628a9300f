"""Reads a model's classes and their source, for what transformers does not declare about its attention."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import PreTrainedModel


def calls_the_registry(kind: type[torch.nn.Module]) -> bool:
    return "ALL_ATTENTION_FUNCTIONS" in _names_in_forward(kind)


def why_not_after(
    previous: str, config: Any, modules: Sequence[torch.nn.Module], callers: Sequence[torch.nn.Module]
) -> str | None:
    """Why heddle cannot stand in for the attention `previous`. The callers are those of the modules that call it."""
    if previous not in ("sdpa", "eager"):
        return f'its attention is "{previous}", and heddle stands in only for "sdpa" and "eager"'
    for file in {sys.modules.get(type(module).forward.__module__) for module in modules}:
        if re.search(rf"_attn_implementation\b.*[\"']{previous}[\"']", _source(file)):
            return f'the model has code of its own for the attention "{previous}"'
    if previous == "sdpa":
        return None
    if config.output_attentions:
        return "its config asks for the weights of attention"
    # A model that other kernels can serve passes everything that its own function needs as keywords.
    models = [module for module in modules if isinstance(module, PreTrainedModel)]
    if not all(model._supports_flash_attn for model in models) or not all(eager_function(type(x)) for x in callers):
        return "its eager attention may compute something else"
    return None


def _names_in_forward(kind: type[torch.nn.Module]) -> tuple[str, ...]:
    code = getattr(inspect.unwrap(kind.forward), "__code__", None)
    return () if code is None else code.co_names


def eager_function(kind: type[torch.nn.Module]) -> Callable[..., Any] | None:
    names = [name for name in _names_in_forward(kind) if name.endswith("eager_attention_forward")]
    return inspect.unwrap(kind.forward).__globals__.get(names[0]) if len(names) == 1 else None


@functools.cache
def _source(thing: Any) -> str:
    try:
        return inspect.getsource(thing)
    except (OSError, TypeError):
        return ""


def counts_positions(kind: type[torch.nn.Module]) -> bool:
    """Whether it is a usual decoder, which numbers the tokens in order and only makes a causal mask of the padding."""
    if "create_causal_mask" not in _names_in_forward(kind):
        return False
    parameters, source = list(inspect.signature(kind.forward).parameters), _source(kind.forward)
    return (
        parameters[1:2] == ["input_ids"]
        and {"attention_mask", "position_ids", "inputs_embeds"} <= set(parameters)
        and ("past_key_values" in parameters or "cache" in parameters)
        and "position_ids = torch.arange(" in source
        and not re.search(r"attention_mask is None|torch\.cat\(", source)
    )
