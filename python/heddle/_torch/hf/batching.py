"""Keeps transformers' continuous batching working on an accelerated model. Importing this wraps its two entry points.

It pages the cache itself, and decides by the attention's name whether to make masks. So while it runs, a config must
have the name that it had before `accelerate`. Linear layers and experts stay on heddle, and other models are untouched.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from transformers.generation.continuous_batching import ContinuousMixin

from heddle._torch.hf.configs import modules_by_config

_stock_init = ContinuousMixin.init_continuous_batching
_stock_context = ContinuousMixin.continuous_batching_context_manager


def _heddles_names(model: torch.nn.Module) -> list[tuple[Any, str]]:
    names = [(config, config._attn_implementation or "") for config, _ in modules_by_config(model)]
    return [(config, name) for config, name in names if name.startswith("heddle_")]


@functools.wraps(_stock_init)
def _init(model: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Any:
    for config, name in _heddles_names(model):
        config._attn_implementation_internal = name.removeprefix("heddle_")
    return _stock_init(model, *arguments, **keywords)


@functools.wraps(_stock_context)
@contextlib.contextmanager
def _context(model: torch.nn.Module, /, *arguments: Any, **keywords: Any) -> Iterator[Any]:
    """Gives the attention back to heddle at the end, unless the manager is still running or is kept to run again."""
    names, manager = _heddles_names(model), None
    try:
        with _stock_context(model, *arguments, **keywords) as manager:
            yield manager
    finally:
        if manager is None or not (manager.is_running() or any(x is manager for x in vars(model).values())):
            for config, name in names:
                config._attn_implementation_internal = name


ContinuousMixin.init_continuous_batching = _init
ContinuousMixin.continuous_batching_context_manager = _context
