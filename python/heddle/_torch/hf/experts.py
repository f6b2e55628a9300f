"""heddle.moe in transformers' registry of experts, under the name of each implementation after "heddle_"."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS, ExpertsInterface

from heddle._grouped import moe
from heddle._packed import PackedWeight
from heddle._torch import layers, packed_experts, report
from heddle._torch.autocast import CASTABLE, autocast_dtype
from heddle._torch.hf.activations import Activation, translate

_REPLACED = "auto", "batched_mm", "eager", "grouped_mm"
_MOST_EXPERTS = 8192


def first_name(module: torch.nn.Module) -> str:
    """The name of the first product's weights."""
    return "gate_up_proj" if module.has_gate else "up_proj"


def in_order(arguments: Sequence[Tensor], keywords: dict[str, Tensor]) -> tuple[Tensor, ...] | None:
    """The tokens, their experts and their routing weights."""
    names = ("hidden_states", "top_k_index", "top_k_weights")[len(arguments) :]
    if len(arguments) + len(keywords) != 3 or not all(name in keywords for name in names):
        return None
    return *arguments, *[keywords[name] for name in names]


def _after(previous: str) -> Callable[..., Tensor]:
    def forward(module: torch.nn.Module, *arguments: Any, **keywords: Any) -> Tensor:
        if not hasattr(module, "_heddle_activation"):
            return _previous_function(previous, module)(module, *arguments, **keywords)
        first, down = getattr(module, first_name(module)), module.down_proj
        routing = in_order(arguments, keywords)
        reason = "its arguments are not the usual three" if routing is None else _why_not(first, down, *routing)
        if reason is not None or routing is None:
            function = _previous_function(previous, module)
            return report.leave_to(function, "experts", f"{reason}", module, *arguments, **keywords)
        x, experts, weights = routing
        activation, interleaved = module._heddle_activation
        return moe(
            x,
            first,
            down,
            experts,
            weights,
            activation=activation,
            gate_up_bias=getattr(module, f"{first_name(module)}_bias") if module.has_bias else None,
            down_bias=module.down_proj_bias if module.has_bias else None,
            transposed=module.is_transposed,
            interleaved=interleaved,
        ).to(x.dtype)

    return forward


def _previous_function(previous: str, module: torch.nn.Module) -> Any:
    return type(module).forward.__wrapped__ if previous == "eager" else ALL_EXPERTS_FUNCTIONS[previous]


def _why_not(first: Tensor, down: Tensor, x: Tensor, experts: Tensor, weights: Tensor) -> str | None:
    if reason := layers.why_not_here((x, first, down, experts, weights)):
        return reason
    if not all(each.dtype in CASTABLE for each in (x, first, down, weights)) or (
        autocast_dtype(x) is None and not x.dtype is first.dtype is down.dtype
    ):
        return f"the tokens are {x.dtype} and the weights are {first.dtype}"
    if x.dim() != 2 or experts.dim() != 2 or weights.shape != experts.shape or first.shape[0] > _MOST_EXPERTS:
        return f"the routing is not tokens x top, among at most {_MOST_EXPERTS} experts"
    return None


for _name in _REPLACED:
    ExpertsInterface.register(f"heddle_{_name}", _after(_name))


def is_experts(module: torch.nn.Module) -> bool:
    """Whether transformers' decorator has given it the usual attributes and a choice of implementations."""
    return all(hasattr(module, name) for name in ("_apply_gate", "has_gate", "has_bias", "is_transposed"))


def activation_of(module: torch.nn.Module) -> Activation | str:
    """A string says why heddle.moe cannot compute this module."""
    if getattr(module, "has_post_expert_norm", False):
        return "each expert's result is normalised"
    found = translate(module._apply_gate if module.has_gate else module.act_fn)
    return "its activation is not one that an epilogue can compute" if found is None else found


def packed_like(
    module: torch.nn.Module, gate_up: PackedWeight, down: PackedWeight, reorders_bias: bool
) -> packed_experts.PackedExperts:
    """With the module's activation and biases. The gates come first in `gate_up`, even if they do not in the module."""
    activation = activation_of(module)
    assert isinstance(activation, Activation)
    first, second = (
        getattr(module, f"{x}_bias") if module.has_bias else None for x in (first_name(module), "down_proj")
    )
    if first is not None and reorders_bias:
        first = torch.nn.Parameter(packed_experts.gate_first(first.detach()), first.requires_grad)
    return packed_experts.PackedExperts(
        gate_up, down, activation=activation.activation, gate_up_bias=first, down_bias=second
    )


def accelerate(config: Any, modules: Sequence[torch.nn.Module]) -> Iterator[tuple[torch.nn.Module, str]]:
    """`modules` are all that hold this config."""
    layers_of_experts = [module for module in modules if is_experts(module)]
    if not layers_of_experts:
        return
    previous = (config._experts_implementation or "eager").removeprefix("heddle_")
    if previous not in _REPLACED or not all(_uses_the_registry(module) for module in layers_of_experts):
        yield from ((module, "its experts have kernels of their own") for module in layers_of_experts)
        return
    for module in layers_of_experts:
        activation = activation_of(module)
        if isinstance(activation, str):
            yield module, activation
        else:
            module._heddle_activation = activation
            config._experts_implementation_internal = f"heddle_{previous}"  # The property would change sub-configs too.


def _uses_the_registry(module: torch.nn.Module) -> bool:
    """Quantised experts have the same decorator, with another registry."""
    return inspect.getclosurevars(type(module).forward).nonlocals.get("experts_interface") is ALL_EXPERTS_FUNCTIONS


def restore(config: Any, modules: Sequence[torch.nn.Module]) -> None:
    if (getattr(config, "_experts_implementation", None) or "").startswith("heddle_"):
        config._experts_implementation_internal = config._experts_implementation.removeprefix("heddle_")
    for module in modules:
        vars(module).pop("_heddle_activation", None)
