"""Moves a model onto heddle in place, and back."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

import torch
from torch.torch_version import TorchVersion

from heddle._torch import conv_layers, layers

Model = TypeVar("Model", bound=torch.nn.Module)

_CONVOLUTIONS = {getattr(torch.nn, name): getattr(conv_layers, name) for name in ("Conv1d", "Conv2d", "Conv3d")}
_STOCK_CLASSES = {layers.Linear: torch.nn.Linear, **{ours: stock for stock, ours in _CONVOLUTIONS.items()}}


def accelerate(model: Model) -> Model:
    """Makes the model's linear layers, convolutions, attention and experts run on heddle, and returns the model.

    The last two are those of transformers' models. Parameters, state dicts, hooks and optimisers are untouched. A call
    that heddle cannot take goes to what the model used before, and a `Report` says why. One warning names the modules
    that heddle will never serve.
    """
    check_model(model)
    bypassed = layers.replace_each(model)
    bypassed += [(module, reason) for module in model.modules() if (reason := _replace_convolution(module))]
    if hf := transformers_side():
        bypassed += hf.accelerate(model)
    elif base := getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None):
        bypassed += [(x, f"for attention, {why_not_transformers()}") for x in model.modules() if isinstance(x, base)]
    layers.warn_of_bypassed(model, bypassed)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate` and `replace_linears` in place, and returns the model. Packed weights stay packed."""
    check_model(model)
    layers.restore_classes(model, _STOCK_CLASSES)
    if hf := transformers_side():
        hf.restore(model)
    return model


def _replace_convolution(module: torch.nn.Module) -> str | None:
    """Returns why heddle will be bypassed, if it is a convolution and will."""
    if not isinstance(module, tuple(_CONVOLUTIONS)) or isinstance(module, tuple(_STOCK_CLASSES)):
        return None
    if type(module) not in _CONVOLUTIONS:
        return f"{type(module).__name__} is a subclass of a convolution, and may compute something else"
    if reason := conv_layers.why_left(module):
        return reason
    return None if layers.change_class(module, _CONVOLUTIONS[type(module)]) else layers.WRAPPED


def check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")


def why_not_transformers() -> str | None:
    """For a program that has imported it. Earlier releases describe their masks and their checkpoints differently."""
    version = sys.modules["transformers"].__version__
    return f"heddle needs transformers 5.17 or later, and this is {version}" if TorchVersion(version) < "5.17" else None


def transformers_side() -> Any:
    """None unless a model can have come from that library, which is slow to import."""
    if "transformers.pytorch_utils" not in sys.modules or why_not_transformers():
        return None
    from heddle._torch import hf

    return hf
