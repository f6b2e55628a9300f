"""The drop-in layers. They never break a program that worked: what heddle cannot take stays with PyTorch."""

from __future__ import annotations

import functools
import sys
import types
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import _get_current_function_mode_stack

from heddle import _operations
from heddle._torch import report, routes
from heddle._torch.autocast import CASTABLE, autocast_dtype
from heddle._torch.matmul import run_matmul, run_routed
from heddle._torch.routes import OPERATOR, route_for

_FLOATS = frozenset((torch.bfloat16, torch.float16, torch.float32, torch.float64))
_BYTES = frozenset((torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8))
_MOST_DIMENSIONS = 16
_COMPILER_TRACES_MODES = bool(torch.__version__ >= "2.6")

WRAPPED = "its forward was wrapped earlier, and may call PyTorch's; replace the layers before wrapping them"


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """torch.nn.Linear on heddle's kernels, with the same arguments, parameters and state dict.

    A call that heddle cannot take goes to PyTorch's own linear, and the logger "heddle.torch" says why at level INFO.
    """

    __module__ = "heddle.torch"  # Pickled models then name the public module.

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def __prepare_scriptable__(self) -> Linear:
        _warn_of_torchscript()
        return self


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """torch.nn.functional.linear, by heddle where it can be. The graphs of torch.fx name this function."""
    if torch.jit.is_scripting():  # TorchScript compiles only the branch that it takes.
        return functional.linear(x, weight, bias)
    else:
        return _linear(x, weight, bias)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    tensors = (x, weight) if bias is None else (x, weight, bias)
    route = route_for(tensors)
    if route is OPERATOR:
        if routes.is_symbolic(tensors):
            return routes.record(linear, tensors, x, weight, bias)
        if _only_default_device_is_set(tensors):
            with torch._C.DisableTorchFunction():
                return _linear(x, weight, bias)
        reason = _why_not_in_this_mode() or _why_not_these_kinds(tensors) or _why_not(x, weight, bias)
    else:
        reason = _why_not(x, weight, bias) or _why_not_these_extents(x, weight, bias)

    if reason is None:
        options = {} if bias is None else {"c": bias, "beta": 1.0}
        if route is OPERATOR or x.dtype in _BYTES:
            return run_matmul(x, weight, True, None, options)
        return run_routed(route, x, weight, True, None, options)
    report.leave("product", reason)
    return functional.linear(x, weight, bias)


def _only_default_device_is_set(tensors: Sequence[Tensor]) -> bool:
    """torch.set_default_device is a mode that slows each look at a tensor, though it has no bearing on a product."""
    if is_dynamo_compiling() or not routes.function_modes() or any(type(x) not in routes.PLAIN_TYPES for x in tensors):
        return False
    return all(type(mode).__name__ == "DeviceContext" for mode in _get_current_function_mode_stack())


def _why_not_in_this_mode() -> str | None:
    if is_dynamo_compiling() and not _COMPILER_TRACES_MODES:
        return None
    # PyTorch's own modes trace or observe, but a user's may change what functional.linear computes.
    for mode in _get_current_function_mode_stack():
        if not type(mode).__module__.startswith("torch."):
            return "a TorchFunctionMode is active"
    if is_dynamo_compiling():
        return None
    if torch.jit.is_tracing():
        _warn_of_torchscript()
        return "TorchScript is tracing"
    return "ONNX has no heddle operators" if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export() else None


def _why_not_these_kinds(tensors: Sequence[Tensor]) -> str | None:
    for tensor in tensors:
        if routes.is_foreign(tensor):
            return f"a tensor is a {type(tensor).__name__}"
        if tensor.is_nested or tensor.layout is not torch.strided:
            return "a tensor is nested or sparse"
        if not is_dynamo_compiling() and type(tensor) in routes.PLAIN_TYPES and any(getattr(tensor, "names", ())):
            return "a tensor has named dimensions"
    return None


