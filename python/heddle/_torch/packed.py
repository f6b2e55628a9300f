"""The operators that multiply by a packed weight, and those that dequantise and quantise.

A packed weight travels as its bytes and its `form`. It is frozen, so only the other inputs get gradients. A backward
pass dequantises it for as long as one product takes, and nothing of that is kept.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from heddle import _checkpoints, _core
from heddle._arrays import dtype_name, with_dtype_names
from heddle._packed import Form
from heddle._torch import grouped, matmul, moe, routes
from heddle._torch.autocast import CASTABLE, any_autocast, autocast_dtype
from heddle._torch.definition import Compute, Operator, define, options_of, padded, single_level, without_gradient
from heddle._torch.epilogues import (
    RESULT_FLAGS,
    FusedCall,
    call_fused,
    define_fused,
    shape_after,
    typed_flags,
    with_gradient,
    with_traced_scalars,
)
from heddle._torch.tensors import LIBRARY, dtype_of, mark_changed

_OPTIONAL = "c", "a_scale", "b_scale", "offsets", "a_rows"
_BIASES = "gate_up_bias", "down_bias"

# Past this many elements the emulator would take seconds, so a GPU does the work even for tensors on the CPU.
_WORTH_A_GPU = 1 << 20

# Packing


def _gpu_for(tensor: Tensor, elements: int) -> str | torch.device:
    return "cuda" if tensor.is_cpu and elements > _WORTH_A_GPU and torch.cuda.is_available() else tensor.device


def run_pack(source: dict[str, Any]) -> tuple[Tensor, tuple[int, ...]]:
    tensors = {key: x for key, x in source.items() if isinstance(x, tuple)}
    values = tensors["values"][1]
    routes.check_operands([tensor for _, tensor in tensors.values()], None, {})
    for name, tensor in tensors.values():
        if tensor.device != values.device or tensor.is_meta:
            raise ValueError(f"{name} is on {tensor.device}, but all must be on one device that holds their values")
    device = _gpu_for(values, source["n"] * source["k"])
    moved = {key: (name, tensor.detach().to(device)) for key, (name, tensor) in tensors.items()}
    data, form = _core.pack(LIBRARY, {**source, **moved})
    return data.to(values.device), form


def unpack(data: Tensor, form: Sequence[int], dtype: torch.dtype, as_stored: bool = False) -> Tensor:
    moved = data.to(_gpu_for(data, form[0] * form[1]))
    return _core.unpack(LIBRARY, moved, form, dtype_name(dtype), as_stored).to(data.device)


def run_dequantize(data: Tensor, form: Sequence[int], dtype: Any) -> Tensor:
    return _DEQUANTIZE(data, form, dtype_of(dtype))


def run_quantize(x: Tensor, dtype: Any, scale_dtype: Any, rows: int, cols: int) -> tuple[Tensor, Tensor]:
    if routes.route_for((x,)) is routes.DIRECT:
        return _core.quantize(LIBRARY, x, dtype_name(dtype), dtype_name(scale_dtype), rows, cols)
    routes.check_operands((x,), None, {})
    routes.refuse_gradient("quantize", (x,))
    values, scales = _QUANTIZE(x, dtype_of(dtype), dtype_of(scale_dtype), rows, cols)
    return values, scales


def _fake_quantize(
    x: Tensor, dtype: torch.dtype, scale_dtype: torch.dtype, rows: int, cols: int
) -> tuple[Tensor, Tensor]:
    blocks = *x.shape[:-2], (x.shape[-2] + rows - 1) // rows, (x.shape[-1] + cols - 1) // cols
    return x.new_empty(x.shape, dtype=dtype), x.new_empty(blocks, dtype=scale_dtype)


# Products


def _autocast(x: Tensor, form: Sequence[int]) -> Tensor:
    """A sparse weight has a type of its own, which its inputs must have whatever autocast's is."""
    dtype = autocast_dtype(x) if is_dynamo_compiling() or any_autocast() else None
    if dtype is None or x.dtype not in CASTABLE:
        return x
    weight = Form(*form)
    if weight.sparse:
        dtype = {"f16": torch.float16, "bf16": torch.bfloat16}.get(_checkpoints.TYPES[weight.values], x.dtype)
    return x.to(dtype)


