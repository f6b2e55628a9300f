"""The configs of a model, each of which names the attention and the experts that its modules call."""

from __future__ import annotations

from typing import Any

import torch


def modules_by_config(model: torch.nn.Module) -> list[tuple[Any, list[torch.nn.Module]]]:
    found: dict[int, tuple[Any, list[torch.nn.Module]]] = {}
    for module in model.modules():
        config = vars(module).get("config")
        if hasattr(config, "_attn_implementation"):
            found.setdefault(id(config), (config, []))[1].append(module)
    return list(found.values())