def _why_not(x: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
    device, dtype = x.device, x.dtype
    if weight.device != device or (bias is not None and bias.device != device):
        if weight.is_meta and not x.is_meta:  # PyTorch would give uninitialised memory.
            raise ValueError(f"x is on {device}, but the weight is on meta, where it has no values")
        return "the tensors are on different devices"
    if not _runs_on(device):
        return f"heddle does not run on {device}"
    if (dtype not in _FLOATS or weight.dtype is not dtype) and not _takes_unusual_dtypes(x, weight):
        return f"x is {dtype} and the weight is {weight.dtype}"
    if bias is not None and (bias.dtype not in _FLOATS or bias.dim() > 1):
        return "the bias is not a vector of floats"
    if weight.dim() != 2 or not 0 < x.dim() <= _MOST_DIMENSIONS:
        return f"x has {x.dim()} dimensions and the weight has {weight.dim()}"
    return None


def _takes_unusual_dtypes(x: Tensor, weight: Tensor) -> bool:
    if autocast_dtype(x) is not None:
        return x.dtype in CASTABLE and weight.dtype in CASTABLE
    # On a GPU PyTorch's linear has no 8-bit product, so heddle's cannot change a result.
    return bool(x.is_cuda) and x.dtype in _BYTES and weight.dtype in _BYTES


def _why_not_these_extents(x: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
    """Leaves a mismatch to PyTorch, so that a program gets the exception that it expects."""
    outputs, inputs = weight.shape
    if x.shape[-1] != inputs or (bias is not None and bias.numel() not in (1, outputs)):
        return "the shapes do not match"
    return None


@functools.cache
def _supports(device: torch.device) -> bool:
    if device.type != "cuda":
        return device.type in ("cpu", "meta")
    # Fake tensors can be on a GPU that this machine lacks.
    exists = device.index < torch.cuda.device_count()
    return torch.version.hip is None and (not exists or torch.cuda.get_device_capability(device) >= (8, 0))


def _runs_on(device: torch.device) -> bool:
    return _supports(device)


# This is what torch.compiler.assume_constant_result does, without the seconds that it takes to import the compiler.
_runs_on._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_hopper(device: torch.device) -> bool:
    if device.type != "cuda":
        return _operations.emulated_arch == "sm_90"
    return _is_hopper_gpu(device)


is_hopper._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.cache
def _is_hopper_gpu(device: torch.device) -> bool:
    return bool(device.index >= torch.cuda.device_count() or torch.cuda.get_device_capability(device) == (9, 0))


def why_not_here(tensors: Sequence[Tensor]) -> str | None:
    """The reasons that do not depend on the operation, for one that has only a first derivative in reverse mode."""
    if route_for(tensors) is OPERATOR:
        if routes.is_symbolic(tensors):
            return "torch.fx is tracing"
        if reason := _why_not_in_this_mode() or _why_not_these_kinds(tensors):
            return reason
        if any(type(tensor).__name__ == "DTensor" for tensor in tensors):
            return "a tensor is a DTensor"
        if not is_dynamo_compiling() and (routes.transforms_are_active() or forward_ad._current_level >= 0):
            return "torch.func or forward mode is active"
    device = tensors[0].device
    if any(tensor.device != device for tensor in tensors):
        return "the tensors are on different devices"
    return None if _runs_on(device) else f"heddle does not run on {device}"


def _warn_of_torchscript() -> None:
    warnings.warn(
        "TorchScript gets PyTorch's own linear in the place of heddle's, so that a saved module loads anywhere; "
        "torch.compile and torch.export keep heddle's",
        stacklevel=2,
    )


def replace_linears(model: torch.nn.Module) -> torch.nn.Module:
    """Makes each torch.nn.Linear of the model a heddle.torch.Linear in place, and returns the model.

    Parameters, hooks and optimisers are untouched. Subclasses are left, since they may compute something else. One
    warning names the modules whose products will stay with PyTorch, and says why.
    """
    warn_of_bypassed(model, replace_each(model))
    return model


def replace_each(model: torch.nn.Module) -> list[tuple[torch.nn.Module, str]]:
    """Returns the modules in which heddle will be bypassed, each with the reason."""
    reasons = [(x, _replace(x) if type(x) is torch.nn.Linear else _why_bypassed(x)) for x in model.modules()]
    return [(module, reason) for module, reason in reasons if reason is not None]


def warn_of_bypassed(
    model: torch.nn.Module,
    bypassed: Sequence[tuple[torch.nn.Module, str]],
    heading: str = "heddle will be bypassed in these modules, which stay with PyTorch",
) -> None:
    name_of = {id(module): name or "the model" for name, module in model.named_modules()}
    names: dict[str, list[str]] = {}
    for module, reason in bypassed:
        names.setdefault(reason, []).append(name_of[id(module)])
    if names:
        lines = "".join(f"\n  {listed(each)}: {reason}" for reason, each in names.items())
        warnings.warn(f"{heading}:{lines}", stacklevel=3)


def change_class(layer: torch.nn.Module, new: type[torch.nn.Module]) -> bool:
    """Returns whether the new class's forward is sure to be called."""
    old = types.MethodType(type(layer).forward, layer)
    layer.__class__ = new
    # A library that wraps a layer's forward, as Hugging Face's accelerate does, keeps the old method in an attribute.
    kept = [name for name, value in vars(layer).items() if isinstance(value, types.MethodType) and value == old]
    for name in kept:
        setattr(layer, name, types.MethodType(new.forward, layer))
    return bool(kept) or "forward" not in vars(layer)


def restore_classes(model: torch.nn.Module, stock: Mapping[type, type]) -> None:
    """`stock` has the class that each of heddle's took the place of."""

    def restored(kind: type) -> type:
        # Parametrisations and FSDP give a module a new class, which they derive from the one that it had.
        if kind.__module__.startswith("torch.") and issubclass(kind, tuple(stock)):
            return type(kind.__name__, tuple(map(restored, kind.__bases__)), dict(vars(kind)))
        return stock.get(kind, kind)

    for module in model.modules():
        if (kind := restored(type(module))) is not type(module):
            change_class(module, kind)


def _replace(layer: torch.nn.Linear) -> str | None:
    """Returns why heddle will be bypassed all the same, if it will."""
    if not change_class(layer, Linear):
        return WRAPPED
    parameters = list(layer.parameters(recurse=False))
    if any(x.is_complex() for x in parameters):
        return "it is complex"
    return _why_not_these_kinds(parameters)


def _why_bypassed(module: torch.nn.Module) -> str | None:
    if isinstance(module, torch.nn.MultiheadAttention):
        return "MultiheadAttention multiplies by its weights without calling a layer"
    if isinstance(module, torch.nn.TransformerEncoderLayer) and module.self_attn.batch_first:
        return (
            "in eval mode, TransformerEncoderLayer's fast path does not call its layers; "
            "torch.backends.mha.set_fastpath_enabled(False) turns that off"
            if torch.backends.mha.get_fastpath_enabled()
            else None
        )
    # The last of these is MultiheadAttention's own output layer, which is reported with it.
    known = Linear, torch.nn.modules.linear.NonDynamicallyQuantizableLinear
    if isinstance(module, torch.nn.Linear) and not isinstance(module, known):
        return f"{type(module).__name__} is a subclass of Linear, and may compute something else"
    return None


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
