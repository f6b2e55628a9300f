"""Layers for PyTorch. Importing this also registers the operators, which a saved or exported graph needs."""

from __future__ import annotations

import sys

import torch

import heddle._torch
from heddle._operations import linear

if "torch.distributed.tensor" in sys.modules:
    import heddle._torch_sharding  # noqa: F401

__all__ = ["Linear", "replace_linears"]


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """torch.nn.Linear on heddle's kernels, with the same arguments, parameters and state dict."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return linear(input, self.weight, self.bias)


def replace_linears(model: torch.nn.Module) -> torch.nn.Module:
    """Makes each torch.nn.Linear of the model a heddle.torch.Linear in place, and returns the model.

    Parameters, hooks and optimisers are untouched. Subclasses are left, since they may compute something else.
    """
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
    return model
