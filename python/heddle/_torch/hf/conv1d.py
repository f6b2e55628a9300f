"""GPT-2's Conv1D, which is a linear layer that keeps its weight as K x N."""

from __future__ import annotations

import torch
from torch import Tensor
from transformers import pytorch_utils

from heddle._torch import layers


class Conv1D(pytorch_utils.Conv1D):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return layers.linear(x, self.weight.t(), self.bias)


def accelerate(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) is pytorch_utils.Conv1D:
            layers.change_class(module, Conv1D)


def restore(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) is Conv1D:
            layers.change_class(module, pytorch_utils.Conv1D)
