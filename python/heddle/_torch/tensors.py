"""How the extension reads and makes PyTorch's tensors, and the dtypes that it knows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from heddle import _core
from heddle._arrays import dtype_name

DTYPES = {
    name: getattr(torch, name)
    for name in "bfloat16 float16 float32 float64 float8_e4m3fn float8_e5m2 int8 uint8 int32 uint32".split()  # noqa: SIM905
}
if hasattr(torch, "float8_e8m0fnu"):  # It came with 2.7.
    DTYPES["float8_e8m0fnu"] = torch.float8_e8m0fnu
_KNOWN = tuple(DTYPES.values())
_NARROW = tuple(dtype for name, dtype in DTYPES.items() if name.startswith("float8"))
if hasattr(torch, "float4_e2m1fn_x2"):  # It came with 2.8, and only factors may have it.
    _NARROW += (torch.float4_e2m1fn_x2,)


def dtype_of(dtype: Any) -> torch.dtype:
    """PyTorch's own dtype for one of any library, or for a name."""
    if not isinstance(dtype, torch.dtype):
        dtype = DTYPES.get(dtype_name(dtype), dtype)
    if dtype not in _KNOWN:
        raise TypeError(f"the dtype {dtype} was asked for, but heddle's are {', '.join(DTYPES)}")
    return dtype


def factor_dtype_name(dtype: torch.dtype) -> str:
    """The name of the dtype that the extension reads a factor as."""
    return "uint8" if dtype is torch.bool else dtype_name(dtype)


def holds_number(tensor: Tensor) -> bool:
    """Whether it is how a NumPy scalar travels under torch.compile."""
    return bool(tensor.dim() == 0 and tensor.is_cpu and tensor.dtype is torch.float64)


def _export(tensor: Tensor, written: bool) -> tuple[Any, str | None]:
    """Serves releases before 2.10, which have no table of C functions, and of which some cannot export fp8 or fp4."""
    if tensor.dtype in _NARROW:
        return torch.utils.dlpack.to_dlpack(tensor.view(torch.uint8)), dtype_name(tensor.dtype)
    return torch.utils.dlpack.to_dlpack(tensor), None


# DLPack's own allocator is not used, since record_stream and resize_ fail on the tensors that it makes.
def _empty(like: Tensor, shape: tuple[int, ...], name: str) -> Tensor:
    return like.new_empty(shape, dtype=DTYPES[name])


def _stream(like: Tensor) -> int:
    return int(torch.cuda.current_stream(like.device).cuda_stream)


LIBRARY = _core.Library(Tensor, _export, _empty, _stream, Tensor.new_empty, exchange=True)


def mark_changed(tensors: Iterable[Tensor | None]) -> None:
    """Lets autograd notice if it had saved their old values."""
    for tensor in tensors:
        if tensor is not None and not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)
