"""Layers for PyTorch. Importing this also registers the operators, which a saved or exported graph needs."""

import sys

from heddle._torch import compiler as _compiler
from heddle._torch.accelerate import accelerate, restore
from heddle._torch.checkpoint import load_quantized
from heddle._torch.conv_layers import Conv1d, Conv2d, Conv3d
from heddle._torch.layers import Linear, replace_linears
from heddle._torch.packed_experts import PackedExperts
from heddle._torch.packed_layer import PackedLinear
from heddle._torch.report import Report
from heddle._torch.rounding import quantize_weights
from heddle._torch.warm_up import warm_up

if "torch.distributed.tensor" in sys.modules:
    import heddle._torch.sharding  # noqa: F401

_compiler.register()

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Linear",
    "PackedExperts",
    "PackedLinear",
    "Report",
    "accelerate",
    "load_quantized",
    "quantize_weights",
    "replace_linears",
    "restore",
    "warm_up",
]
