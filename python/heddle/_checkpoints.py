"""Describes the tensors of each format of checkpoint to the extension, which packs them.

Shapes are checked here, so that an error names the tensor and the shape as the checkpoint has them. A description has
the fields of C++'s QuantizedWeight, and each tensor in it is a pair of its name and a view with a row for each output.
"""

from __future__ import annotations

from typing import Any

from heddle._arrays import dtype_name

# The enumerators of C++'s Type and Packing, whose values are public.
TYPES = "f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2", "s4", "u4", "s8", "u8", "s32", "u32", "e2m1", "e8m0"
ALONG_K, ALONG_N, ALONG_N_AWQ = 1, 2, 3

TYPE_OF_DTYPE = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "int8": "s8",
    "uint8": "u8",
}

Named = tuple[str, Any]
Description = dict[str, Any]


def dtype_of(tensor: Any) -> str:
    return dtype_name(getattr(tensor, "dtype", type(tensor)))


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _require_dtype(name: str, tensor: Any, *dtypes: str) -> None:
    if dtype_of(tensor) not in dtypes:
        raise TypeError(f"{name} is {dtype_of(tensor)}, but must be {' or '.join(dtypes)}")


def _extents(name: str, tensor: Any) -> tuple[tuple[int, ...], int, int]:
    """The extent of the stack if there is one, the rows and the columns."""
    if not hasattr(tensor, "shape"):
        raise TypeError(f"{name} is a {type(tensor).__name__}, but must be an array")
    if tensor.ndim not in (2, 3):
        raise ValueError(f"{name} has the shape {tuple(tensor.shape)}, but must be a matrix or a stack of them")
    return tuple(tensor.shape[:-2]), tensor.shape[-2], tensor.shape[-1]


def _require_shape(name: str, tensor: Any, *shape: int) -> None:
    if tuple(getattr(tensor, "shape", ())) != shape:
        raise ValueError(f"{name} has the shape {tuple(getattr(tensor, 'shape', ()))}, but must have {shape}")


def _group_size(name: str, k: int, groups: int, given: int | None) -> int:
    """0 stands for one group."""
    if given is not None:
        size = 0 if given in (-1, k) else given
        if size < 0 or (size % 16 != 0 and size < k) or given == 0:
            raise ValueError(f"a group has {given} elements, but must have a multiple of 16, or all")
        if groups != (_ceil_div(k, size) if size else 1):
            raise ValueError(f"{name} has {groups} groups, but {k} columns make {_ceil_div(k, size or k)} of {given}")
        return size
    if groups == 1:
        return 0
    if groups > 0 and k > 0 and k % (16 * groups) == 0:
        return k // groups
    size = 1 << max(_ceil_div(k, max(groups, 1)) - 1, 15).bit_length()
    if _ceil_div(k, size) != groups:
        raise ValueError(
            f"{name} has {groups} groups, but {k} columns make {_ceil_div(k, 128)} of 128 and {_ceil_div(k, 32)} "
            "of 32; for another multiple of 16, give group_size"
        )
    return size


def _as_columns(name: str, factors: Any, stack: tuple[int, ...], n: int) -> Named:
    """One number, one for each row or one for each weight of the stack, as a matrix or a stack of them."""
    shape = tuple(getattr(factors, "shape", (0,)))
    if shape in ((), (1,), (1, 1)):
        return name, factors.reshape(1, 1)
    if shape in ((*stack, n), (*stack, n, 1), stack, (*stack, 1), (*stack, 1, 1)):
        return name, factors.reshape(*stack, -1, 1)
    raise ValueError(f"{name} has the shape {shape}, but must have one number, or the shape {(*stack, n, 1)}")


def _described(kind: str, n: int, k: int, **fields: Any) -> Description:
    given = {key: x for key, x in fields.items() if not (isinstance(x, tuple) and x[1] is None)}
    return {"type": TYPES.index(kind), "n": n, "k": k, **given}


