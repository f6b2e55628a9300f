"""What an operator consists of, and its registration with each part of PyTorch."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.utils import flop_counter
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves, tree_map

from heddle._torch.autocast import cast_operands
from heddle._torch.routes import are_plain, transforms_are_active

Compute = Callable[[], "Tensor"]


@dataclasses.dataclass(frozen=True)
class Operator:
    """One operator of torch.ops.heddle. Each function takes the schema's arguments, after any that it is said to."""

    name: str
    parameters: str
    kernel: Callable[..., Any]
    # Gives an empty tensor like the result. Its extents may be symbolic, which is why C++ cannot do this.
    fake: Callable[..., Any]
    # Takes the shapes of tensors in their place.
    flops: Callable[..., int]
    # How many of the first arguments are multiplied, and whether the next is added. Autocast casts those.
    factors: int
    has_addend: bool = False
    # Takes a `Compute` that gives the result, and wraps it in an autograd function. By default a gradient is an error.
    autograd: Callable[..., Tensor] | None = None
    # As for torch.library.register_vmap. By default the operator is called in a loop.
    vmap: Callable[..., tuple[Tensor, int]] | None = None
    # Writes to the keyword `out`. Inductor's code calls it, which saves the dispatcher's time and an allocation.
    launch: Callable[..., Any] | None = None
    # An operator that only another's gradient calls may give several tensors.
    results: str = "Tensor"


DEFINED: dict[torch._ops.OpOverload, Operator] = {}

_library = torch.library.Library("heddle", "FRAGMENT")


def define(operator: Operator) -> torch._ops.OpOverload:
    name = operator.name
    _library.define(f"{name}({operator.parameters}) -> {operator.results}", tags=torch.Tag.pt2_compliant_tag)
    overload = getattr(torch.ops.heddle, name).default
    DEFINED[overload] = operator

    _library.impl(name, operator.kernel, "CompositeExplicitAutograd")
    _library.impl(name, functools.partial(_autograd_kernel, operator, overload), "Autograd", with_keyset=True)
    for key in ("AutocastCPU", "AutocastCUDA") if operator.factors else ():
        keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
        _library.impl(name, functools.partial(_autocast_kernel, operator, overload, keys), key)
    torch.library.register_fake(overload, functools.partial(_fake_kernel, operator), lib=_library)
    if torch.__version__ >= "2.7":  # Earlier, such a rule fails under nested transforms, so PyTorch's own loop serves.
        torch.library.register_vmap(overload, operator.vmap or functools.partial(_loop, overload), lib=_library)
    _count_flops(overload.overloadpacket, operator.flops)
    if operator.launch is not None:
        # Inductor's cache keeps code that names this attribute, so its name and its arguments must not change.
        overload.launch = operator.launch
    return overload


def flags_of(options: dict[str, Any]) -> dict[str, Any]:
    """An operator's keywords for a function's. They say family, since Inductor cannot pass on one named kernel."""
    return {"family" if keyword == "kernel" else keyword: value for keyword, value in options.items()}


def options_of(flags: dict[str, Any]) -> dict[str, Any]:
    return {"kernel" if flag == "family" else flag: value for flag, value in flags.items() if value is not None}


def padded(operands: Sequence[Any], count: int) -> tuple[Any, ...]:
    """The first `count` operands. PyTorch leaves out the last ones if they are None, and this puts them back."""
    return (*operands, *[None] * count)[:count]


def requires_gradient(arguments: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in _tensors_among(arguments))


def _tensors_among(arguments: Sequence[Any]) -> list[Tensor]:
    return [x for x in tree_leaves(arguments) if isinstance(x, Tensor)]


def _fake_kernel(operator: Operator, /, *arguments: Any, **flags: Any) -> Tensor:
    # Inductor is slow to import. If it is in use, it has been imported by now and has not yet lowered this call.
    if "torch._inductor.lowering" in sys.modules:
        import heddle._torch.inductor  # noqa: F401

    # One meta tensor among real ones also leads here, and an empty result would pass for a real one.
    first, *others = _tensors_among(arguments)
    for tensor in others:
        if tensor.device != first.device and not (tensor.is_cpu and tensor.dim() == 0):
            raise ValueError(f"the first operand is on {first.device}, but another is on {tensor.device}")
    return operator.fake(*arguments, **flags)


