"""Chooses who runs a call, by the library that its arrays come from."""

from __future__ import annotations

import sys
from typing import Any

from heddle import _arrays


def backend_for(array: object) -> Any:
    """A module with `run_matmul`, and such a function for each other operation."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, (torch.Tensor, torch.fx.Proxy)):
        import heddle._torch

        return heddle._torch
    return _arrays
