"""The shortest route that is right for a call.

A plain eager call goes straight to C++. One that needs a gradient goes through an autograd function, which costs a
fraction of an operator's dispatch. Whatever else PyTorch has to see goes through the operators.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Final

import torch
from torch import Tensor, is_grad_enabled
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from heddle._torch.tensors import dtype_of

DIRECT: Final = "direct"
AUTOGRAD: Final = "autograd"
OPERATOR: Final = "operator"

_TENSOR_KEYWORDS = "c", "a_scale", "b_scale", "offsets", "a_rows", "d_rows", "gate_up_bias", "down_bias"

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# The dispatch keys of an ordinary tensor. Any other key marks one that is not just strided memory: a sparse, nested,
# meta, lazily negated or batched tensor, or the zero tensor that autograd passes for a gradient known to vanish.
_PLAIN_KEYS = "CPU", "CUDA", "ADInplaceOrView", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA"

if hasattr(DispatchKeySet, "raw_repr"):
    _OTHER_BITS = ~functools.reduce(
        operator.or_, (DispatchKeySet(getattr(DispatchKey, name)).raw_repr() for name in _PLAIN_KEYS)
    )

    def are_plain(keys: DispatchKeySet) -> bool:
        return not keys.raw_repr() & _OTHER_BITS

else:  # Older releases show the keys only as text.

    def are_plain(keys: DispatchKeySet) -> bool:
        return all(name in _PLAIN_KEYS for name in repr(keys).removeprefix("DispatchKeySet(")[:-1].split(", "))


def _assume_so() -> bool:
    return True


# These are private to PyTorch. If a release drops one, calls take the operators' route, which is always right.
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", _assume_so)
function_modes = getattr(torch._C, "_is_torch_function_mode_enabled", _assume_so)
transforms_are_active = getattr(torch._C, "_are_functorch_transforms_active", _assume_so)
_tracing = getattr(torch._C, "_is_tracing", _assume_so)
_keys_of = torch._C._dispatch_keys


def route_for(tensors: Sequence[Any]) -> str:
    if is_dynamo_compiling() or _dispatch_modes() or function_modes() or transforms_are_active() or _tracing():
        return OPERATOR
    if getattr(forward_ad, "_current_level", 0) >= 0:
        return OPERATOR
    needs_gradient = False
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES or not are_plain(_keys_of(tensor)):
            return OPERATOR
        needs_gradient = needs_gradient or tensor.requires_grad
    return AUTOGRAD if needs_gradient and is_grad_enabled() else DIRECT


def tensors_in(factors: Sequence[Any], out: Any, options: dict[str, Any]) -> list[Any]:
    """All of a call's arguments that should be tensors."""
    found = [*factors] if out is None else [*factors, out]
    for keyword, value in options.items():
        if keyword in _TENSOR_KEYWORDS or (keyword in ("alpha", "beta") and isinstance(value, (Tensor, Proxy))):
            found.append(value)
        elif keyword in ("inputs", "outputs"):
            found += [x for x in value.values() if not isinstance(x, float)]
    return found


def is_foreign(tensor: Any) -> bool:
    """Whether it is of a subclass that may not know heddle's operators, as a quantised weight is."""
    kind = type(tensor)
    if kind in PLAIN_TYPES:
        return False
    if kind.__name__ == "DTensor":
        return not is_dynamo_compiling() and is_foreign(tensor._local_tensor)
    return kind.__name__ not in ("FakeTensor", "FunctionalTensor", "AsyncCollectiveTensor")


def is_symbolic(tensors: Sequence[Any]) -> bool:
    """Whether torch.fx is tracing the call."""
    return any(isinstance(x, Proxy) for x in tensors)


def record(function: Callable[..., Tensor], tensors: Sequence[Any], *arguments: Any) -> Tensor:
    """Makes the call one node of torch.fx's graph, so that its route is chosen when the graph runs."""
    tracer = next(x.tracer for x in tensors if isinstance(x, Proxy))
    return tracer.create_proxy("call_function", function, arguments, {})


def check_operands(tensors: Sequence[Any], out: Tensor | None, options: dict[str, Any]) -> None:
    """Refuses what the dispatcher would refuse less clearly or not at all, and readies it for what is left."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"the first operand is a torch.Tensor, so all must be, but one is a {type(tensor).__name__}"
            )
        if tensor.is_nested or tensor.layout is not torch.strided:
            kind = "nested" if tensor.is_nested else tensor.layout
            raise TypeError(f"heddle takes dense tensors, but one is {kind}")
        if type(tensor).__name__ == "DTensor":
            import heddle._torch.sharding  # noqa: F401  It is slow to import, and only DTensor needs it.
    # On this route a kernel may write to copies, and so not see what is wrong with the outputs themselves.
    written = list(options.get("outputs", {}).items()) + ([] if out is None else [("out", out)])
    for index, (name, tensor) in enumerate(written):
        if not tensor.is_contiguous() and _may_overlap_itself(tensor):
            raise ValueError(f"the elements of {name} may overlap, so it cannot be written")
        for other_name, other in written[:index]:
            if tensor is other:
                raise ValueError(f"{name} overlaps {other_name}")


def _may_overlap_itself(tensor: Tensor) -> bool:
    """The extension's own test, for extents that may be symbolic."""
    axes = [(tensor.size(axis), tensor.stride(axis)) for axis in range(tensor.dim()) if tensor.size(axis) > 1]
    for index, (_, step) in enumerate(axes):
        others = axes[:index] + axes[index + 1 :]
        if step <= sum([(extent - 1) * stride for extent, stride in others if stride <= step]):
            return True
    return False


def refuse_gradient(subject: str, tensors: Sequence[Tensor]) -> None:
    if is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise NotImplementedError(
            f"heddle has no gradient for {subject}, but a tensor requires one; detach it, or call under torch.no_grad()"
        )


def deliver(call: Callable[..., Tensor], arguments: Sequence[Any], out: Tensor, options: dict[str, Any]) -> Tensor:
    """Calls `call(*arguments, options)`, and copies its result to `out`, which operators do not take."""
    if dtype_of(options.get("out_dtype", out.dtype)) != out.dtype:
        raise TypeError(f"out is {out.dtype}, but must be {options['out_dtype']}")
    with torch.autocast("cuda" if out.is_cuda else "cpu", enabled=False):  # PyTorch never casts a call with out=.
        result = call(*arguments, {**options, "out_dtype": out.dtype})
    if out.shape != result.shape:
        raise ValueError(f"out has the shape {tuple(out.shape)}, but must have {tuple(result.shape)}")
    if out.device != result.device:
        raise ValueError(f"out is on {out.device}, but the operands are on {result.device}")
    return out.copy_(result)
