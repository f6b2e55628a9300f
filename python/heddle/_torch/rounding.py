"""Quantises a model's weights by rounding each to the nearest value of its group's grid."""

from __future__ import annotations

import collections
import fnmatch
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor

from heddle import _warm_up
from heddle._packed import PackedWeight
from heddle._torch import accelerate, layers, packed_experts, routes
from heddle._torch.autocast import CASTABLE
from heddle._torch.packed_layer import QUANTIZATION_CONFIG, PackedLinear, become, is_conv1d, stacked

Format = Literal["int4", "int4_symmetric", "int8", "fp8", "mxfp4"]

_FORMATS = "int4", "int4_symmetric", "int8", "fp8", "mxfp4"
_E2M1_MIDPOINTS = 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0


def quantize_weights(
    model: accelerate.Model,
    format: Format = "int4",
    *,
    group_size: int | None = None,
    skip: Iterable[str] = (),
    progress: _warm_up.Progress = True,
) -> accelerate.Model:
    """Rounds the weights of the linear layers and of transformers' experts, packs them, and returns the model.

    The layers become PackedLinear and PackedExperts in place, and take float16 or bfloat16 inputs. It cannot be undone.
    The output layer, routers and tied weights stay as they are, and a warning names any other layer that must.

    format       "int4" has a zero point for each group. The others are symmetric.
    group_size   How many weights of a row share a scale: a multiple of 16, or -1 for all. It is 128 by default, and
                 always 32 for "mxfp4".
    skip         Patterns, as fnmatch has them, for the names of further modules to leave.
    progress     Whether to report on standard error, or a function to be told how many layers are done, of how many.
    """
    accelerate.check_model(model)
    if format not in _FORMATS:
        raise ValueError(f"format is {format!r}, but must be one of {', '.join(map(repr, _FORMATS))}")
    size = (32 if format == "mxfp4" else 128) if group_size is None else group_size
    if type(size) is not int or (size != 32 if format == "mxfp4" else size != -1 and (size <= 0 or size % 16 != 0)):
        wanted = "32 for mxfp4" if format == "mxfp4" else "a multiple of 16, or -1"
        raise ValueError(f"group_size is {size!r}, but must be {wanted}")

    # Nothing is changed until every layer has been checked.
    chosen, left = [], []
    for name, layer, reason in _candidates(model, [skip] if isinstance(skip, str) else list(skip)):
        if reason := reason or _why_not(layer, format):
            left.append((layer, reason))
        else:
            _check_values(name, layer)
            chosen.append(layer)
    layers.warn_of_bypassed(model, left, "these modules keep their weights as they are")

    report = _warm_up.reporter(progress, "quantised", "layers")
    for done, layer in enumerate(chosen, 1):
        become(layer, _packed(layer, format, size))
        report(done, len(chosen))
    if chosen and hasattr(getattr(model, "config", None), "save_pretrained"):
        model.config.quantization_config = dict(QUANTIZATION_CONFIG)
    return model


def _experts_side(layer: torch.nn.Module) -> Any:
    """The module that knows transformers' experts, if the layer is one."""
    hf = accelerate.transformers_side() if hasattr(layer, "_apply_gate") else None
    return hf.experts if hf and hf.experts.is_experts(layer) else None


def _candidates(model: torch.nn.Module, skip: list[str]) -> Iterator[tuple[str, torch.nn.Module, str | None]]:
    """Each layer that the caller would expect to be quantised, with the reason if its parent does not allow that."""
    modules = dict(model.named_modules())
    for pattern in skip:
        if not fnmatch.filter(modules, pattern):
            raise ValueError(f"skip has {pattern!r}, which is the name of no module")
    skipped = tuple(f"{name}." for pattern in skip for name in fnmatch.filter(modules, pattern))
    owners = collections.Counter(id(x) for module in modules.values() for x in module.parameters(recurse=False))
    output = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    for name, layer in modules.items():
        parent, _, last = name.rpartition(".")
        if not (isinstance(layer, torch.nn.Linear) or is_conv1d(layer) or _experts_side(layer)):
            continue
        is_tied = any(owners[id(x)] > 1 for x in layer.parameters(recurse=False))
        if layer is output or is_tied or last in ("gate", "router") or f"{name}.".startswith(skipped):
            continue
        reads_weights = isinstance(modules[parent], (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer))
        yield name, layer, "its parent reads its weight" if reads_weights else None