def _group_indices(name: str, indices: Any, stack: tuple[int, ...], k: int) -> Named:
    if indices is None:
        return name, None
    _require_shape(name, indices, *stack, k)
    return name, indices.reshape(*(stack or (1,)), k).swapaxes(0, 1)


def _size_by_indices(indices: Any, given: int | None) -> int | None:
    """The indices settle the size of a group even where the last is shorter."""
    if given is not None or indices is None or 0 in indices.shape:
        return given
    return int(((indices[0] if indices.ndim == 2 else indices) == 0).sum())


def plain(family: str, values: Any, scales: Any, zeros: Any, group_size: int | None) -> Description:
    stack, n, k = _extents("values", values)
    if family != "int4":
        _require_dtype("values", values, *(("int8", "uint8") if family == "int8" else ("float8_e4m3fn", "float8_e5m2")))
    if getattr(scales, "ndim", 0) < values.ndim:
        scales = _as_columns("scales", scales, stack, n)[1]
        zeros = zeros if zeros is None else _as_columns("zeros", zeros, stack, n)[1]
    else:
        rows = scales.shape[-2] if family == "fp8" and scales.shape[-2] in (1, _ceil_div(n, 128)) else n
        _require_shape("scales", scales, *stack, rows, scales.shape[-1])
    if zeros is not None:
        _require_shape("zeros", zeros, *scales.shape)
    # Blocks of 128 rows are as wide as they are tall, unless the caller says otherwise.
    is_square = scales.shape[-2] < n and 1 < scales.shape[-1] == _ceil_div(k, 128)
    return _described(
        "u4" if family == "int4" else TYPE_OF_DTYPE[dtype_of(values)],
        n,
        k,
        values=("values", values),
        scales=("scales", scales),
        zeros=("zeros", zeros),
        group=_group_size("scales", k, scales.shape[-1], 128 if group_size is None and is_square else group_size),
    )


def gptq(qweight: Any, qzeros: Any, scales: Any, g_idx: Any, version: int, group_size: int | None) -> Description:
    if version not in (1, 2):
        raise ValueError(f"version is {version!r}, but must be 1 or 2")
    stack, words, n = _extents("qweight", qweight)
    groups = _extents("scales", scales)[1]
    _require_shape("scales", scales, *stack, groups, n)
    per_word = 4 if _extents("qzeros", qzeros)[2] == _ceil_div(n, 4) != _ceil_div(n, 8) else 8
    _require_shape("qzeros", qzeros, *stack, groups, _ceil_div(n, per_word))
    for name, tensor in ("qweight", qweight), ("qzeros", qzeros):
        _require_dtype(name, tensor, "int32", "uint32")
    k = words * per_word
    indices = _group_indices("g_idx", g_idx, stack, k)
    # Symmetric checkpoints store the usual zero throughout, and a kernel is faster without it.
    usual = {(8, 1): 0x77777777, (8, 2): -0x77777778, (4, 1): 0x7F7F7F7F, (4, 2): -0x7F7F7F80}[per_word, version]
    is_symmetric = dtype_of(qzeros) == "int32" and bool((qzeros == usual).all())
    return _described(
        "u4" if per_word == 8 else "u8",
        n,
        k,
        values=("qweight", qweight.swapaxes(-1, -2)),
        packing=ALONG_K,
        scales=("scales", scales.swapaxes(-1, -2)),
        zeros=("qzeros", None if is_symmetric else qzeros.swapaxes(-1, -2)),
        zeros_packing=ALONG_N,
        zeros_offset=2 - version,
        group=_group_size("scales", k, groups, _size_by_indices(g_idx, group_size) if groups > 1 else group_size),
        group_indices=indices,
    )


def awq(qweight: Any, qzeros: Any, scales: Any, group_size: int | None) -> Description:
    stack, k, words = _extents("qweight", qweight)
    groups = _extents("scales", scales)[1]
    _require_shape("scales", scales, *stack, groups, 8 * words)
    _require_shape("qzeros", qzeros, *stack, groups, words)
    for name, tensor in ("qweight", qweight), ("qzeros", qzeros):
        _require_dtype(name, tensor, "int32", "uint32")
    return _described(
        "u4",
        8 * words,
        k,
        values=("qweight", qweight.swapaxes(-1, -2)),
        packing=ALONG_N_AWQ,
        scales=("scales", scales.swapaxes(-1, -2)),
        zeros=("qzeros", qzeros.swapaxes(-1, -2)),
        zeros_packing=ALONG_N_AWQ,
        group=_group_size("scales", k, groups, group_size),
    )


