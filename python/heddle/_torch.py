"""PyTorch's tensors: the shortest route that is right for each call, and the gradients.

A plain eager call goes straight to C++. One that needs a gradient goes through an autograd function, which costs a
fraction of an operator's dispatch. Whatever else PyTorch has to see goes through the operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from heddle._torch_operators import autocast, dtype_of, run, run_matmul

_PLAIN = (Tensor, torch.nn.Parameter)
_ADDED = ("c", "a_scale", "b_scale")
_DTYPES = ("out_dtype", "intermediate")


def _assume_so() -> bool:
    return True


# These are private to PyTorch. If a release drops one, calls take the operators' route, which is always right.
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", _assume_so)
_function_modes = getattr(torch._C, "_is_torch_function_mode_enabled", _assume_so)
_transforms = getattr(torch._C, "_are_functorch_transforms_active", _assume_so)
_tracing = getattr(torch._C, "_is_tracing", _assume_so)
_any_autocast = getattr(torch._C, "_is_any_autocast_enabled", _assume_so)


def _tensors(factors: Sequence[Any], out: Any, options: dict[str, Any]) -> list[Any]:
    """All that should be tensors."""
    found = [*factors] if out is None else [*factors, out]
    for keyword, value in options.items():
        if keyword in _ADDED:
            found.append(value)
        elif keyword in ("inputs", "outputs"):
            found += [x for x in value.values() if not isinstance(x, float)]
    return found


def _route(tensors: Sequence[Any]) -> str:
    """One of "direct", "autograd" and "operator"."""
    if is_dynamo_compiling():
        return "operator"
    if getattr(forward_ad, "_current_level", 0) >= 0:
        _refuse_tangents(tensors)
    if _dispatch_modes() or _function_modes() or _transforms() or _tracing():
        return "operator"
    needs_gradient = False
    for tensor in tensors:
        if type(tensor) not in _PLAIN or tensor.is_neg() or tensor.is_meta:
            return "operator"
        needs_gradient = needs_gradient or tensor.requires_grad
    return "autograd" if needs_gradient and is_grad_enabled() else "direct"


def multiply(a: Tensor, b: Tensor, transposed: bool, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    route = _route((a, b) if out is None and not options else _tensors((a, b), out, options))
    if route == "operator":
        flip = transposed and isinstance(b, Tensor) and b.dim() > 1
        return _dispatch("matmul", (a, b.mT if flip else b), out, options)
    if _any_autocast() and out is None:
        (a, b), c = autocast((a, b), options.get("c"), options.get("out_dtype"))
        options = options if c is None else {**options, "c": c}
    if route == "autograd":
        _require_gradient("matmul", a, out, options)
        return _Product.apply(a, b, options.get("c"), transposed, options)
    result = run_matmul(a, b, transposed, out, options)
    if out is not None or "outputs" in options:
        _mark_changed(out, options)
    return result


def operate(name: str, factors: Sequence[Tensor], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    """chain or conv."""
    if _route(_tensors(factors, out, options)) != "direct":
        return _dispatch(name, factors, out, options)
    result = run(name, factors if out is not None else autocast(factors, None, None)[0], out, options)
    _mark_changed(out, options)
    return result


def _mark_changed(out: Tensor | None, options: dict[str, Any]) -> None:
    """So that autograd notices if it had saved the old values."""
    for tensor in (out, *options.get("outputs", {}).values()):
        if tensor is not None and not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


def _refuse_tangents(tensors: Sequence[Any]) -> None:
    if any(isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise NotImplementedError("heddle has no forward-mode gradients")


def _require_gradient(name: str, a: Tensor, out: Tensor | None, options: dict[str, Any]) -> None:
    """Some tensor requires a gradient, so there has to be one."""
    if name != "matmul":
        subject = name
    elif out is not None:
        subject = "a product with out="
    elif options.get("epilogue"):
        subject = "a product with an epilogue"
    elif "a_scale" in options or "b_scale" in options:
        subject = "a product with a_scale or b_scale"
    elif a.dtype.itemsize == 1:
        subject = "a product of 8-bit inputs"
    else:
        return
    raise NotImplementedError(
        f"heddle has no gradient for {subject}, but a tensor requires one; detach it, or call under torch.no_grad()"
    )


def _dispatch(name: str, factors: Sequence[Tensor], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    tensors = _tensors(factors, out, options)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"the first operand is a torch.Tensor, so all must be, but one is a {type(tensor).__name__}"
            )
        if type(tensor).__name__ == "DTensor":
            import heddle._torch_sharding  # noqa: F401  It is slow to import, and only DTensor needs it.
    if is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        _require_gradient(name, factors[0], out, options)
    if out is None:
        return _call_operator(name, factors, options)

    if dtype_of(options.get("out_dtype", out.dtype)) != out.dtype:
        raise TypeError(f"out is {out.dtype}, but must be {options['out_dtype']}")
    with torch.autocast(
        "cuda" if out.is_cuda else "cpu", enabled=False
    ):  # As in PyTorch, a call with out= is not cast.
        result = _call_operator(name, factors, {**options, "out_dtype": out.dtype})
    if out.shape != result.shape:
        raise ValueError(f"out has the shape {tuple(out.shape)}, but must have {tuple(result.shape)}")
    return out.copy_(result)


def _call_operator(name: str, factors: Sequence[Tensor], options: dict[str, Any]) -> Tensor:
    flags = {
        "family" if keyword == "kernel" else keyword: dtype_of(value) if keyword in _DTYPES else value
        for keyword, value in options.items()
        if keyword not in (*_ADDED, "inputs", "outputs")
    }
    inputs, outputs = options.get("inputs", {}), options.get("outputs", {})
    operands = list(factors)
    if name == "matmul":
        operands += [options.get(keyword) for keyword in _ADDED]
        if not options.get("epilogue") and not inputs and not outputs:
            flags.pop("epilogue", None)
            return torch.ops.heddle.matmul.default(*operands, **flags)
        name = "fused_matmul"
    arrays = {word: x for word, x in inputs.items() if isinstance(x, Tensor)}
    numbers = {word: x for word, x in inputs.items() if not isinstance(x, Tensor)}
    operands += [",".join([*arrays, *numbers, *outputs]), list(arrays.values()), list(numbers.values())]
    if outputs:
        return getattr(torch.ops.heddle, f"{name}_saving").default(*operands, list(outputs.values()), **flags)
    return getattr(torch.ops.heddle, name).default(*operands, **flags)


def _gradients(
    gradient: Tensor, a: Tensor, b: Tensor, needed: tuple[bool, ...], options: dict[str, Any]
) -> tuple[Tensor | None, Tensor | None]:
    """Those of a and b. They are made by `multiply`, so they have gradients in turn."""
    kept = {flag: options[flag] for flag in ("alpha", "tf32", "sum_order", "kernel") if options.get(flag) is not None}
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
    context.options = {**options, "c": None}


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
        return run_matmul(a, b, transposed, None, options)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _backward(context, gradient, context.transposed)


def _save_operator(ctx: Any, inputs: tuple[Any, ...], keyword_only_inputs: dict[str, Any], output: Tensor) -> None:
    a, b, c, a_scale, b_scale = inputs
    scales = {} if a_scale is None and b_scale is None else {"a_scale": None}
    _require_gradient("matmul", a, None, scales)
    _save(ctx, a, b, c, {**keyword_only_inputs, "kernel": keyword_only_inputs["family"]})


def _operator_backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return _backward(context, gradient)[: len(context.needs_input_grad)]


torch.library.register_autograd("heddle::matmul", _operator_backward, setup_context=_save_operator)