def _weights(layer: torch.nn.Module) -> list[Tensor]:
    """As N x K, or stacks of those."""
    if side := _experts_side(layer):
        weights = getattr(layer, side.first_name(layer)), layer.down_proj
        return [x.mT if layer.is_transposed else x for x in weights]
    return [layer.weight.T if is_conv1d(layer) else layer.weight]


def _why_not(layer: torch.nn.Module, format: Format) -> str | None:
    if isinstance(layer, torch.nn.Linear) and type(layer) not in (torch.nn.Linear, layers.Linear):
        return f"{type(layer).__name__} is a subclass of Linear, and may compute something else"
    if "forward" in vars(layer):
        return "its forward was wrapped, and may need the plain weight"
    if any(type(x) not in routes.PLAIN_TYPES or x.dtype not in CASTABLE or x.numel() == 0 for x in layer.parameters()):
        return "its weights are not plain tensors of 16-bit or 32-bit floats"
    weights = _weights(layer)
    if format == "mxfp4" and any(x.shape[-1] % 32 for x in weights):
        return "mxfp4 needs a multiple of 32 inputs"
    if side := _experts_side(layer):
        activation = side.activation_of(layer)
        if isinstance(activation, str):
            return activation
        return packed_experts.why_not_packed(weights[0].shape[1], weights[1].shape[2])
    return None


def _check_values(name: str, layer: torch.nn.Module) -> None:
    for weight in _weights(layer):
        if weight.is_meta:
            raise ValueError(f"the weight of {name or 'the model'} is on meta, where it has no values")
        if not all(extreme.isfinite() for extreme in torch.aminmax(weight.detach())):
            raise ValueError(f"the weight of {name or 'the model'} has a number that is not finite")


def _packed(layer: torch.nn.Module, format: Format, size: int) -> torch.nn.Module:
    weights = [weight.detach() for weight in _weights(layer)]
    side = _experts_side(layer)
    if side is None:
        return PackedLinear(rounded(weights[0], format, size), layer.bias)
    if is_interleaved := side.activation_of(layer).interleaved:
        weights[0] = packed_experts.gate_first(weights[0])
    # One expert at a time keeps the copies in float32 small.
    gate_up, down = (stacked([rounded(weight, format, size) for weight in stack]) for stack in weights)
    return side.packed_like(layer, gate_up, down, is_interleaved)


def rounded(weight: Tensor, format: Format, size: int) -> PackedWeight:
    """Each scale is rounded to the weight's type first, so that the values make up for that rounding."""
    n, k = weight.shape
    size = k if size == -1 or (size > k and format != "mxfp4") else size
    groups = torch.nn.functional.pad(weight.float(), (0, -k % size)).reshape(n, -1, size)
    most = groups.abs().amax(-1, keepdim=True)

    def scales_for(steps: Tensor) -> Tensor:
        return steps.clamp(min=torch.finfo(weight.dtype).tiny).to(weight.dtype)

    def rows(values: Tensor, dtype: torch.dtype) -> Tensor:
        return values.flatten(1)[:, :k].to(dtype)

    if format == "mxfp4":
        # This is OCP's rule: the largest magnitude falls in the type's highest binade, which starts at 4.
        exponents = (most.log2().floor() - 2).clamp(-126, 127)
        midpoints = torch.tensor(_E2M1_MIDPOINTS, device=weight.device)
        codes = rows(torch.bucketize(groups.abs() / exponents.exp2(), midpoints) + 8 * (groups < 0), torch.uint8)
        return PackedWeight.from_mxfp4(codes[:, 0::2] | codes[:, 1::2] << 4, (exponents[..., 0] + 127).byte())
    if format == "fp8":
        scales = scales_for(most / 448)
        values = rows((groups / scales).clamp(-448, 448), torch.float8_e4m3fn)
        return PackedWeight.from_fp8(values, scales[..., 0], group_size=size)
    if format == "int8":
        scales = scales_for(most / 127)
        values = rows((groups / scales).round().clamp(-127, 127), torch.int8)
        return PackedWeight.from_int8(values, scales[..., 0], group_size=size)
    if format == "int4_symmetric":
        scales = scales_for(most / 7.5)
        values = rows(((groups / scales).round() + 8).clamp(0, 15), torch.uint8)
        return PackedWeight.from_int4(values, scales[..., 0], group_size=size)
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    scales = scales_for(high / 15 - low / 15)
    zeros = (-low / scales).round().clamp(0, 15)
    values = rows(((groups / scales).round() + zeros).clamp(0, 15), torch.uint8)
    return PackedWeight.from_int4(values, scales[..., 0], zeros[..., 0].byte(), group_size=size)