def compressed(packed: Any, scales: Any, shape: Any, zeros: Any, g_idx: Any, group_size: int | None) -> Description:
    stack, n, words = _extents("weight_packed", packed)
    _require_dtype("weight_packed", packed, "int32", "uint8")
    k = 8 * words
    if shape is not None:
        extents = shape.reshape(-1).tolist() if hasattr(shape, "reshape") else list(shape)
        if len(extents) < 2:
            raise ValueError(f"weight_shape is {extents}, but must end with the weight's two extents")
        n, k = int(extents[-2]), int(extents[-1])
    per_word = 4 if words == _ceil_div(k, 4) != _ceil_div(k, 8) else 8
    _require_shape("weight_packed", packed, *stack, n, _ceil_div(k, per_word))
    if getattr(scales, "ndim", 0) < packed.ndim:
        scales = _as_columns("weight_scale", scales, stack, n)[1]
    else:
        _require_shape("weight_scale", scales, *stack, n, scales.shape[-1])
    groups = scales.shape[-1]
    if zeros is not None:
        _require_shape("weight_zero_point", zeros, *stack, _ceil_div(n, per_word), groups)
        _require_dtype("weight_zero_point", zeros, "int32")
    indices = _group_indices("weight_g_idx", g_idx, stack, k)
    return _described(
        "u4" if per_word == 8 else "u8",
        n,
        k,
        values=("weight_packed", packed),
        packing=ALONG_K,
        scales=("weight_scale", scales),
        zeros=("weight_zero_point", zeros),
        zeros_packing=ALONG_N,
        group=_group_size("weight_scale", k, groups, _size_by_indices(g_idx, group_size) if groups > 1 else group_size),
        group_indices=indices,
    )


def fp4(values: Named, scales: Named, factors: Named, divides: bool = False) -> Description:
    """NVFP4 if the scales are e4m3, and otherwise MXFP4."""
    stack, n, pairs = _extents(*values)
    _require_dtype(*values, "uint8")
    _require_dtype(*scales, "float8_e4m3fn", "float8_e8m0fnu", "uint8")
    group = 16 if dtype_of(scales[1]) == "float8_e4m3fn" else 32
    if (group == 16) != (factors[1] is not None):
        raise ValueError(f"{factors[0]} goes with scales in float8_e4m3fn, and {scales[0]} is {dtype_of(scales[1])}")
    _require_shape(*scales, *stack, n, _ceil_div(2 * pairs, group))
    if factors[1] is not None:
        factors = _as_columns(*factors, stack, n)
    return _described(
        "e2m1",
        n,
        2 * pairs,
        values=values,
        packing=ALONG_K,
        scales=scales,
        group=group,
        factors=factors,
        factors_divide=divides,
    )


def mxfp4(blocks: Any, scales: Any) -> Description:
    _extents("scales", scales)
    _require_dtype("scales", scales, "uint8", "float8_e8m0fnu")
    if getattr(blocks, "ndim", None) != scales.ndim:
        _require_shape("blocks", blocks, *scales.shape, 16)
        blocks = blocks.reshape(*scales.shape[:-1], 16 * scales.shape[-1])
    return fp4(("blocks", blocks), ("scales", scales), ("", None))


def sparse(weight: Any, scales: Any) -> Description:
    stack, n, k = _extents("weight", weight)
    _require_dtype("weight", weight, *TYPE_OF_DTYPE)
    factors = ("scales", None) if scales is None else _as_columns("scales", scales, stack, n)
    return _described(TYPE_OF_DTYPE[dtype_of(weight)], n, k, values=("weight", weight), factors=factors, sparse=True)
