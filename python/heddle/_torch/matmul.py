"""heddle::matmul and heddle::fused_matmul, which serve `matmul` and `linear`.

A call's `options` are the keywords of `heddle.matmul` that are not None, with `beta` wherever there is a `c`.
`transposed` takes b as a linear layer stores its weight, which saves making a view of it.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from heddle import _core
from heddle._arrays import with_dtype_names
from heddle._torch import routes
from heddle._torch.autocast import any_autocast, cast_operands
from heddle._torch.definition import Compute, Operator, define, options_of, single_level, without_gradient
from heddle._torch.epilogues import SUM_FLAGS, call_fused, define_fused, shape_after, typed_flags, with_traced_scalars
from heddle._torch.routes import AUTOGRAD, DIRECT, OPERATOR, route_for
from heddle._torch.tensors import DTYPES, LIBRARY, dtype_of, factor_dtype_name, mark_changed

_ADDED = ("c", "a_scale", "b_scale")
_NUMBERS = ("alpha", "beta")

# Calls


def run_matmul(a: Tensor, b: Tensor, transposed: bool, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if out is None and not options:
        tensors: Sequence[Any] = a, b
    else:
        options = with_traced_scalars(options) if is_dynamo_compiling() else options
        tensors = routes.tensors_in((a, b), out, options)
    route = route_for(tensors)
    if route is OPERATOR:
        if routes.is_symbolic(tensors):
            return routes.record(run_matmul, tensors, a, b, transposed, out, options)
        routes.check_operands(tensors, out, options)
    if route is not DIRECT and (subject := lacks_gradient(a, out, options)):
        routes.refuse_gradient(subject, tensors)
    if route is AUTOGRAD and _is_fused(options):
        route = OPERATOR
    for keyword in _NUMBERS if options else ():
        if type(options.get(keyword, 1.0)) is not float:
            options = {**options, keyword: _number(keyword, options[keyword], route)}
            route = OPERATOR if isinstance(options[keyword], Tensor) else route
    return run_routed(route, a, b, transposed, out, options)


def run_routed(
    route: str, a: Tensor, b: Tensor, transposed: bool, out: Tensor | None, options: dict[str, Any]
) -> Tensor:
    """`run_matmul` for arguments that are known to be sound."""
    if out is None and (route is OPERATOR or any_autocast()):
        (a, b), c = cast_operands((a, b), options.get("c"), options.get("out_dtype"))
        options = options if c is None else {**options, "c": c}
    if route is AUTOGRAD:
        compute = functools.partial(_launch, a, b, transposed, None, options)
        return _apply_product(a, b, options.get("c"), transposed, options, compute)
    if route is OPERATOR:
        b = b.transpose(-1, -2) if transposed and b.dim() > 1 else b
        return _call_operator(a, b, options) if out is None else routes.deliver(_call_operator, (a, b), out, options)
    result = _launch(a, b, transposed, out, options)
    if out is not None or "outputs" in options:
        mark_changed((out, *options.get("outputs", {}).values()))
    return result


def lacks_gradient(a: Tensor, out: Tensor | None, options: dict[str, Any]) -> str | None:
    """What it is about the call that has no gradient, if anything."""
    if out is not None:
        return "a product with out="
    if ".scale" in options.get("outputs", ()):
        return "a product with out_scale"
    if "a_scale" in options or "b_scale" in options:
        return "a product with a_scale or b_scale"
    return "a product of 8-bit inputs" if a.dtype.itemsize == 1 else None


def _is_fused(options: dict[str, Any]) -> bool:
    return any(len(options.get(keyword) or "") > 0 for keyword in ("epilogue", "inputs", "outputs"))


def _number(keyword: str, value: Any, route: str) -> float | Tensor:
    """Reads alpha or beta now, as it may change before the backward pass. It stays a tensor if PyTorch must see it."""
    if not isinstance(value, Tensor):
        if not isinstance(value, (int, float)) and not hasattr(value, "__float__"):
            raise TypeError(f"{keyword} is a {type(value).__name__}, but must be a number")
        return float(value)
    if value.numel() != 1 or value.is_complex():
        raise TypeError(f"{keyword} is {value.dtype} of the shape {tuple(value.shape)}, but must be one real number")
    if route is OPERATOR or (route is AUTOGRAD and value.requires_grad):
        return value.reshape(())
    return float(value.item())


def _call_operator(a: Tensor, b: Tensor, options: dict[str, Any]) -> Tensor:
    flags = dict(options)
    numbers = {keyword: flags.pop(keyword) for keyword in _NUMBERS if isinstance(flags.get(keyword), Tensor)}
    if numbers and not (lacks_gradient(a, None, options) or _is_fused(flags)):
        dtype = dtype_of(options.get("out_dtype", a.dtype))
        if dtype.is_floating_point and dtype.itemsize > 1:
            return _scaled_by_tensors(a, b, dtype, options)
    if numbers:  # The schema has floats for them, so they travel as inputs, under names that no expression can spell.
        flags["inputs"] = {**flags.get("inputs", {}), **{f".{keyword}": x for keyword, x in numbers.items()}}
    operands = [a, b, *[flags.pop(keyword, None) for keyword in _ADDED]]
    if _is_fused(flags):
        return call_fused("fused_matmul", operands, flags)
    for keyword in "epilogue", "inputs", "outputs":
        flags.pop(keyword, None)
    return _MATMUL(*operands, **typed_flags(flags))


def _scaled_by_tensors(a: Tensor, b: Tensor, dtype: torch.dtype, options: dict[str, Any]) -> Tensor:
    """Applies alpha and beta with PyTorch's operators, which give them gradients, in the type that a kernel would."""
    rest = dict(options)
    alpha, beta, c = rest.pop("alpha", 1.0), rest.pop("beta", 0.0), rest.pop("c", None)
    for number in alpha, beta:
        if isinstance(number, Tensor) and number.device != a.device and not number.is_cpu:
            raise ValueError(f"alpha or beta is on {number.device}, but the operands are on {a.device}")
    wide = torch.float64 if torch.float64 in (a.dtype, dtype) else torch.float32
    result = _call_operator(a, b, {**rest, "out_dtype": wide}) * alpha
    if c is not None:
        result = result + c.to(wide).expand_as(result) * beta
    return result.to(dtype)


