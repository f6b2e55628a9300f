"""GPT-2's Conv1D, which is a linear layer that keeps its weight as K x N."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor
from transformers import pytorch_utils

from heddle._torch import layers


class Conv1D(pytorch_utils.Conv1D):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return layers.linear(x, self.weight.t(), self.bias)


def accelerate(model: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, str]]:
    for module in model.modules():
        if type(module) is pytorch_utils.Conv1D and not layers.change_class(module, Conv1D):
            yield module, layers.WRAPPED


def restore(model: torch.nn.Module) -> None:
    layers.restore_classes(model, {Conv1D: pytorch_utils.Conv1D})
