"""Adapters for NumPy, CuPy, and the libraries that follow the array API standard, such as JAX."""

from __future__ import annotations

import functools
import sys
from typing import Any

from heddle import _core

# NumPy gets these from the ml_dtypes package, and cannot export them.
_DISGUISES = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8", "float8_e8m0fnu": "uint8"}


def dtype_name(dtype: Any) -> str:
    """Of a dtype, a scalar type or a name."""
    return getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")


@functools.cache
def _numpy_dtype(name: str) -> Any:
    import numpy

    if name not in _DISGUISES:
        return numpy.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"NumPy has no {name} without the ml_dtypes package") from None
    return numpy.dtype(getattr(ml_dtypes, name))


@functools.cache
def _disguise(dtype: Any) -> tuple[str | None, str | None]:
    """Cached, since NumPy takes microseconds to name a dtype."""
    return (_DISGUISES[dtype.name], dtype.name) if dtype.name in _DISGUISES else (None, None)


def _numpy_library(numpy: Any) -> _core.Library:
    def export(array: Any, written: bool) -> tuple[Any, str | None]:
        if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise TypeError("heddle would ignore the mask of a masked array; fill it first")
        if written and not array.flags.writeable:
            raise ValueError("an output is read-only")
        # These come from files and from fields of records. No view of them can be read in whole elements.
        if not (array.dtype.isnative and array.flags.aligned):
            if written:
                raise ValueError("an output must be aligned to its elements, and in this machine's byte order")
            array = array.astype(array.dtype.newbyteorder("="))
        plain, name = _disguise(array.dtype)
        return array.view(plain or array.dtype, numpy.ndarray), name

    return _core.Library(numpy.ndarray, export, lambda _, shape, name: numpy.empty(shape, _numpy_dtype(name)))


def _cupy_library(cupy: Any) -> _core.Library:
    def export(array: Any, written: bool) -> tuple[Any, str | None]:
        plain, name = _disguise(array.dtype)
        return (array.view(plain) if plain else array).__dlpack__(stream=-1), name  # -1 asks for no wait.

    def empty(like: Any, shape: tuple[int, ...], name: str) -> Any:
        with like.device:
            return cupy.empty(shape, _numpy_dtype(name))

    return _core.Library(cupy.ndarray, export, empty, lambda like: cupy.cuda.get_current_stream(like.device.id).ptr)


def _standard_library(array_type: type) -> _core.Library:
    """Such a library does not tell its stream, so heddle takes the default one and waits for it."""

    def export(array: Any, written: bool) -> tuple[Any, None]:
        if hasattr(array, "block_until_ready"):  # JAX, of whose arrays heddle writes only those that it has just made.
            array.block_until_ready()
            return array.__dlpack__(), None
        try:
            return array.__dlpack__(max_version=(1, 1)), None
        except TypeError:  # Before DLPack 1.0 there was no such keyword, and no flag for read-only.
            return array.__dlpack__(), None

    def empty(like: Any, shape: tuple[int, ...], name: str) -> Any:
        namespace = like.__array_namespace__()
        return namespace.empty(shape, dtype=getattr(namespace, name), device=like.device)

    return _core.Library(array_type, export, empty)


@functools.cache
def _library(array_type: Any) -> _core.Library:
    for module, adapter in ("numpy", _numpy_library), ("cupy", _cupy_library):
        if module in sys.modules and issubclass(array_type, sys.modules[module].ndarray):
            return adapter(sys.modules[module])
    if hasattr(array_type, "__dlpack__") and hasattr(array_type, "__array_namespace__"):
        return _standard_library(array_type)
    raise TypeError(f"heddle takes PyTorch, CuPy, JAX and NumPy arrays, not a {array_type.__name__}")


def with_dtype_names(options: dict[str, Any]) -> dict[str, Any]:
    return {key: dtype_name(value) if key in ("out_dtype", "intermediate") else value for key, value in options.items()}


def _library_for(operands: tuple[Any, ...], out: Any, options: dict[str, Any]) -> _core.Library:
    if jax := sys.modules.get("jax"):
        if any(
            isinstance(x, jax.core.Tracer) for x in (*operands, *options.values(), *options.get("inputs", {}).values())
        ):
            raise TypeError("heddle takes JAX's concrete arrays, so it cannot run under jit, grad or vmap")
        if isinstance(operands[0], jax.Array) and (out is not None or options.get("outputs")):
            raise TypeError("JAX's arrays cannot be changed, so they cannot be out or outputs")
    return _library(operands[0].__class__)


def run_matmul(a: Any, b: Any, transposed: bool, out: Any, options: dict[str, Any]) -> Any:
    return _core.matmul(_library_for((a, b), out, options), a, b, transposed, out, with_dtype_names(options))


def run_chain(x: Any, w0: Any, w1: Any, out: Any, options: dict[str, Any]) -> Any:
    return _core.chain(_library_for((x, w0, w1), out, options), x, w0, w1, out, with_dtype_names(options))


def run_conv(name: str, a: Any, b: Any, out: Any, options: dict[str, Any]) -> Any:
    return getattr(_core, name)(_library_for((a, b), out, options), a, b, out, with_dtype_names(options))


def run_grouped_matmul(a: Any, b: Any, offsets: Any, out: Any, options: dict[str, Any]) -> Any:
    library = _library_for((a, b, offsets), out, options)
    return _core.grouped_matmul(library, a, b, offsets, out, with_dtype_names(options))


def run_moe(arrays: tuple[Any, ...], out: Any, options: dict[str, Any]) -> Any:
    return _core.moe(_library_for(arrays, out, options), arrays, out, with_dtype_names(options))


run_packed_moe = run_moe


def run_attention(arrays: tuple[Any, ...], out: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    return _core.attention(_library_for(arrays, out, options), arrays, out, options)


def run_paged_attention(arrays: tuple[Any, ...], out: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    return _core.paged_attention(_library_for(arrays, out, options), arrays, out, options)


def run_packed_product(x: Any, data: Any, out: Any, options: dict[str, Any]) -> Any:
    if "offsets" in options:
        return run_grouped_matmul(x, data, options["offsets"], out, options)
    return run_matmul(x, data, True, out, options)


def run_pack(source: dict[str, Any]) -> tuple[Any, tuple[int, ...]]:
    return _core.pack(_library_for(source["values"][1:], None, {}), source)


def run_dequantize(data: Any, form: tuple[int, ...], dtype: Any) -> Any:
    return _core.unpack(_library_for((data,), None, {}), data, form, dtype_name(dtype), False)


def run_quantize(x: Any, dtype: Any, scale_dtype: Any, rows: int, cols: int) -> tuple[Any, Any]:
    return _core.quantize(_library_for((x,), None, {}), x, dtype_name(dtype), dtype_name(scale_dtype), rows, cols)
