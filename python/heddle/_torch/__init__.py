"""PyTorch's side of heddle. Importing it defines the operators in torch.ops.heddle.

Each operation has a module, with its schema, kernel, shapes and gradient, such as `matmul` or `moe`.
`definition` registers those with PyTorch, `routes` decides whether a call needs the dispatcher at all, and `layers` has
the drop-in modules. Nothing here links PyTorch: tensors cross by DLPack, so one build serves every release from 2.4 on.
"""

import torch

if torch.__version__ < "2.4":  # That string compares as a version.
    raise ImportError(f"heddle needs PyTorch 2.4 or later, and this is {torch.__version__}")

from heddle._torch.attention import run_attention, run_paged_attention
from heddle._torch.by_expert import run_grouped_matmul, run_moe
from heddle._torch.chain import run_chain
from heddle._torch.conv import run_conv
from heddle._torch.matmul import run_matmul
from heddle._torch.packed import run_dequantize, run_pack, run_packed_moe, run_packed_product, run_quantize

__all__ = [
    "run_attention",
    "run_chain",
    "run_conv",
    "run_dequantize",
    "run_grouped_matmul",
    "run_matmul",
    "run_moe",
    "run_pack",
    "run_packed_moe",
    "run_packed_product",
    "run_paged_attention",
    "run_quantize",
]
