"""Whether a convolution is better left to cuDNN. The drop-in layers and the compiler's pass both ask here.

The rules come from timings on an H100, which docs/performance.md has. They look only at shapes, and need no GPU.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import torch

Pass = Literal["forward", "input_gradient", "weight_gradient"]

_MOST_TMA_STRIDE = 8
_MOST_PHASES = 8
_MOST_STEM_CHANNELS = 4


def why_not(
    which: Pass,
    x_shape: Sequence[int],
    w_shape: Sequence[int],
    dtype: torch.dtype,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    fused: bool = False,
) -> str | None:
    """None if heddle takes this pass, and should be at least level with cuDNN on Hopper. Otherwise the reason.

    The shapes are those of the forward pass, with the channels last. `fused` says that an epilogue saves a kernel.
    """
    if dtype not in (torch.bfloat16, torch.float16):
        return f"cuDNN is faster in {dtype}"
    if not 3 <= len(x_shape) == len(w_shape) <= 5 or x_shape[-1] != w_shape[-1] * groups:
        return "the shapes do not match"
    if 0 in x_shape or 0 in w_shape:
        return "it is empty"
    axes = len(x_shape) - 2
    strides, dilations = _for_each_axis(stride, axes), _for_each_axis(dilation, axes)
    channels, filters, taps = x_shape[-1], w_shape[0], w_shape[1:-1]
    if groups > 1 and groups == channels == filters:
        return _why_not_depthwise(taps, strides, dilations)
    if groups == 1 and channels <= _MOST_STEM_CHANNELS and which != "input_gradient":
        return None if filters % 8 == 0 else "its filters are not a multiple of 8"
    if channels % 16 != 0 or filters % 16 != 0:
        return "its channels or its filters are not a multiple of 16"
    if max(strides) > _MOST_TMA_STRIDE or max(_for_each_axis(padding, axes)) > 15:
        return "TMA cannot gather its windows"
    phases = 1
    for count, step in zip(taps, strides, strict=True):
        phases *= min(count, step)
    if which == "input_gradient" and phases > _MOST_PHASES:
        return "its strides cut the input's gradient into too many launches"
    return None


def _for_each_axis(numbers: int | Sequence[int], axes: int) -> list[int]:
    listed = list(numbers) if isinstance(numbers, (tuple, list)) else [numbers]
    return listed * axes if len(listed) == 1 else listed  # type: ignore[return-value]


def _why_not_depthwise(taps: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> str | None:
    count = taps[0] * taps[-1] if len(taps) == 2 else taps[0]
    reach = max([(each - 1) * apart for each, apart in zip(taps, dilations, strict=True)])
    if len(taps) == 3 or count > 81 or reach > 32 or any(4 % step != 0 for step in strides):
        return "the depthwise kernel does not take its filters"
    return None
