"""The layer of experts whose weights are packed."""

from __future__ import annotations

import torch
from torch import Tensor

from heddle._grouped import moe
from heddle._packed import PackedWeight
from heddle._torch.packed_layer import PackedLinear


class Stack(PackedLinear):
    """One of the two products. It is saved, loaded and moved as a PackedLinear is, with a weight for each expert."""

    _RANK = 3


class PackedExperts(torch.nn.Module):  # type: ignore[misc]
    """heddle.moe as a module, for two stacks of packed weights. It takes the place of transformers' experts.

    The gate is the first half of each expert's rows in `gate_up`. The weights are frozen, as PackedLinear's is.
    """

    __module__ = "heddle.torch"  # Pickled models then name the public module.

    def __init__(
        self,
        gate_up: PackedWeight,
        down: PackedWeight,
        *,
        activation: str = "swiglu",
        gate_up_bias: Tensor | None = None,
        down_bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.gate_up, self.down = Stack(gate_up, gate_up_bias), Stack(down, down_bias)
        if gate_up.shape[0] != down.shape[0]:
            raise ValueError(f"gate_up has {gate_up.shape[0]} experts, but down has {down.shape[0]}")
        self.num_experts, self.activation = down.shape[0], activation

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        first, second = self.gate_up, self.down
        return moe(
            hidden_states,
            first.weight,
            second.weight,
            top_k_index,
            top_k_weights,
            activation=self.activation,
            gate_up_bias=first.bias,
            down_bias=second.bias,
        )


def why_not_packed(rows: int, inner: int) -> str | None:
    """For a first product with so many rows in each weight, and a second whose K is `inner`."""
    if rows != inner and inner % 16 != 0:
        return f"each half of a gated packed weight needs a multiple of 16 rows, and these have {inner}"
    return None


def gate_first(rows: Tensor) -> Tensor:
    """Separates the gates of a stack from the rows that they alternate with, since Hopper's kernel needs halves."""
    return torch.cat([rows[:, 0::2], rows[:, 1::2]], 1)
