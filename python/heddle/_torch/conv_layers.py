"""The drop-in convolution layers. What heddle cannot take, or would run slower, stays with PyTorch."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from heddle._torch import conv_choice, layers, report
from heddle._torch.autocast import CASTABLE, autocast_dtype
from heddle._torch.conv import FORWARD, run_conv

# An eager call takes longer to queue than PyTorch's does, which shows unless the GPU has this much to do meanwhile.
_LEAST_EAGER_FLOPS = 1e10
_LEAST_EAGER_ELEMENTS = 2e7


class Conv1d(torch.nn.Conv1d):  # type: ignore[misc]
    """torch.nn.Conv1d on heddle's kernels, as Conv2d describes."""

    __module__ = "heddle.torch"  # Pickled models then name the public module.

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # TorchScript compiles only the branch that it takes.
            result = _convolve(self, input)
            if result is not None:
                return result
        return self._conv_forward(input, self.weight, self.bias)


class Conv2d(torch.nn.Conv2d):  # type: ignore[misc]
    """torch.nn.Conv2d on heddle's kernels, with the same arguments, parameters and state dict.

    It takes inputs whose channels are last in memory. Any other call goes to PyTorch's own convolution, as does one
    that heddle would run slower, and the logger "heddle.torch" says why at level INFO.
    """

    __module__ = "heddle.torch"

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            result = _convolve(self, input)
            if result is not None:
                return result
        return self._conv_forward(input, self.weight, self.bias)


class Conv3d(torch.nn.Conv3d):  # type: ignore[misc]
    """torch.nn.Conv3d on heddle's kernels, as Conv2d describes."""

    __module__ = "heddle.torch"

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            result = _convolve(self, input)
            if result is not None:
                return result
        return self._conv_forward(input, self.weight, self.bias)


def why_left(layer: Any) -> str | None:
    """The reasons for which a layer stays with PyTorch whatever its input."""
    if layer.padding_mode != "zeros":
        return f"its padding is {layer.padding_mode}"
    if "_conv_forward" in layer.__dict__:  # This is how programs make images that tile.
        return "its _conv_forward was replaced"
    return "its padding differs between the two sides" if _padding_of(layer) is None else None


def _padding_of(layer: Any) -> list[int] | None:
    if not isinstance(layer.padding, str):
        return list(layer.padding)
    both = [(taps - 1) * apart for taps, apart in zip(layer.kernel_size, layer.dilation, strict=True)]
    if layer.padding == "valid":
        return [0] * len(both)
    return None if any(total % 2 for total in both) else [total // 2 for total in both]


def _convolve(layer: Any, x: Tensor) -> Tensor | None:
    """None if the call is PyTorch's."""
    weight, bias = layer.weight, layer.bias
    options: dict[str, Any] = {
        "stride": list(layer.stride),
        "padding": _padding_of(layer),
        "dilation": list(layer.dilation),
        "groups": layer.groups,
    }
    reason = (
        why_left(layer)
        or layers.why_not_here((x, weight) if bias is None else (x, weight, bias))
        or _why_not_these_tensors(x, weight, bias)
        or _why_not_this_shape(x, weight, bias is not None, options)
    )
    if reason is not None:
        report.leave("convolution", reason)
        return None
    if bias is not None:
        options.update(epilogue="acc + bias", inputs={"bias": bias})
    y = run_conv(FORWARD, x.movedim(1, -1), weight.movedim(1, -1), None, options).movedim(-1, 1)
    return y.contiguous() if x.dim() == 3 else y  # PyTorch's result in one dimension never has its channels last.


def _why_not_these_tensors(x: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
    """Leaves a mismatch to PyTorch, so that a program gets the exception that it expects."""
    if x.dim() != weight.dim():
        return "the input has no batch"
    dtypes = [x.dtype, weight.dtype] if bias is None else [x.dtype, weight.dtype, bias.dtype]
    if not all(each in CASTABLE if autocast_dtype(x) is not None else each is x.dtype for each in dtypes):
        return f"the input is {x.dtype} and the weight is {weight.dtype}"
    if bias is not None and bias.shape != weight.shape[:1]:
        return "the shapes do not match"
    # The result has its channels last, so PyTorch's must too, or a later view of it could fail.
    if not (_has_channels_last(x) or (x.dim() > 3 and x.shape[1] <= 4 and _has_channels_last(weight))):
        return "the input's channels are not last in memory"
    return None if layers.is_hopper(x.device) else "heddle's convolutions are faster than cuDNN's only on Hopper"


def _has_channels_last(tensor: Tensor) -> bool:
    return bool(tensor.movedim(1, -1).is_contiguous() and not tensor.is_contiguous())


def _why_not_this_shape(x: Tensor, weight: Tensor, has_bias: bool, options: dict[str, Any]) -> str | None:
    x_shape, w_shape = ((each.shape[0], *each.shape[2:], each.shape[1]) for each in (x, weight))
    pixels = x_shape[0]
    for axis, (extent, taps) in enumerate(zip(x_shape[1:-1], w_shape[1:-1], strict=True)):
        slack = extent + 2 * options["padding"][axis] - (taps - 1) * options["dilation"][axis] - 1
        if slack < 0 or options["padding"][axis] < 0 or min(options["stride"][axis], options["dilation"][axis]) < 1:
            return "the shapes do not match"
        pixels *= slack // options["stride"][axis] + 1
    passes: list[conv_choice.Pass] = ["forward"]
    if torch.is_grad_enabled():
        passes += ["input_gradient"] * x.requires_grad + ["weight_gradient"] * weight.requires_grad  # type: ignore[arg-type]
    for which in passes:
        dtype = autocast_dtype(x) or x.dtype
        if reason := conv_choice.why_not(which, x_shape, w_shape, dtype, **options, fused=has_bias):
            return reason
    if x.is_cuda and not is_dynamo_compiling():
        flops, elements = 2 * pixels * math.prod(w_shape), x.numel() + pixels * w_shape[0]
        if flops < _LEAST_EAGER_FLOPS and elements < _LEAST_EAGER_ELEMENTS:
            return "it is so small that the time to queue it counts most"
    return None
