"""Narrow and sparse weights, and the checkpoints that they come from. torch.compile traces their use."""

from __future__ import annotations

from typing import Any, NamedTuple

from heddle import _checkpoints, _old_layouts
from heddle._backends import backend_for

# The layout of the bytes. It changes only with a migration in `__setstate__`, since pickles hold them.
_LAYOUT_VERSION = 2


class Form(NamedTuple):
    """What the bytes hold: the extents, and then the fields of C++'s PackedFormat."""

    n: int
    k: int
    values: int
    sparse: int
    group: int
    scales: int
    zeros: int
    factors: int
    permuted: int


class PackedWeight:
    """An N x K weight of 4 or 8 bits, or with 2:4 sparsity, in the order in which the kernels read it.

    `linear` takes one in the place of its weight. With a leading dimension on every tensor it is a stack, for
    `grouped_matmul` and `moe`. Packing runs on the tensors' device and waits for it. The tensors are not kept.

    Where a group's size is not given, it is K over the number of groups if that is a multiple of 16, and otherwise the
    power of two that leaves a shorter last group.
    """

    __module__ = "heddle"

    def __init__(self, data: Any, form: tuple[int, ...]) -> None:
        """Use the `from_` functions. This only puts together the `data` and the `form` that one of those gave."""
        self.data = data
        self.form = form

    @classmethod
    def _packed(cls, source: dict[str, Any]) -> PackedWeight:
        return cls(*backend_for(source["values"][1]).run_pack(source))

    @classmethod
    def from_int4(cls, values: Any, scales: Any, zeros: Any = None, *, group_size: int | None = None) -> PackedWeight:
        """(values - zeros) * scales. `values` is N x K from 0 to 15, and the others N x groups. The usual zero is 8."""
        return cls._packed(_checkpoints.plain("int4", values, scales, zeros, group_size))

    @classmethod
    def from_int8(cls, values: Any, scales: Any, zeros: Any = None, *, group_size: int | None = None) -> PackedWeight:
        """The same for int8, which has no zeros, or for uint8, whose zero is 128 by default."""
        return cls._packed(_checkpoints.plain("int8", values, scales, zeros, group_size))

    @classmethod
    def from_fp8(cls, values: Any, scales: Any, *, group_size: int | None = None) -> PackedWeight:
        """values * scales, where `scales` has a row for each of the N, for each 128 of them, or for all."""
        return cls._packed(_checkpoints.plain("fp8", values, scales, None, group_size))

    @classmethod
    def from_gptq(
        cls,
        qweight: Any,
        qzeros: Any,
        scales: Any,
        g_idx: Any = None,
        version: int = 1,
        *,
        group_size: int | None = None,
    ) -> PackedWeight:
        """GPTQ's tensors, of 4 or 8 bits. `version` is 2 for "gptq_v2". `g_idx` may be in any order."""
        return cls._packed(_checkpoints.gptq(qweight, qzeros, scales, g_idx, version, group_size))

    @classmethod
    def from_awq(cls, qweight: Any, qzeros: Any, scales: Any, *, group_size: int | None = None) -> PackedWeight:
        """AWQ's tensors, in their "gemm" form."""
        return cls._packed(_checkpoints.awq(qweight, qzeros, scales, group_size))

    @classmethod
    def from_compressed_tensors(
        cls,
        weight_packed: Any,
        weight_scale: Any,
        weight_shape: Any = None,
        weight_zero_point: Any = None,
        weight_g_idx: Any = None,
        weight_global_scale: Any = None,
        *,
        group_size: int | None = None,
    ) -> PackedWeight:
        """A layer of compressed-tensors, by its own names: integers of 4 or 8 bits, NVFP4 or MXFP4."""
        if _checkpoints.dtype_of(weight_packed) == "uint8":
            return cls._packed(
                _checkpoints.fp4(
                    ("weight_packed", weight_packed),
                    ("weight_scale", weight_scale),
                    ("weight_global_scale", weight_global_scale),
                    divides=True,
                )
            )
        return cls._packed(
            _checkpoints.compressed(
                weight_packed, weight_scale, weight_shape, weight_zero_point, weight_g_idx, group_size
            )
        )

    @classmethod
    def from_mxfp4(cls, blocks: Any, scales: Any) -> PackedWeight:
        """`blocks` is N x K/32 x 16 or N x K/2 of uint8, and `scales` N x K/32 of e8m0, which may come as uint8."""
        return cls._packed(_checkpoints.mxfp4(blocks, scales))

    @classmethod
    def from_nvfp4(cls, weight: Any, weight_scale: Any, weight_scale_2: Any) -> PackedWeight:
        """ModelOpt's tensors: N x K/2 of uint8, N x K/16 of e4m3, and a factor for all rows or for each."""
        return cls._packed(
            _checkpoints.fp4(("weight", weight), ("weight_scale", weight_scale), ("weight_scale_2", weight_scale_2))
        )

    @classmethod
    def from_sparse(cls, weight: Any, scales: Any = None) -> PackedWeight:
        """A dense weight of 8 or 16 bits with at most two non-zeros in each four along K, and any scale of each row."""
        return cls._packed(_checkpoints.sparse(weight, scales))

    @property
    def shape(self) -> tuple[int, ...]:
        """(N, K), after the number of weights if it is a stack."""
        return (*self.data.shape[:-1], self.form[0], self.form[1])

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return int(self.data.nbytes)

    def dequantize(self, dtype: Any) -> Any:
        """The weight as a plain array. It is computed in float32, and rounded once."""
        return backend_for(self.data).run_dequantize(self.data, self.form, dtype)

    def to(self, device: Any) -> PackedWeight:
        """The same weight on another of PyTorch's devices."""
        return PackedWeight(self.data.to(device=device), self.form)

    def __repr__(self) -> str:
        form = Form(*self.form)
        words = [_checkpoints.TYPES[form.values], "x".join(str(extent) for extent in self.shape)]
        words += ["2:4 sparse"] * form.sparse + [f"groups of {form.group}"] * (form.group > 0)
        words += ["zero points"] * form.zeros + ["act-order"] * form.permuted
        return f"PackedWeight({', '.join(words)})"

    def __getstate__(self) -> tuple[int, Any, tuple[int, ...]]:
        return _LAYOUT_VERSION, self.data, self.form

    def __setstate__(self, state: tuple[int, Any, tuple[int, ...]]) -> None:
        if state[0] not in (1, _LAYOUT_VERSION):
            raise ValueError(f"the packed weight has version {state[0]}, but this heddle reads up to {_LAYOUT_VERSION}")
        version, self.data, self.form = state
        form = Form(*self.form)
        if version == 1 and form.sparse and form.n * form.k > 0:
            value_bytes = 2 if _checkpoints.TYPES[form.values] in ("f16", "bf16") else 1
            self.data = _old_layouts.with_metadata_in_threads_order(self.data, form.n, form.k, value_bytes)


def quantize(x: Any, dtype: Any, block: tuple[int, int] = (1, 128), *, scale_dtype: Any = "float32") -> tuple[Any, Any]:
    """The values in `dtype`, which is fp8 or int8, and the scales that multiply them. It has no gradient.

    There is a scale for each `block` of the last two dimensions. It is the block's largest magnitude, or at least 1e-4,
    over the largest number of `dtype`. `scale_dtype` may also be bfloat16, or float8_e8m0fnu, which rounds up.
    """
    if len(block) != 2:
        raise ValueError(f"block is {block!r}, but must have two extents")
    result: tuple[Any, Any] = backend_for(x).run_quantize(x, dtype, scale_dtype, block[0], block[1])
    return result
