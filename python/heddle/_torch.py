"""PyTorch's tensors: the shortest route that is right for each call, and the gradients.

A plain eager call goes straight to C++. One that needs a gradient goes through an autograd function, which costs a
fraction of an operator's dispatch. Whatever else PyTorch has to see goes through the operators.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from heddle._torch_operators import FLAGS, autocast, dtype_of, run

_PLAIN = (Tensor, torch.nn.Parameter)


def _assume_so() -> bool:
    return True


# These are private to PyTorch. If a release drops one, calls take the operators' route, which is always right.
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", _assume_so)
_function_modes = getattr(torch._C, "_is_torch_function_mode_enabled", _assume_so)
_transforms = getattr(torch._C, "_are_functorch_transforms_active", _assume_so)
_tracing = getattr(torch._C, "_is_tracing", _assume_so)
_any_autocast = getattr(torch._C, "_is_any_autocast_enabled", _assume_so)


def _tensors(a: Tensor, b: Tensor, out: Tensor | None, options: dict[str, Any]) -> dict[str, Any]:
    named = {"a": a, "b": b} if out is None else {"a": a, "b": b, "out": out}
    for keyword, value in options.items():
        if keyword in ("c", "a_scale", "b_scale"):
            named[keyword] = value
        elif keyword in ("inputs", "outputs"):
            named.update({f"{keyword}['{name}']": x for name, x in value.items() if not isinstance(x, float)})
    return named


def multiply(a: Tensor, b: Tensor, transposed: bool, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if is_dynamo_compiling() or _dispatch_modes() or _function_modes() or _transforms() or _tracing():
        return _dispatch(a, b, transposed, out, options)
    needs_gradient = False
    for tensor in (a, b) if out is None and not options else _tensors(a, b, out, options).values():
        if type(tensor) not in _PLAIN or tensor.is_neg() or tensor.is_meta:
            return _dispatch(a, b, transposed, out, options)
        needs_gradient = needs_gradient or tensor.requires_grad
    if getattr(forward_ad, "_current_level", 0) >= 0:
        _refuse_tangents(a, b, out, options)
    if _any_autocast() and out is None:
        a, b, c = autocast(a, b, options.get("c"), options.get("out_dtype"))
        if c is not None:
            options["c"] = c
    if needs_gradient and is_grad_enabled():
        _require_gradient(a, out, options)
        return _Product.apply(a, b, options.get("c"), transposed, options)
    result = run(a, b, transposed, out, options)
    if out is not None or "outputs" in options:
        _mark_changed(out, options)
    return result


def _mark_changed(out: Tensor | None, options: dict[str, Any]) -> None:
    """So that autograd notices if it had saved the old values."""
    for tensor in (out, *options.get("outputs", {}).values()):
        if tensor is not None and not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


def _refuse_tangents(a: Tensor, b: Tensor, out: Tensor | None, options: dict[str, Any]) -> None:
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in _tensors(a, b, out, options).values()):
        raise NotImplementedError("heddle has no forward-mode gradients")


def _require_gradient(a: Tensor, out: Tensor | None, options: dict[str, Any]) -> None:
    """Some tensor requires a gradient, so there has to be one."""
    if out is not None:
        obstacle = "out="
    elif options.get("epilogue"):
        obstacle = "an epilogue"
    elif "a_scale" in options or "b_scale" in options:
        obstacle = "a_scale or b_scale"
    elif a.dtype.itemsize == 1:
        obstacle = "8-bit inputs"
    else:
        return
    raise NotImplementedError(
        f"heddle has no gradient for a product with {obstacle}, but a tensor requires one; "
        "detach it, or call under torch.no_grad()"
    )


def _dispatch(a: Tensor, b: Tensor, transposed: bool, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    tensors = _tensors(a, b, out, options)
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}, but must be a torch.Tensor like the first operand")
        if type(tensor).__name__ == "DTensor":
            import heddle._torch_sharding  # noqa: F401  It is slow to import, and only DTensor needs it.
    if not is_dynamo_compiling() and getattr(forward_ad, "_current_level", 0) >= 0:
        _refuse_tangents(a, b, out, options)
    if is_grad_enabled() and any(tensor.requires_grad for tensor in tensors.values()):
        _require_gradient(a, out, options)

    flags = {"family" if flag == "kernel" else flag: options[flag] for flag in FLAGS if flag in options}
    if "out_dtype" in flags:
        flags["out_dtype"] = dtype_of(flags["out_dtype"])
    if out is not None:
        if flags.setdefault("out_dtype", out.dtype) != out.dtype:
            raise TypeError(f"out is {out.dtype}, but must be {flags['out_dtype']}")
        if _any_autocast_on(a):  # As in PyTorch, a call with out= is not cast.
            with torch.autocast(a.device.type, enabled=False):
                return _dispatch(a, b, transposed, out, options)
    operands = (a, b.mT if transposed and b.dim() > 1 else b, *[options.get(x) for x in ("c", "a_scale", "b_scale")])
    if options.get("epilogue") or options.get("inputs") or options.get("outputs"):
        result = _fused(operands, options, flags)
    else:
        result = torch.ops.heddle.matmul.default(*operands, **flags)
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError(f"out has the shape {tuple(out.shape)}, but must have {tuple(result.shape)}")
    return out.copy_(result)


def _any_autocast_on(tensor: Tensor) -> bool:
    return tensor.device.type in ("cpu", "cuda") and bool(torch.is_autocast_enabled(tensor.device.type))


def _fused(operands: tuple[Tensor | None, ...], options: dict[str, Any], flags: dict[str, Any]) -> Tensor:
    inputs, outputs = options.get("inputs", {}), options.get("outputs", {})
    arrays = {name: x for name, x in inputs.items() if isinstance(x, Tensor)}
    numbers = {name: x for name, x in inputs.items() if not isinstance(x, Tensor)}
    names = ",".join([*arrays, *numbers, *outputs])
    arguments = (*operands, options.get("epilogue", ""), names, list(arrays.values()), list(numbers.values()))
    if outputs:
        return torch.ops.heddle.fused_matmul_saving.default(*arguments, list(outputs.values()), **flags)
    return torch.ops.heddle.fused_matmul.default(*arguments, **flags)


def _gradients(
    gradient: Tensor, a: Tensor, b: Tensor, needed: tuple[bool, ...], options: dict[str, Any]
) -> tuple[Tensor | None, Tensor | None]:
    """Those of a and b. They are made by `multiply`, so they have gradients in turn."""
    kept = {flag: options[flag] for flag in ("alpha", "tf32", "order", "kernel") if options.get(flag) is not None}
    if gradient.dtype != a.dtype:
        gradient = gradient.to(a.dtype)
    left, right = a, b
    if b.dim() == 1:
        right, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.dim() == 1:
        left, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)

    of_a = of_b = None
    if needed[0]:
        of_a = _summed(multiply(gradient, right, True, None, kept), left)
        of_a = of_a.squeeze(0) if a.dim() == 1 else of_a
    if needed[1]:
        if right.dim() == 2 and left.dim() > 2:  # The sum over the batch is then part of K.
            left, gradient = left.flatten(0, -2), gradient.flatten(0, -2)
        if right.stride(-1) != 1:  # A weight's gradient is wanted in the weight's own order.
            of_b = _summed(multiply(gradient.mT, left, False, None, kept).mT, right)
        else:
            of_b = _summed(multiply(left.mT, gradient, False, None, kept), right)
        of_b = of_b.squeeze(-1) if b.dim() == 1 else of_b
    return of_a, of_b


def _summed(gradient: Tensor, like: Tensor) -> Tensor:
    return gradient if gradient.shape == like.shape else gradient.sum_to_size(like.shape)


def _save(context: Any, a: Tensor, b: Tensor, c: Tensor | None, options: dict[str, Any]) -> None:
    context.save_for_backward(a, b)
    context.c_shape = None if c is None else c.shape
    context.options = {flag: options[flag] for flag in FLAGS if flag in options}


def _backward(context: Any, gradient: Tensor, transposed: bool = False) -> tuple[Tensor | None, ...]:
    a, b = context.saved_tensors
    transposed = transposed and b.dim() > 1
    needed = context.needs_input_grad
    of_a, of_b = _gradients(gradient, a, b.mT if transposed else b, needed, context.options)
    of_c = None
    if context.c_shape is not None and needed[2]:
        of_c, beta = gradient.sum_to_size(context.c_shape), context.options["beta"]
        of_c = of_c if beta == 1 else of_c * beta
    return of_a, of_b.mT if transposed and of_b is not None else of_b, of_c, None, None


class _Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, a: Tensor, b: Tensor, c: Tensor | None, transposed: bool, options: dict[str, Any]
    ) -> Tensor:
        _save(context, a, b, c, options)
        context.transposed = transposed
        return run(a, b, transposed, None, options)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(context, gradient, context.transposed)


def _save_operator(ctx: Any, inputs: tuple[Any, ...], keyword_only_inputs: dict[str, Any], output: Tensor) -> None:
    a, b, c, a_scale, b_scale = inputs
    scales = {} if a_scale is None and b_scale is None else {"a_scale": None}
    _require_gradient(a, None, scales)
    _save(ctx, a, b, c, {**keyword_only_inputs, "kernel": keyword_only_inputs["family"]})


def _operator_backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _backward(context, gradient)[: len(context.needs_input_grad)]


torch.library.register_autograd("heddle::matmul", _operator_backward, setup_context=_save_operator)
