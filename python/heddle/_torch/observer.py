"""Watches the operators of eager calls, and describes those that a report counts."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from heddle._torch.report import Entry, take_reason
from heddle._torch.routes import PLAIN_TYPES
from heddle._torch.work import flops_of, kind_of


class Observer(TorchDispatchMode):  # type: ignore[misc]
    """Calls `observe` with each entry, or with None if the operator is part of a compiled graph."""

    supports_higher_order_operators = True

    def __init__(self, model: torch.nn.Module | None, observe: Callable[[Entry | None], None]) -> None:
        super().__init__()
        self._observe = observe
        tensors = () if model is None else itertools.chain(model.named_parameters(), model.named_buffers())
        self._names = {_address(x): name.removeprefix("_orig_mod.").rpartition(".")[0] for name, x in tensors}
        self._names.pop(0, None)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would run its functions eagerly while this mode is active."""
        return True

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if not isinstance(operator, torch._ops.OpOverload):
            return operator(*arguments, **keywords)
        # Under inference mode, operators such as linear arrive whole, and not as the products that they are made of.
        if operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:
                result = operator.decompose(*arguments, **keywords)
            if result is not NotImplemented:
                return result
        result = operator(*arguments, **keywords)
        if kind := kind_of(operator):
            self._observe(None if _in_compiled_graph() else self._entry(operator, kind, arguments, keywords, result))
        return result

    def _entry(self, operator: Any, kind: str, arguments: Any, keywords: dict[str, Any], result: Any) -> Entry:
        tensors = [x for x in tree_leaves(arguments) if isinstance(x, Tensor)]
        name = next((self._names[_address(x)] for x in tensors if _address(x) in self._names), "")
        flops = flops_of(operator, arguments, keywords, result)
        shape = _shape(operator, tensors, keywords)
        if operator.namespace == "heddle":
            fused = [keywords.get("epilogue"), "routing, activation, weighted sum" if kind == "experts" else None]
            fused.append("bias" if "matmul" in operator.name() and any(x is not None for x in arguments[2:3]) else None)
            return Entry(kind, shape, flops, None, tuple(filter(None, fused)), name)
        in_backward_pass = torch._C._current_autograd_node() is not None
        usual = "it is the gradient of a call that was left" if in_backward_pass else "no layer of heddle's makes it"
        kind, reason = take_reason() or (kind, usual)
        return Entry(kind, shape, flops, reason, (), name)


def _address(tensor: Tensor) -> int:
    is_memory = type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided and torch._C._has_storage(tensor)
    return int(tensor.data_ptr()) if is_memory and not tensor.is_nested else 0


def _in_compiled_graph() -> bool:
    """PyTorch has no flag for this, but every compiled graph runs beneath the wrappers of AOTAutograd."""
    frame = inspect.currentframe()
    while frame is not None and not frame.f_code.co_filename.endswith("_aot_autograd/runtime_wrappers.py"):
        frame = frame.f_back
    return frame is not None


def _shape(operator: Any, tensors: Sequence[Tensor], keywords: dict[str, Any]) -> str:
    """MxNxK for a plain product, and otherwise the shapes of the first two operands."""
    name = operator._schema.name
    a, b = tensors[1:3] if name in ("aten::addmm", "aten::baddbmm") else tensors[:2]
    if form := keywords.get("form") or keywords.get("gate_up_form"):
        return _extents((math.prod(a.shape[:-1]), *form[:2]))
    if b.dim() == 2 and "grouped" not in name and "chain" not in name:
        return _extents((math.prod(a.shape[:-1]), b.shape[1], b.shape[0]))
    return f"{_extents(a.shape)} by {_extents(b.shape)}"


def _extents(shape: Sequence[int]) -> str:
    return "x".join(str(extent) for extent in shape)
