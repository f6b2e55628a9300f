"""The custom operators in torch.ops.heddle: their kernels, their shapes, and autocast.

Nothing here links PyTorch. Tensors cross by DLPack, so one build serves every release from 2.4 on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from heddle import _core
from heddle._arrays import dtype_name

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
        raise TypeError(f"out_dtype is {dtype}, but heddle's dtypes are {', '.join(_DTYPES)}")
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


def run(a: Tensor, b: Tensor, transposed: bool, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    if a.dtype is torch.float32 and a.is_cuda and "tf32" not in options:
        options = {**options, "tf32": _allows_tf32()}
    if "out_dtype" in options:
        options = {**options, "out_dtype": dtype_name(options["out_dtype"])}
    return _core.matmul(_LIBRARY, a, b, transposed, out, options)


def autocast(a: Tensor, b: Tensor, c: Tensor | None, out_dtype: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """The operands as autocast wants them. C has the result's dtype, so it is left if that is given."""
    device = "cuda" if a.is_cuda else "cpu"
    if not torch.is_autocast_enabled(device) or a.dtype not in _CAST or b.dtype not in _CAST:
        return a, b, c
    dtype = torch.get_autocast_dtype(device)
    return a.to(dtype), b.to(dtype), c.to(dtype) if c is not None and out_dtype is None and c.dtype in _CAST else c


# The operators call the last one family, since Inductor cannot pass on a keyword named kernel.
FLAGS = ("alpha", "beta", "out_dtype", "tf32", "fast_fp8", "reduce", "order", "kernel")
_FLAGS_SCHEMA = (
    "*, float alpha=1., float beta=1., ScalarType? out_dtype=None, bool? tf32=None, bool fast_fp8=False, "
    'str reduce="auto", str order="repeatable", str family="auto"'
)

# `names` has those of the inputs, the numbers and the outputs in turn, with commas between them.
_FUSED_SCHEMA = (
    "Tensor a, Tensor b, Tensor? c, Tensor? a_scale, Tensor? b_scale, str epilogue, str names, Tensor[] inputs, "
    "float[] numbers"
)


def _matmul(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    **flags: Any,
) -> Tensor:
    beta = 0.0 if c is None else flags.get("beta", 1.0)
    options = {
        "kernel": flags.pop("family", None),
        **flags,
        "c": c,
        "beta": beta,
        "a_scale": a_scale,
        "b_scale": b_scale,
    }
    return run(a, b, False, None, {keyword: value for keyword, value in options.items() if value is not None})


def _fused_matmul(*arguments: Any, **flags: Any) -> Tensor:
    *operands, epilogue, names, inputs, numbers = arguments[:9]
    outputs = arguments[9] if len(arguments) > 9 else []
    words, values = names.split(",") if names else [], [*inputs, *numbers]
    if len(words) != len(values) + len(outputs):
        raise ValueError(f"'{names}' does not have one name for each input, number and output")
    named_inputs = dict(zip(words, values, strict=False))
    named_outputs = dict(zip(words[len(values) :], outputs, strict=True))
    return _matmul(*operands, epilogue=epilogue, inputs=named_inputs, outputs=named_outputs, **flags)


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


def _fake_matmul(a: Tensor, b: Tensor, *others: Tensor | None, **flags: Any) -> Tensor:
    if a.dtype != b.dtype and (a.dtype.itemsize, b.dtype.itemsize) != (1, 1):
        raise TypeError(f"cannot multiply {dtype_name(a.dtype)} by {dtype_name(b.dtype)}: convert one to the other")
    dtype = result_dtype(a.dtype, any(scale is not None for scale in others[1:]), flags.get("out_dtype"))
    return a.new_empty(result_shape(a.shape, b.shape), dtype=dtype)


def _fake_fused_matmul(*arguments: Any, **flags: Any) -> Tensor:
    product, epilogue = _fake_matmul(*arguments[:5], **flags), arguments[5]
    if epilogue and _core.is_gated(epilogue):
        return product.new_empty((*product.shape[:-1], product.shape[-1] // 2))
    return product


def _casting(operator: Callable[..., Tensor], device: str) -> Callable[..., Tensor]:
    def cast(a: Tensor, b: Tensor, c: Tensor | None = None, *others: Any, **flags: Any) -> Tensor:
        operands = autocast(a, b, c, flags.get("out_dtype"))
        with torch.autocast(device, enabled=False):
            return operator(*operands, *others, **flags)

    return cast


_operators = torch.library.Library("heddle", "FRAGMENT")


def _define(name: str, tensors: str, kernel: Callable[..., Tensor], fake: Callable[..., Tensor]) -> None:
    _operators.define(f"{name}({tensors}, {_FLAGS_SCHEMA}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
    _operators.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"heddle::{name}", fake, lib=_operators)
    for device in "cpu", "cuda":
        _operators.impl(name, _casting(getattr(torch.ops.heddle, name).default, device), f"Autocast{device.upper()}")


_define(
    "matmul", "Tensor a, Tensor b, Tensor? c=None, Tensor? a_scale=None, Tensor? b_scale=None", _matmul, _fake_matmul
)
_define("fused_matmul", _FUSED_SCHEMA, _fused_matmul, _fake_fused_matmul)
# Apart, since Inductor fails on an empty list of tensors to write.
_define("fused_matmul_saving", f"{_FUSED_SCHEMA}, Tensor(a!)[] outputs", _fused_matmul, _fake_fused_matmul)
