"""The custom operators in torch.ops.heddle: their kernels, their shapes, and autocast.

Nothing here links PyTorch. Tensors cross by DLPack, so one build serves every release from 2.4 on.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from heddle import _core
from heddle._arrays import dtype_name, with_dtype_names

if torch.__version__ < "2.4":  # That string compares as a version.
    raise ImportError(f"heddle needs PyTorch 2.4 or later, and this is {torch.__version__}")

_DTYPES = {
    name: getattr(torch, name)
    for name in "bfloat16 float16 float32 float64 float8_e4m3fn float8_e5m2 int8 uint8 int32 uint32".split()  # noqa: SIM905
}
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_CAST = (torch.float16, torch.bfloat16, torch.float32)


def dtype_of(dtype: Any) -> torch.dtype:
    if not isinstance(dtype, torch.dtype):
        dtype = _DTYPES.get(dtype_name(dtype), dtype)
    if dtype not in _DTYPES.values():
        raise TypeError(f"the dtype {dtype} was asked for, but heddle's are {', '.join(_DTYPES)}")
    return dtype


def _export(tensor: Tensor, written: bool) -> tuple[Any, str | None]:
    """For releases before 2.10, which have no table of C functions, and of which some cannot export fp8."""
    if tensor.dtype in _FP8:
        return torch.utils.dlpack.to_dlpack(tensor.view(torch.uint8)), dtype_name(tensor.dtype)
    return torch.utils.dlpack.to_dlpack(tensor), None


# DLPack's own allocator is not used, since record_stream and resize_ fail on the tensors that it makes.
def _empty(like: Tensor, shape: tuple[int, ...], name: str) -> Tensor:
    return like.new_empty(shape, dtype=_DTYPES[name])


def _stream(like: Tensor) -> int:
    return int(torch.cuda.current_stream(like.device).cuda_stream)


_LIBRARY = _core.Library(Tensor, _export, _empty, _stream, Tensor.new_empty, exchange=True)


def _allows_tf32() -> bool:
    if hasattr(torch.backends, "fp32_precision"):  # From 2.9 on, the older switch refuses to be mixed with this one.
        return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")
    return bool(torch.backends.cuda.matmul.allow_tf32)


def run_matmul(a: Tensor, b: Tensor, transposed: bool, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if a.dtype is torch.float32 and a.is_cuda and "tf32" not in options:
        options = {**options, "tf32": _allows_tf32()}
    return _core.matmul(
        _LIBRARY, a, b, transposed, out, with_dtype_names(options) if "out_dtype" in options else options
    )


def run(name: str, operands: Sequence[Tensor], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    """chain or conv."""
    return getattr(_core, name)(_LIBRARY, *operands, out, with_dtype_names(options))


def autocast(factors: Sequence[Tensor], c: Tensor | None, out_dtype: Any) -> tuple[Sequence[Tensor], Tensor | None]:
    """As autocast wants them. C goes with the result, so it is left if that has a dtype of its own."""
    device = "cuda" if factors[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device) or any(factor.dtype not in _CAST for factor in factors):
        return factors, c
    dtype = torch.get_autocast_dtype(device)
    if c is not None and out_dtype is None and c.dtype in _CAST:
        c = c.to(dtype)
    return [factor.to(dtype) for factor in factors], c


def _options(flags: dict[str, Any]) -> dict[str, Any]:
    """The operators say family, since Inductor cannot pass on a keyword named kernel."""
    return {"kernel" if flag == "family" else flag: value for flag, value in flags.items() if value is not None}


def _matmul(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    **flags: Any,
) -> Tensor:
    beta = 0.0 if c is None else flags.get("beta", 1.0)
    return run_matmul(
        a, b, False, None, _options({**flags, "c": c, "beta": beta, "a_scale": a_scale, "b_scale": b_scale})
    )


def _chain(*operands: Tensor, **flags: Any) -> Tensor:
    return run("chain", operands, None, _options(flags))


def _conv(*operands: Tensor, **flags: Any) -> Tensor:
    return run("conv", operands, None, _options(flags))


def result_shape(a: Any, b: Any) -> list[int]:
    """Of a product of arrays with these shapes."""
    if not a or not b:
        raise ValueError(f"cannot multiply {tuple(a)} by {tuple(b)}: each needs at least one dimension")
    torch._check(
        a[-1] == b[-min(len(b), 2)], lambda: f"cannot multiply {tuple(a)} by {tuple(b)}: the inner extents differ"
    )
    return [*torch.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())]


def result_dtype(a: torch.dtype, scaled: bool, out_dtype: torch.dtype | None) -> torch.dtype:
    return out_dtype or (a if a.is_floating_point else torch.float32 if scaled else torch.int32)


def _after(epilogue: str | None, shape: list[int]) -> list[int]:
    return [*shape[:-1], shape[-1] // 2] if epilogue and _core.is_gated(epilogue) else shape


def _fake_matmul(a: Tensor, b: Tensor, *others: Tensor | None, **flags: Any) -> Tensor:
    if a.dtype != b.dtype and (a.dtype.itemsize, b.dtype.itemsize) != (1, 1):
        raise TypeError(f"cannot multiply {dtype_name(a.dtype)} by {dtype_name(b.dtype)}: convert one to the other")
    dtype = result_dtype(a.dtype, any(scale is not None for scale in others[1:]), flags.get("out_dtype"))
    return a.new_empty(_after(flags.get("epilogue"), result_shape(a.shape, b.shape)), dtype=dtype)


def _fake_chain(x: Tensor, w0: Tensor, w1: Tensor, **flags: Any) -> Tensor:
    hidden = _after(flags.get("first"), result_shape(x.shape if x.dim() > 1 else (1, *x.shape), w0.shape))
    shape = _after(flags.get("second"), result_shape(hidden, w1.shape))
    inner = flags.get("intermediate") or x.dtype
    usual = x.dtype if x.dtype.is_floating_point and inner.is_floating_point else inner
    dtype = result_dtype(usual, False, flags.get("out_dtype"))
    return x.new_empty(shape if x.dim() > 1 else [*shape[:-2], shape[-1]], dtype=dtype)


def _fake_conv(x: Tensor, w: Tensor, **flags: Any) -> Tensor:
    if not 3 <= x.dim() == w.dim() <= 5:
        raise ValueError(f"x and w have {x.dim()} and {w.dim()} dimensions, but both must have 3, 4 or 5")

    def per_axis(name: str, otherwise: int) -> list[int]:
        numbers: list[int] = flags.get(name, [otherwise])
        return numbers * (x.dim() - 2) if len(numbers) == 1 else numbers

    windows = per_axis("stride", 1), per_axis("padding", 0), per_axis("dilation", 1)
    extents = [
        (extent + 2 * padding - (taps - 1) * dilation - 1) // stride + 1
        for extent, taps, stride, padding, dilation in zip(x.shape[1:-1], w.shape[1:-1], *windows, strict=True)
    ]
    shape = _after(flags.get("epilogue"), [x.shape[0], *extents, w.shape[0]])
    return x.new_empty(shape, dtype=result_dtype(x.dtype, False, flags.get("out_dtype")))


_Kernel = Callable[..., "Tensor"]
_operators = torch.library.Library("heddle", "FRAGMENT")


def _define(name: str, parameters: str, kernel: _Kernel, fake: _Kernel) -> None:
    _operators.define(f"{name}({parameters}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
    _operators.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"heddle::{name}", fake, lib=_operators)
    operator, factors = getattr(torch.ops.heddle, name).default, parameters.count("Tensor ")

    def cast(device: str, *arguments: Any, **flags: Any) -> Tensor:
        others = list(arguments[factors:])
        has_c = "Tensor? c" in parameters and bool(others)
        tensors, c = autocast(arguments[:factors], others.pop(0) if has_c else None, flags.get("out_dtype"))
        with torch.autocast(device, enabled=False):
            return operator(*tensors, *[c] * has_c, *others, **flags)

    for device in "cpu", "cuda":
        _operators.impl(name, functools.partial(cast, device), f"Autocast{device.upper()}")


def _define_fused(name: str, operands: str, flags: str, kernel: _Kernel, fake: _Kernel) -> None:
    """An operator with an epilogue's values. `names` has theirs in turn, with commas between them."""
    count = operands.count("Tensor")

    def fused(*arguments: Any, **keywords: Any) -> Tensor:
        names, inputs, numbers, *saved = arguments[count:]
        outputs = saved[0] if saved else []
        words, values = names.split(",") if names else [], [*inputs, *numbers]
        if len(words) != len(values) + len(outputs):
            raise ValueError(f"'{names}' does not have one name for each input, number and output")
        keywords["inputs"] = dict(zip(words, values, strict=False))
        keywords["outputs"] = dict(zip(words[len(values) :], outputs, strict=True))
        return kernel(*arguments[:count], **keywords)

    def shaped(*arguments: Any, **keywords: Any) -> Tensor:
        return fake(*arguments[:count], **keywords)

    values = "str names, Tensor[] inputs, float[] numbers"
    _define(name, f"{operands}, {values}, *, {flags}", fused, shaped)
    # Apart, since Inductor fails on an empty list of tensors to write.
    _define(f"{name}_saving", f"{operands}, {values}, Tensor(a!)[] outputs, *, {flags}", fused, shaped)


_ANY = 'ScalarType? out_dtype=None, str family="auto"'
_SUMS = f'{_ANY}, bool? tf32=None, bool fast_fp8=False, str reduce="auto", str sum_order="repeatable"'
_PRODUCT = f"float alpha=1., float beta=1., {_SUMS}"
_CHAIN = f'str first="", str second="", ScalarType? intermediate=None, str route="auto", {_ANY}'
_CONV = f'int[] stride=[1], int[] padding=[0], int[] dilation=[1], str epilogue="", {_SUMS}'
_OPERANDS = "Tensor a, Tensor b, Tensor? c=None, Tensor? a_scale=None, Tensor? b_scale=None"

_define("matmul", f"{_OPERANDS}, *, {_PRODUCT}", _matmul, _fake_matmul)
_define_fused("fused_matmul", _OPERANDS.replace("=None", ""), f'str epilogue="", {_PRODUCT}', _matmul, _fake_matmul)
_define_fused("chain", "Tensor x, Tensor w0, Tensor w1", _CHAIN, _chain, _fake_chain)
_define_fused("conv", "Tensor x, Tensor w", _CONV, _conv, _fake_conv)
