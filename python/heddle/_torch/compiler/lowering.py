"""Importing this makes Inductor's code call a launch directly, on buffers that it has planned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch._inductor import ir, lowering
from torch._inductor.virtualized import V

from heddle._torch.compiler import launch, warm_up


class _Launch(ir.ExternKernelOut):  # type: ignore[misc]
    """Inductor plans one result for a kernel, so the further outputs are empty buffers that it mutates."""

    def __init__(self, layout: Any, inputs: Sequence[Any], further: Sequence[Any], plan: str) -> None:
        self.plan = plan
        super().__init__(layout, [*inputs, *further], python_kernel_name="heddle_launch")
        self.mutation_outputs = [ir.MutationOutput(ir.NoneLayout(device=layout.device), x, self) for x in further]

    def codegen_args(self) -> list[str]:
        return [repr(self.plan), *super().codegen_args()]

    def codegen(self, wrapper: Any) -> None:
        # Triton's workers are at work while the header runs, so any of heddle's kernels that are left compile too.
        if self is next(operation for operation in V.graph.operations if isinstance(operation, _Launch)):
            wrapper.header.writeline(f"from {warm_up.__name__} import warm_up as heddle_warm_up")
            wrapper.header.writeline(f"heddle_warm_up{warm_up.calls_of(V.graph.module.graph)!r}")
        wrapper.add_import_once(f"from {launch.__name__} import run as heddle_launch")
        super().codegen(wrapper)


@lowering.register_lowering(launch.LAUNCH, type_promotion_kind=None)  # type: ignore[untyped-decorator]
def _lower(tensors: Sequence[Any], shape: Sequence[Any], plan: str) -> Any:
    layouts = []
    for result in V.graph.current_node.meta["val"]:
        sizes = ir.convert_shape_to_inductor(result.shape)
        layouts.append(ir.FixedLayout(result.device, result.dtype, sizes, ir.FlexibleLayout.contiguous_strides(sizes)))
    further = [lowering.empty_strided(x.size, x.stride, dtype=x.dtype, device=x.device) for x in layouts[1:]]
    inputs = [ir.ExternKernel.realize_input(tensor) for tensor in tensors]
    for tensor in *inputs, *further:
        ir.as_storage_and_layout(tensor, freeze=True)
    return [ir.TensorBox.create(_Launch(layouts[0], inputs, further, plan)), *further]
