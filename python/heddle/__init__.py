"""Tensor-core kernels that derive their own data movement.

`matmul`, `linear`, `chain`, `conv`, `grouped_matmul`, `moe` and `attention` take PyTorch, CuPy, JAX and NumPy arrays,
and `heddle.torch` has a drop-in layer. `PackedWeight` and `quantize` are for narrow numbers.
`check` runs a PTX, CUDA or Triton kernel on the CPU and finds its races.
The rest is the layout algebra with its atoms, solver and pictures. Importing heddle imports no array library.
"""

import os

from heddle import _core
from heddle._algebra import (
    Layout,
    Swizzle,
    append,
    blocked_product,
    coalesce,
    coalesce_modes,
    col_major,
    complement,
    composition,
    crd2idx,
    downcast,
    evaluate,
    filter,
    flat_divide,
    flat_product,
    flatten,
    group,
    idx2crd,
    is_injective,
    left_inverse,
    logical_divide,
    logical_product,
    make_layout,
    max_common_vector,
    prepend,
    raked_product,
    right_inverse,
    row_major,
    same_function,
    tile_to_shape,
    tiled_divide,
    tiled_product,
    to_cute_source,
    upcast,
    zipped_divide,
    zipped_product,
)
from heddle._atoms import CopyAtom, MmaAtom, Partition, atom, atoms, partition
from heddle._attention import attention, paged_attention
from heddle._check.arguments import TensorMap
from heddle._check.checker import Checker, check
from heddle._check.report import CheckReport, Finding, LineCost
from heddle._grouped import grouped_matmul, moe
from heddle._operations import (
    chain,
    configure_emulator,
    conv,
    conv_input_gradient,
    conv_transpose,
    conv_weight_gradient,
    linear,
    matmul,
)
from heddle._packed import PackedWeight, quantize
from heddle._pictures import Picture, draw
from heddle._solver import Access, BankCount, Explanation, Phase, Solution, WayOut, banks, explain, solve
from heddle._warm_up import warm_up

__version__: str = _core.version

__all__ = [
    "Access",
    "BankCount",
    "CheckReport",
    "Checker",
    "CopyAtom",
    "Explanation",
    "Finding",
    "Layout",
    "LineCost",
    "MmaAtom",
    "PackedWeight",
    "Partition",
    "Phase",
    "Picture",
    "Solution",
    "Swizzle",
    "TensorMap",
    "WayOut",
    "append",
    "atom",
    "atoms",
    "attention",
    "banks",
    "blocked_product",
    "chain",
    "check",
    "coalesce",
    "coalesce_modes",
    "col_major",
    "complement",
    "composition",
    "configure_emulator",
    "conv",
    "conv_input_gradient",
    "conv_transpose",
    "conv_weight_gradient",
    "crd2idx",
    "downcast",
    "draw",
    "evaluate",
    "explain",
    "filter",
    "flat_divide",
    "flat_product",
    "flatten",
    "get_include",
    "group",
    "grouped_matmul",
    "idx2crd",
    "is_injective",
    "left_inverse",
    "linear",
    "logical_divide",
    "logical_product",
    "make_layout",
    "matmul",
    "max_common_vector",
    "moe",
    "paged_attention",
    "partition",
    "prepend",
    "quantize",
    "raked_product",
    "right_inverse",
    "row_major",
    "same_function",
    "solve",
    "tile_to_shape",
    "tiled_divide",
    "tiled_product",
    "to_cute_source",
    "upcast",
    "warm_up",
    "zipped_divide",
    "zipped_product",
]


def get_include() -> str:
    """The folder to give a compiler with -I, so that it finds heddle/tile.cuh and the other headers."""
    return os.path.join(os.path.dirname(_core.__file__), "include")
