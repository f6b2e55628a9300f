"""What each method of quantisation says in a config, what it calls its tensors, and how those become a PackedWeight."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from heddle._packed import PackedWeight
from heddle._torch import packed_layer
from heddle._torch.checkpoint.folder import Folder, read_json

_COMPRESSED_FORMATS = (
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision", "dense"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
)


@dataclasses.dataclass(frozen=True)
class Scheme:
    """One way to store a weight. Its tensors have a common stem, and the first of the suffixes gives it away."""

    # The suffix for each argument of `pack`.
    required: dict[str, str]
    pack: Callable[..., PackedWeight]
    optional: dict[str, str] = dataclasses.field(default_factory=dict)
    # What follows the stem in the name of the plain weight.
    plain: str = ".weight"


@dataclasses.dataclass(frozen=True)
class Quantized:
    """A weight in a checkpoint."""

    name: str  # The one that it would have if it were plain
    scheme: Scheme
    tensors: dict[str, str]

    @property
    def first(self) -> str:
        return next(iter(self.tensors.values()))


def _dotted(*names: str) -> dict[str, str]:
    return {name: f".{name}" for name in names}


# Settings


class _Settings:
    """A JSON object whose errors say where it is."""

    def __init__(self, file: Path, path: str, fields: Any) -> None:
        self.file, self.path, self.fields = file, path, fields
        if not isinstance(fields, dict):
            raise ValueError(f"{file}: {path.rstrip('.')} must be an object")

    def get(self, *names: str) -> tuple[str, Any]:
        """The first of these names that has a value."""
        return next(((x, self.fields[x]) for x in names if self.fields.get(x) is not None), (names[0], None))

    def one_of(self, names: Sequence[str], allowed: Sequence[Any], default: Any = None) -> Any:
        name, value = self.get(*names)
        value = default if value is None else value.lower() if isinstance(value, str) else value
        if value not in allowed:
            raise self.error(name, f"heddle reads only {', '.join(map(repr, allowed))}")
        return value

    def group_size(self, *names: str) -> int | None:
        name, size = self.get(*names)
        if size is not None and (type(size) is not int or (size != -1 and (size <= 0 or size % 16 != 0))):
            raise self.error(name, "it must be a multiple of 16, or -1")
        return size

    def block(self, name: str) -> tuple[int, int] | None:
        value = self.fields.get(name)
        if value is None:
            return None
        if not (isinstance(value, list) and len(value) == 2 and all(type(x) is int and x > 0 for x in value)):
            raise self.error(name, "it must be two positive integers")
        return value[0], value[1]

    def within(self, name: str) -> _Settings:
        return _Settings(self.file, f"{self.path}{name}.", self.fields.get(name) or {})

    def error(self, name: str, problem: str) -> ValueError:
        found = f"{self.fields[name]!r:.80}" if name in self.fields else "missing"
        return ValueError(f"{self.file}: {self.path}{name} is {found}, but {problem}")


def schemes_of(folder: Folder) -> list[Scheme]:
    """The ways in which this checkpoint may store weights."""
    config = _Settings(folder.config_file, "", folder.config)
    for holder in config, config.within("text_config"):
        if name := next((x for x in ("quantization_config", "compression_config") if holder.fields.get(x)), None):
            settings = holder.within(name)
            return _METHODS[settings.one_of(["quant_method"], list(_METHODS))](settings)
    # AutoGPTQ and AutoAWQ once kept their settings in files of their own.
    for file, method in (folder.path / "quantize_config.json", "gptq"), (folder.path / "quant_config.json", "awq"):
        if file.exists():
            settings = _Settings(file, "", read_json(file))
            return _METHODS[settings.one_of(["quant_method"], list(_METHODS), method)](settings)
    raise ValueError(
        f"{folder.config_file}: it has no quantization_config; load a plain model with transformers, and pass it to "
        "heddle.torch.accelerate or quantize_weights"
    )


def _gptq(settings: _Settings) -> list[Scheme]:
    settings.one_of(["bits"], [4, 8])
    settings.one_of(["is_marlin_format"], [False], False)
    settings.one_of(["pack_dtype"], ["int32"], "int32")
    version = 2 if settings.one_of(["checkpoint_format", "format"], ["gptq", "gptq_v2"], "gptq") == "gptq_v2" else 1
    # With "dynamic" each layer may have a size of its own, which its tensors then show.
    size = None if settings.fields.get("dynamic") else settings.group_size("group_size")
    needs_order = settings.one_of(["desc_act"], [False, True], False) and not settings.fields.get("dynamic")
    pack = functools.partial(PackedWeight.from_gptq, version=version, group_size=size)
    return [Scheme(_dotted("qweight", "qzeros", "scales", *["g_idx"] * needs_order), pack, _dotted("g_idx"))]


def _awq(settings: _Settings) -> list[Scheme]:
    settings.one_of(["bits", "w_bit"], [4], 4)
    settings.one_of(["version", "format"], ["gemm"], "gemm")
    settings.one_of(["zero_point"], [True], True)
    pack = functools.partial(PackedWeight.from_awq, group_size=settings.group_size("group_size", "q_group_size"))
    return [Scheme(_dotted("qweight", "qzeros", "scales"), pack)]


def _compressed_tensors(settings: _Settings) -> list[Scheme]:
    settings.one_of(["format"], _COMPRESSED_FORMATS)
    settings.one_of(["quantization_status"], ["compressed"], "compressed")
    settings.within("sparsity_config").one_of(["format"], ["dense"], "dense")
    if settings.fields.get("transform_config"):
        raise settings.error("transform_config", "heddle applies no transforms")
    groups, blocks, is_symmetric = settings.within("config_groups"), [], []
    for group in map(groups.within, groups.fields):
        group.one_of(["format"], _COMPRESSED_FORMATS, "dense")
        weights = group.within("weights")
        weights.one_of(["num_bits"], [4, 8], 8)
        blocks.append(weights.block("block_structure"))
        is_symmetric.append(weights.one_of(["symmetric"], [True, False], True))
    packed, plain = _dotted("weight_packed", "weight_scale"), {"scales": ".weight_scale", "values": ".weight"}
    if is_symmetric and not any(is_symmetric):  # A weight that had lost its zero points would pass for a symmetric one.
        packed["weight_zero_point"] = plain["zeros"] = ".weight_zero_point"
    optional = _dotted("weight_shape", "weight_zero_point", "weight_g_idx", "weight_global_scale")
    return [
        Scheme(packed, PackedWeight.from_compressed_tensors, optional),
        Scheme(plain, functools.partial(_eight_bits, blocks), {"zeros": ".weight_zero_point"}),
    ]


def _fp8(settings: _Settings) -> list[Scheme]:
    pack = functools.partial(_eight_bits, [settings.block("weight_block_size")])
    # With no stem of its own, this also finds experts that are stored as one stack.
    return [Scheme({"scales": suffix, "values": ""}, pack, plain="") for suffix in ("_scale_inv", "_scale")]


def _eight_bits(
    blocks: Sequence[tuple[int, int] | None], values: Tensor, scales: Tensor, zeros: Tensor | None = None
) -> PackedWeight:
    size = None
    if values.dim() >= 2 and scales.dim() == values.dim() and scales.shape[-2:] != (1, 1):
        n, k = values.shape[-2:]
        for rows, columns in filter(None, blocks):
            if scales.shape[-2:] == (-(-n // rows), -(-k // columns)):
                scales, size = scales[..., torch.arange(n, device=scales.device) // rows, :], columns
                break
        else:
            if all(blocks):
                raise ValueError(f"scales has the shape {tuple(scales.shape)}, which is not one for each block")
    if values.dtype is not torch.int8:
        if zeros is not None and zeros.float().any():
            raise ValueError("zeros is not zero, but fp8 has no zero points")
        return PackedWeight.from_fp8(values, scales, group_size=size)
    if scales.shape[-2:] == (1, 1):
        scales, zeros = scales.flatten(), None if zeros is None else zeros.flatten()
    if zeros is None or not zeros.any():
        return PackedWeight.from_int8(values, scales, group_size=size)
    return PackedWeight.from_int8((values.short() + 128).byte(), scales, (zeros.short() + 128).byte(), group_size=size)


def _mxfp4(settings: _Settings) -> list[Scheme]:
    return [Scheme({"blocks": "_blocks", "scales": "_scales"}, PackedWeight.from_mxfp4, plain="")]


def _heddle(settings: _Settings) -> list[Scheme]:
    settings.one_of(["version"], [packed_layer.QUANTIZATION_CONFIG["version"]])

    def pack(**saved: Tensor) -> PackedWeight:
        return packed_layer.from_plain_tensors(saved, "")

    return [Scheme(_dotted("format", "values"), pack, _dotted(*packed_layer.PARTS), plain="")]


_METHODS: dict[str, Callable[[_Settings], list[Scheme]]] = {
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "mxfp4": _mxfp4,
    "fp8": _fp8,
    "heddle": _heddle,
}

# Tensors


def find_quantized(folder: Folder, schemes: Sequence[Scheme]) -> tuple[list[Quantized], list[str]]:
    """The quantised weights, and the names of the tensors that belong to none."""
    free = dict.fromkeys(folder.files)
    found = []
    for scheme in schemes:
        telling = next(iter(scheme.required.values()))
        for stem in [name.removesuffix(telling) for name in free if name.endswith(telling)]:
            # A plain parameter can end in "_scale" too.
            if not scheme.plain and telling == "_scale" and stem not in free:
                continue
            for suffix in scheme.required.values():
                if stem + suffix not in free:
                    raise folder.error(stem + suffix, f"it is missing, and {stem}{telling} is of no use without it")
            suffixes = {**scheme.required, **scheme.optional}
            tensors = {role: stem + suffix for role, suffix in suffixes.items() if stem + suffix in free}
            found.append(Quantized(stem + scheme.plain, scheme, tensors))
            for name in tensors.values():
                del free[name]
    return found, list(free)


def _are_finite(scales: Tensor) -> bool:
    """Bytes are exponents, among which 255 is NaN."""
    return bool((scales != 255 if scales.dtype is torch.uint8 else scales.float().isfinite()).all())


def pack(folder: Folder, weight: Quantized, device: torch.device) -> PackedWeight:
    tensors = {role: folder.read(name).to(device) for role, name in weight.tensors.items()}
    for role, tensor in tensors.items():
        if ("scale" in role or role == "factors") and not _are_finite(tensor):
            raise folder.error(weight.tensors[role], "it has a scale that is not finite")
    try:
        return weight.scheme.pack(**tensors)
    except (TypeError, ValueError) as error:
        # The readers call each tensor by the name of its argument.
        role = next((word for word in re.findall(r"\w+", str(error)) if word in tensors), "")
        raise folder.error(weight.tensors.get(role, weight.first), str(error)) from None