def _autocast_kernel(
    operator: Operator, overload: torch._ops.OpOverload, keys: torch._C.DispatchKeySet, /, *arguments: Any, **flags: Any
) -> Tensor:
    others = list(arguments[operator.factors :])
    has_c = operator.has_addend and bool(others)
    factors, c = cast_operands(arguments[: operator.factors], others[0] if has_c else None, flags.get("out_dtype"))
    if has_c:
        others[0] = c
    with torch._C._ExcludeDispatchKeyGuard(keys):
        return overload(*factors, *others, **flags)


def _autograd_kernel(
    operator: Operator, overload: torch._ops.OpOverload, keys: torch._C.DispatchKeySet, /, *arguments: Any, **flags: Any
) -> Tensor:
    """Works as an ATen operator's does, on one level of torch.func at a time. register_autograd's fails under those.

    It applies an autograd function even if no tensor requires a gradient, since nothing cheaper shows a tangent.
    """
    autograd = operator.autograd or functools.partial(without_gradient, operator.name)
    if are_plain(keys):
        return autograd(functools.partial(operator.kernel, *arguments, **flags), *arguments, **flags)

    def redispatch() -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keys & torch._C._after_autograd_keyset, *arguments, **flags)

    if not transforms_are_active():
        return autograd(redispatch, *arguments, **flags)

    # An autograd function turns both modes off while it computes, but the outer transforms still need them.
    reverse_mode, forward_mode = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def redispatch_to_outer_transforms() -> Tensor:
        with torch.set_grad_enabled(reverse_mode), forward_ad._set_fwd_grad_enabled(forward_mode):
            return redispatch()

    with enable_single_level_autograd_function():
        return autograd(redispatch_to_outer_transforms, *arguments, **flags)


def single_level(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """The function's `apply` without its wrapper in Python, which is slow and would start torch.func's levels anew."""
    apply: Callable[..., Tensor] = super(torch.autograd.Function, function).apply
    return apply


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, subject: str, compute: Compute, *tensors: Tensor) -> Tensor:
        context.subject = subject
        return compute()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> None:
        raise NotImplementedError(f"heddle has no gradient for {context.subject}")

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> None:
        raise NotImplementedError(f"heddle has no forward-mode gradient for {context.subject}")


_apply_no_gradient = single_level(_NoGradient)


def without_gradient(subject: str, compute: Compute, /, *arguments: Any, **flags: Any) -> Tensor:
    """Makes a gradient through the result an error, where PyTorch would take it for zero."""
    return _apply_no_gradient(subject, compute, *_tensors_among(arguments))


def _loop(
    overload: torch._ops.OpOverload, info: Any, axes: Any, /, *arguments: Any, **flags: Any
) -> tuple[Tensor, int]:
    for parameter, axis in zip(overload._schema.arguments, axes, strict=False):
        if parameter.alias_info is not None and None in tree_leaves(axis):
            raise ValueError("under vmap each output must be mapped too, or every sample would write the same memory")

    def sample(index: int) -> Tensor:
        picked = tree_map(lambda x, axis: x if axis is None else x.select(axis, index), arguments, axes)
        return overload(*picked, **flags)

    return tree_map(lambda *each: torch.stack(each), *(sample(index) for index in range(info.batch_size))), 0


def _count_flops(packet: torch._ops.OpOverloadPacket, flops: Callable[..., int]) -> None:
    flop_counter.register_flop_formula(packet)(flops)
    # A counter copies the formulas when it is made, and the first call to heddle may come from inside one.
    for mode in _get_current_dispatch_mode_stack():
        counter = getattr(mode, "counter", mode)
        if isinstance(counter, flop_counter.FlopCounterMode):
            counter.flop_registry.setdefault(packet, flop_counter.flop_registry[packet])
