"""Importing this makes Inductor's code call heddle as it calls cuBLAS: directly, and on a buffer that it has planned.

Otherwise the code would go through the dispatcher, which takes longer than a small product's launch.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V

from heddle._torch.definition import DEFINED


def _lower(overload: torch._ops.OpOverload, /, *operands: Any, **flags: Any) -> Any:
    given = list(operands)
    while given[-1] is None:
        given.pop()
    # Only the wrapper in Python can call a Python function, and it passes on nothing but tensors and constants.
    if (
        V.graph.cpp_wrapper
        or getattr(V.graph, "fx_wrapper", False)
        or not all(isinstance(x, ir.TensorBox) for x in given)
        or not all(isinstance(x, (str, int, float, torch.dtype, list, tuple)) or x is None for x in flags.values())
    ):
        return lowering.fallback_handler(overload, add_to_fallback_set=False)(*operands, **flags)

    example = V.graph.current_node.meta["val"]
    shape = ir.convert_shape_to_inductor(example.shape)
    layout = ir.FixedLayout(example.device, example.dtype, shape, ir.FlexibleLayout.contiguous_strides(shape))
    inputs = [ir.ExternKernel.realize_input(x) for x in given]
    name = f"torch.ops.{overload}.launch"
    return ir.TensorBox.create(ir.ExternKernelOut(layout, inputs, kwargs=flags, python_kernel_name=name))


for overload, operator in DEFINED.items():
    if operator.launch is not None:
        lowering.register_lowering(overload, type_promotion_kind=None)(functools.partial(_lower, overload))