def run_packed_product(x: Tensor, data: Tensor, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    """A linear layer, or with `offsets` among the options a grouped product. The weight's `form` is among them too."""
    options = with_traced_scalars(options) if is_dynamo_compiling() else options
    tensors = routes.tensors_in((x, data), out, options)
    route = routes.route_for(tensors)
    if route is routes.OPERATOR and routes.is_symbolic(tensors):
        return routes.record(run_packed_product, tensors, x, data, out, options)
    x = _autocast(x, options["form"]) if out is None else x
    if route is routes.DIRECT:
        result = _launch(x, data, out, options)
        if out is not None or "outputs" in options:
            mark_changed((out, *options.get("outputs", {}).values()))
        return result
    routes.check_operands(tensors, out, options)
    if (
        "d_rows" in options
        or "keep_rest" in options
        or any(isinstance(options.get(key), Tensor) for key in ("alpha", "beta"))
    ):
        raise NotImplementedError(
            "with a packed weight, d_rows, keep_rest and a tensor as alpha need a plain eager call"
        )
    if subject := matmul.lacks_gradient(x, out, options):
        routes.refuse_gradient(subject, tensors)
    return _call_operator(x, data, options) if out is None else routes.deliver(_call_operator, (x, data), out, options)


def _call_operator(x: Tensor, data: Tensor, options: dict[str, Any]) -> Tensor:
    flags = dict(options)
    operands = [x, data, *[flags.pop(keyword, None) for keyword in _OPTIONAL]]
    if flags.get("epilogue") or flags.get("inputs") or flags.get("outputs"):
        return call_fused("fused_packed_matmul", operands, flags)
    for keyword in "epilogue", "inputs", "outputs":
        flags.pop(keyword, None)
    return _PACKED_MATMUL(*operands, **typed_flags(flags))


def _launch(x: Tensor, data: Tensor, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    options = with_dtype_names(options) if "out_dtype" in options else options
    if "offsets" in options:
        return _core.grouped_matmul(LIBRARY, x, data, options["offsets"], out, options)
    return _core.matmul(LIBRARY, x, data, True, out, options)


def _kernel(x: Tensor, data: Tensor, *optional: Tensor | None, out: Tensor | None = None, **flags: Any) -> Tensor:
    options = options_of({**flags, **dict(zip(_OPTIONAL, optional, strict=False))})
    beta = options.pop("beta", 1.0)
    return _launch(x, data, out, {**options, "beta": beta} if "c" in options else options)


def _shape(x: Sequence[int], a_rows: Sequence[int] | None, form: Sequence[int]) -> list[int]:
    torch._check_value(x[-1] == form[1], lambda: f"cannot multiply {tuple(x)} by the transpose of {tuple(form[:2])}")
    return [*(x[:-1] if a_rows is None else a_rows), form[0]]


def _fake(x: Tensor, data: Tensor, *optional: Tensor | None, form: Sequence[int], **flags: Any) -> Tensor:
    _, a_scale, b_scale, _, a_rows = padded(optional, 5)
    scaled = a_scale is not None or b_scale is not None or bool(Form(*form).factors)
    dtype = matmul.product_dtype(x.dtype, x.dtype, scaled, flags.get("out_dtype"))
    shape = _shape(x.shape, None if a_rows is None else a_rows.shape, form)
    return x.new_empty(shape_after(flags.get("epilogue"), shape), dtype=dtype)


def _flops(x: Sequence[int], data: Any, *optional: Any, form: Sequence[int], **flags: Any) -> int:
    return 2 * math.prod(_shape(x, padded(optional, 5)[4], form)) * form[1]


# Layers of experts


def run_packed_moe(arrays: tuple[Tensor, ...], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    tensors = routes.tensors_in(arrays, out, options)
    if routes.is_symbolic(tensors):
        return routes.record(run_packed_moe, tensors, arrays, out, options)
    if out is None:
        arrays = (_autocast(arrays[0], options["gate_up_form"]), *arrays[1:])
    if routes.route_for(tensors) is routes.DIRECT:
        result = _core.moe(LIBRARY, arrays, out, with_dtype_names(options))
        mark_changed((out,))
        return result
    routes.check_operands(tensors, out, options)
    if out is None:
        return _call_moe(arrays, options)
    routes.refuse_gradient("moe with out=", tensors)
    return routes.deliver(_call_moe, (arrays,), out, options)


def _call_moe(arrays: tuple[Tensor, ...], options: dict[str, Any]) -> Tensor:
    flags = {keyword: x for keyword, x in options.items() if keyword not in (*_BIASES, "transposed")}
    return _PACKED_MOE(*arrays, *[options.get(name) for name in _BIASES], **typed_flags(flags))


def _moe_kernel(*operands: Tensor | None, activation: str = "swiglu(acc)", **flags: Any) -> Tensor:
    options = options_of({"activation": activation, **flags, **dict(zip(_BIASES, operands[5:], strict=False))})
    return _core.moe(LIBRARY, operands[:5], None, with_dtype_names(options))


def _moe_flops(x: Any, gate_up: Any, down: Any, experts: Sequence[int], *others: Any, **flags: Any) -> int:
    return 2 * math.prod(experts) * sum(flags[form][0] * flags[form][1] for form in ("gate_up_form", "down_form"))


# Gradients

Backward = Callable[[Tensor, Sequence[bool], Sequence[Any]], Sequence["Tensor | None"]]


class _ThroughFrozen(torch.autograd.Function):  # type: ignore[misc]
    """Saves the operands that `kept` marks. `backward(gradient, which are needed, operands)` gives their gradients."""

    @staticmethod
    def forward(context: Any, compute: Compute, backward: Backward, kept: Sequence[bool], *operands: Any) -> Tensor:
        context.save_for_backward(*[x if keep else None for x, keep in zip(operands, kept, strict=True)])
        context.backward = backward
        return compute()

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        with torch._C._DisableAutocast():
            return None, None, None, *context.backward(gradient, context.needs_input_grad[3:], context.saved_tensors)

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> None:
        raise NotImplementedError("heddle has no forward-mode gradient through a packed weight")


_apply_through_frozen = single_level(_ThroughFrozen)


def _autograd(compute: Compute, x: Tensor, data: Tensor, *optional: Tensor | None, **flags: Any) -> Tensor:
    c, a_scale, b_scale, offsets, a_rows = padded(optional, 5)
    subject = matmul.lacks_gradient(x, None, {} if a_scale is None and b_scale is None else {"a_scale": a_scale})
    if subject or a_rows is not None:
        return without_gradient(subject or "a product with a_rows", compute, x, data, *optional)
    options, x_dtype = options_of(flags), x.dtype
    addend = None if c is None else (c.shape, c.dtype)

    def backward(gradient: Tensor, needed: Sequence[bool], saved: Sequence[Any]) -> list[Tensor | None]:
        _, data, _, offsets = saved
        of_x = of_c = None
        dtype = matmul.wider(gradient.dtype, x_dtype)
        if needed[0]:
            weight, shared = _DEQUANTIZE(data, flags["form"], dtype), {"alpha": options.get("alpha", 1.0)}
            if offsets is None:
                of_x = matmul.run_matmul(gradient.to(dtype), weight, False, None, shared)
            else:
                of_x = grouped.run_grouped_matmul(gradient.to(dtype), weight, offsets, None, shared)
        if needed[2] and addend is not None:
            of_c = matmul.gradient_of_addend(gradient, *addend, options.get("beta", 1.0))
        return [of_x, None, of_c, None]

    if offsets is not None and c is not None and c.requires_grad:
        return without_gradient("the bias of a grouped product by packed weights", compute, x, data, *optional)
    return _apply_through_frozen(compute, backward, (False, True, False, True), x, data, c, offsets)


def _with_gradient(call: FusedCall) -> Tensor:
    x, _, _, _, _, offsets, _ = call.operands
    return with_gradient(call, None if offsets is None else grouped.ByGroup((x.dim(), 3), x.shape[-2], offsets))


def _moe_autograd(compute: Compute, *given: Tensor | None, **flags: Any) -> Tensor:
    """The backward pass runs the layer again with plain weights, so the forward pass saves no activation."""
    operands = padded(given, 7)
    options = options_of({"activation": "swiglu(acc)", "interleaved": False, "transposed": False, **flags})
    forms = options.pop("gate_up_form"), options.pop("down_form")

    def backward(gradient: Tensor, needed: Sequence[bool], saved: Sequence[Any]) -> list[Tensor | None]:
        leaves = [x.detach().requires_grad_() if need else x for x, need in zip(saved, needed, strict=True)]
        x, gate_up, down, experts, weights, *biases = leaves
        plain = [_DEQUANTIZE(data, form, x.dtype) for data, form in zip((gate_up, down), forms, strict=True)]
        present = {name: bias for name, bias in zip(_BIASES, biases, strict=True) if bias is not None}
        with torch.enable_grad():
            y = moe.run_moe((x, *plain, experts, weights), None, {**options, **present})
        found = iter(torch.autograd.grad(y, [x for x, need in zip(leaves, needed, strict=True) if need], gradient))
        return [next(found) if need else None for need in needed]

    return _apply_through_frozen(compute, backward, [True] * 7, *operands)


# The operators

_OPERANDS = (
    "Tensor x, Tensor data, Tensor? c{0}, Tensor? a_scale{0}, Tensor? b_scale{0}, Tensor? offsets{0}, Tensor? a_rows{0}"
)
_FLAGS = f"{matmul.PRODUCT_FLAGS}, int? expected_size=None"
_product = functools.partial(Operator, kernel=_kernel, fake=_fake, flops=_flops, factors=0)

_PACKED_MATMUL = define(
    _product(
        name="packed_matmul",
        parameters=f"{_OPERANDS.format('=None')}, *, int[] form, {_FLAGS}",
        autograd=_autograd,
        launch=_kernel,
    )
)
define_fused(
    _product(
        name="fused_packed_matmul", parameters=f'{_OPERANDS.format("")}, *, int[] form, str epilogue="", {_FLAGS}'
    ),
    _with_gradient,
)

_PACKED_MOE = define(
    Operator(
        name="packed_moe",
        parameters="Tensor x, Tensor gate_up, Tensor down, Tensor experts, Tensor weights, Tensor? gate_up_bias=None, "
        'Tensor? down_bias=None, *, int[] gate_up_form, int[] down_form, str activation="swiglu(acc)", '
        f'bool interleaved=False, {RESULT_FLAGS}, str sum_order="repeatable"',
        kernel=_moe_kernel,
        fake=lambda x, *_, **flags: x.new_empty(
            x.shape[0], flags["down_form"][0], dtype=flags.get("out_dtype") or x.dtype
        ),
        flops=_moe_flops,
        factors=0,
        autograd=_moe_autograd,
    )
)

_DEQUANTIZE = define(
    Operator(
        name="dequantize",
        parameters="Tensor data, int[] form, ScalarType dtype",
        kernel=unpack,
        fake=lambda data, form, dtype: data.new_empty((*data.shape[:-1], *form[:2]), dtype=dtype),
        flops=lambda *arguments, **flags: 0,
        factors=0,
        autograd=lambda compute, *arguments: compute(),
    )
)

_QUANTIZE = define(
    Operator(
        name="quantize",
        parameters="Tensor x, ScalarType dtype, ScalarType scale_dtype, int block_rows, int block_cols",
        results="(Tensor, Tensor)",
        kernel=lambda x, dtype, scale_dtype, *block: _core.quantize(
            LIBRARY, x, dtype_name(dtype), dtype_name(scale_dtype), *block
        ),
        fake=_fake_quantize,
        flops=lambda *arguments, **flags: 0,
        factors=0,
    )
)