# Kernels


def allows_tf32() -> bool:
    if hasattr(torch.backends, "fp32_precision"):  # From 2.9 on, the older switch refuses to be mixed with this one.
        return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
    return bool(torch.backends.cuda.matmul.allow_tf32)


def _launch(a: Tensor, b: Tensor, transposed: bool, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if a.dtype is torch.float32 and a.is_cuda and "tf32" not in options:
        options = {**options, "tf32": allows_tf32()}
    return _core.matmul(
        LIBRARY, a, b, transposed, out, with_dtype_names(options) if "out_dtype" in options else options
    )


def _kernel(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    *,
    out: Tensor | None = None,
    **flags: Any,
) -> Tensor:
    options = options_of(flags) if flags else flags
    if "inputs" in options:
        for keyword in _NUMBERS:
            if f".{keyword}" in options["inputs"]:
                options[keyword] = float(options["inputs"].pop(f".{keyword}"))
    if c is None:
        options.pop("beta", None)
    else:
        options["c"] = c
        options.setdefault("beta", 1.0)
    if a_scale is not None:
        options["a_scale"] = a_scale
    if b_scale is not None:
        options["b_scale"] = b_scale
    return _launch(a, b, False, out, options)


# Shapes


def product_shape(a: Sequence[int], b: Sequence[int]) -> list[int]:
    if not a or not b:
        raise ValueError(f"cannot multiply {tuple(a)} by {tuple(b)}: each needs at least one dimension")
    torch._check(
        a[-1] == b[-min(len(b), 2)], lambda: f"cannot multiply {tuple(a)} by {tuple(b)}: the inner extents differ"
    )
    return [*torch.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


def product_dtype(a: torch.dtype, b: torch.dtype, scaled: bool, out_dtype: torch.dtype | None) -> torch.dtype:
    usual = DTYPES[_core.product_dtype(factor_dtype_name(a), factor_dtype_name(b), scaled)]
    return usual if out_dtype is None else dtype_of(out_dtype)


def product_flops(a: Sequence[int], b: Sequence[int], *others: Any, **flags: Any) -> int:
    return 2 * math.prod(product_shape(a, b)) * a[-1]


def _fake(a: Tensor, b: Tensor, *added: Tensor | None, **flags: Any) -> Tensor:
    dtype = product_dtype(a.dtype, b.dtype, any(scale is not None for scale in added[1:]), flags.get("out_dtype"))
    return a.new_empty(shape_after(flags.get("epilogue"), product_shape(a.shape, b.shape)), dtype=dtype)


def _vmap(info: Any, axes: Sequence[int | None], *operands: Tensor | None, **flags: Any) -> tuple[Tensor, int]:
    """Makes the mapped axis the first of the batch."""
    # Every operand gets that axis, with an extent of 1 if it is not mapped.
    mapped: list[Any] = [
        x if x is None else x.unsqueeze(0) if axis is None else x.movedim(axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    mapped += [None] * (5 - len(mapped))  # PyTorch leaves out the last ones if they are None.
    a, b, c, a_scale, b_scale = mapped
    shape = product_shape(a.shape[1:], b.shape[1:])
    has_m, has_n = a.dim() > 2, b.dim() > 2
    if not has_n:
        b, c = b.unsqueeze(-1), c if c is None else c.unsqueeze(-1)
    if not has_m:
        a, c = a.unsqueeze(-2), c if c is None or c.dim() < 2 else c.unsqueeze(-2)
    if a_scale is not None and a_scale.dim() == 2:
        a_scale = a_scale.unsqueeze(-1)
    if axes[0] is None and axes[1] is None:
        a = a.expand(info.batch_size, *a.shape[1:])

    rank = max(a.dim(), b.dim())
    aligned = (x if x is None else x[(slice(None), *[None] * (rank - x.dim()))] for x in (a, b, c, a_scale, b_scale))
    return _MATMUL(*aligned, **flags).reshape(info.batch_size, *shape), 0


# Gradients


def _product(a: Tensor, b: Tensor, transposed: bool, options: dict[str, Any]) -> Tensor:
    """A product within a gradient. It has gradients in turn, and autocast must not narrow it."""
    with torch._C._DisableAutocast() if any_autocast() else contextlib.nullcontext():
        if routes.is_foreign(a) or routes.is_foreign(b):
            product = torch.matmul(a, b.mT if transposed else b) * options.get("alpha", 1.0)
            return product + options["beta"] * options["c"] if "c" in options else product
        return run_matmul(a, b, transposed, None, options)


def wider(one: torch.dtype, other: torch.dtype) -> torch.dtype:
    """A type that holds both. Each 8-bit type fits in any wider float, though PyTorch will not promote it."""
    if one is other and one.itemsize > 1:
        return one
    if one.itemsize == 1 or other.itemsize == 1:
        return max(one, other, torch.float16, key=lambda dtype: dtype.itemsize)
    return torch.promote_types(one, other)


def _summed(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    return gradient if gradient.shape == shape else gradient.sum_to_size(shape)


def gradient_of_addend(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype, beta: float) -> Tensor:
    summed = _summed(gradient.to(wider(gradient.dtype, dtype)), shape)
    return summed if beta == 1 else summed * beta


def _as_rows(batch: Tensor) -> Tensor:
    return batch.reshape(math.prod(batch.shape[:-1]), batch.shape[-1])


def passed_on(options: dict[str, Any]) -> dict[str, Any]:
    """The options that a product shares with the products of its gradients."""
    return {keyword: options[keyword] for keyword in ("alpha", "tf32", "sum_order", "kernel") if keyword in options}


class Factors(NamedTuple):
    """What the gradients of a product's factors depend on, apart from the values."""

    a_shape: Sequence[int]
    b_shape: Sequence[int]
    dtype: torch.dtype
    b_is_k_major: bool
    transposed: bool = False


def factors_of(a_shape: Sequence[int], b: Tensor, transposed: bool = False) -> Factors:
    is_matrix = b.dim() > 1
    return Factors(
        a_shape, b.shape, b.dtype, is_matrix and bool(b.stride()[-1] == 1) == transposed, transposed and is_matrix
    )


def gradients_of_factors(
    a: Tensor | None, b: Tensor | None, gradient: Tensor, factors: Factors, options: dict[str, Any]
) -> tuple[Tensor | None, Tensor | None]:
    """Each factor is needed only for the other's gradient, which is left out if the factor is None."""
    a_shape, b_shape, factor_dtype, b_is_k_major, transposed = factors
    options = passed_on(options)
    # A wide gradient may hold numbers beyond the factors' range, which the product brings back into it.
    dtype = wider(gradient.dtype, factor_dtype)
    if dtype is not factor_dtype:
        options.pop("kernel", None)  # The family that was asked for may have no kernel for this type.
        a, b = (x if x is None else x.to(dtype) for x in (a, b))
    if dtype is not gradient.dtype:
        gradient = gradient.to(dtype)

    # From here on, both factors are matrices.
    if len(b_shape) == 1:
        b, gradient = b if b is None else b.unsqueeze(-1), gradient.unsqueeze(-1)
    if len(a_shape) == 1:
        a, gradient = a if a is None else a.unsqueeze(0), gradient.unsqueeze(-2)

    of_a = of_b = None
    if b is not None:
        of_a = _summed(_product(gradient, b, not transposed, options), a_shape)
    if a is not None:
        if len(b_shape) <= 2 and len(a_shape) > 2:  # The sum over the batch is then part of K.
            a, gradient = _as_rows(a), _as_rows(gradient)
        # The gradient is wanted in b's own order in memory, or autograd would copy it.
        if b_is_k_major:
            of_b = _product(gradient.transpose(-1, -2), a, False, options)
        else:
            of_b = _product(a.transpose(-1, -2), gradient, False, options)
        if b_is_k_major != transposed:
            of_b = of_b.transpose(-1, -2)
        of_b = _summed(of_b.squeeze(-1) if len(b_shape) == 1 else of_b, b_shape)
    return of_a, of_b


class _Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any,
        a: Tensor,
        b: Tensor,
        c: Tensor | None,
        transposed: bool,
        options: dict[str, Any],
        compute: Compute,
    ) -> Tensor:
        context.save_for_forward(a, b)
        context.set_materialize_grads(False)
        context.options = options if c is None else {**options, "c": None}
        needs_a, needs_b, needs_c = context.needs_input_grad[:3]
        if needs_a or needs_b or needs_c:
            # A frozen layer does not keep its input.
            context.save_for_backward(a if needs_b else None, b if needs_a else None)
            context.factors = factors_of(a.shape, b, transposed)
            if c is not None:
                context.addend = c.shape, c.dtype
        return compute()

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        of_a = of_b = of_c = None
        if gradient is not None:
            if gradient.layout is not torch.strided:
                gradient = gradient.to_dense()
            a, b = context.saved_tensors
            of_a, of_b = gradients_of_factors(a, b, gradient, context.factors, context.options)
            if context.needs_input_grad[2]:
                shape, dtype = context.addend
                of_c = gradient_of_addend(gradient, shape, dtype, context.options.get("beta", 1.0))
        return of_a, of_b, of_c, None, None, None

    @staticmethod
    def jvp(context: Any, of_a: Tensor | None, of_b: Tensor | None, of_c: Tensor | None, *_: None) -> Tensor | None:
        """Tangents come only by the operator's route, on which b is never transposed."""
        # PyTorch turns forward mode off here, which would make a second derivative by an outer jvp zero.
        with forward_ad._set_fwd_grad_enabled(True):
            a, b = (torch._unpack_dual(x, 0).primal for x in context.saved_tensors)
            dtype = dtype_of(context.options.get("out_dtype", a.dtype))
            if not dtype.is_floating_point:
                return None
            options = {**passed_on(context.options), "out_dtype": dtype}
            if of_c is not None:
                beta = context.options.get("beta", 1.0)
                if of_a is None and of_b is None:
                    shape = product_shape(a.shape, b.shape)
                    return (of_c.to(wider(of_c.dtype, dtype)) * beta).to(dtype).expand(shape)
                options.update(c=of_c, beta=beta)
            if of_a is not None:
                options.update(c=_product(of_a.to(a.dtype), b, False, options), beta=1.0)
            if of_b is not None:
                options.update(c=_product(a, of_b.to(b.dtype), False, options))
            return options["c"]


_apply_product = single_level(_Product)


def _autograd(
    compute: Compute,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    **flags: Any,
) -> Tensor:
    if subject := lacks_gradient(a, None, {} if a_scale is None and b_scale is None else {"a_scale": a_scale}):
        tensors = [x for x in (a, b, c, a_scale, b_scale) if x is not None]
        routes.refuse_gradient(subject, tensors)
        return without_gradient(subject, compute, *tensors)
    return _apply_product(a, b, c, False, options_of(flags) if flags else flags, compute)


# The operators

PRODUCT_FLAGS = f"float alpha=1., float beta=1., {SUM_FLAGS}"

_MATMUL = define(
    Operator(
        name="matmul",
        parameters="Tensor a, Tensor b, Tensor? c=None, Tensor? a_scale=None, Tensor? b_scale=None, "
        f"*, {PRODUCT_FLAGS}",
        kernel=_kernel,
        fake=_fake,
        flops=product_flops,
        factors=2,
        has_addend=True,
        autograd=_autograd,
        vmap=_vmap,
        launch=_kernel,
    )
)

define_fused(
    Operator(
        name="fused_matmul",
        parameters="Tensor a, Tensor b, Tensor? c, Tensor? a_scale, Tensor? b_scale, "
        f'*, str epilogue="", {PRODUCT_FLAGS}',
        kernel=_kernel,
        fake=_fake,
        flops=product_flops,
        factors=2,
        has_addend=True,
        autograd=_autograd,
    )
)
