"""Builds a model with no weights, and fills it from a checkpoint one layer at a time."""

from __future__ import annotations

import copy
import functools
import os
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook

from heddle._packed import PackedWeight
from heddle._torch import layers, packed_experts, packed_layer
from heddle._torch.accelerate import accelerate
from heddle._torch.checkpoint import formats
from heddle._torch.checkpoint.folder import Folder, read_json
from heddle._torch.checkpoint.formats import Quantized
from heddle._torch.checkpoint.plan import Target, make_plan, name_of
from heddle._torch.hf import experts

_HALVES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
_OF_QUANTISATION = "quantization_config", "compression_config"


def load(
    path: str | os.PathLike[str],
    device: torch.device,
    dtype: torch.dtype | None,
    model_class: Any,
    attention: str | None,
    report: Callable[[int, int], object],
) -> Any:
    folder = Folder(path)
    quantized, plain = formats.find_quantized(folder, formats.schemes_of(folder))
    stored = folder.config.get("dtype") or folder.config.get("torch_dtype")
    dtype = dtype or _HALVES.get(str(stored), torch.bfloat16)
    model = _empty_model(folder, model_class, dtype, attention)
    if (file := folder.path / "generation_config.json").exists() and model.can_generate():
        model.generation_config = _naming(file, transformers.GenerationConfig.from_dict, read_json(file))

    targets = make_plan(folder, model, [*quantized, *plain])
    by_module: dict[str, dict[str, Target]] = {}
    for name, target in targets.items():
        module, _, attribute = name.rpartition(".")
        by_module.setdefault(module, {})[attribute] = target
    filler = _Filler(folder, model, device, dtype)
    filler.check_complete(targets)
    for done, (name, of_module) in enumerate(by_module.items(), 1):
        filler.fill(name, of_module)
        report(done, len(by_module))
    filler.finish()
    model.config.quantization_config = dict(packed_layer.QUANTIZATION_CONFIG)
    return accelerate(model.eval())


def _naming(file: os.PathLike[str], function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """transformers raises errors of many types for a wrong setting, and none of them names the file."""
    try:
        return function(*arguments, **keywords)
    except KeyError as error:
        raise ValueError(f"{file}: transformers does not know {error}") from error
    except Exception as error:
        raise ValueError(f"{file}: {type(error).__name__}: {error}") from error


def _without_quantisation(folder: Folder, fields: dict[str, Any]) -> dict[str, Any]:
    for name, value in fields.items():
        if re.fullmatch(r"num_\w*layers|n_layers?", name) and isinstance(value, int) and value > len(folder.files):
            raise ValueError(f"{folder.config_file}: {name} is {value}, but there are {len(folder.files)} tensors")
    kept = {name: x for name, x in fields.items() if name not in _OF_QUANTISATION}
    return {name: _without_quantisation(folder, x) if isinstance(x, dict) else x for name, x in kept.items()}


def _empty_model(folder: Folder, model_class: Any, dtype: torch.dtype, attention: str | None) -> Any:
    """Its parameters are on meta. Its buffers are real, since no checkpoint holds those that a model computes."""
    file, fields = folder.config_file, _without_quantisation(folder, folder.config)
    kind = fields.get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise ValueError(f"{file}: model_type is {kind!r}, which transformers {transformers.__version__} does not have")
    config = _naming(file, transformers.CONFIG_MAPPING[kind].from_dict, fields)
    config.name_or_path = folder.path
    if model_class is None:
        names = fields.get("architectures")
        model_class = getattr(transformers, str(names[0]), None) if isinstance(names, list) and names else None
        if not (isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel)):
            raise ValueError(f"{file}: architectures is {names!r}, which names no model; give model_class")
    make = getattr(model_class, "from_config", None) or getattr(model_class, "_from_config", None)
    if make is None:
        raise TypeError(f"model_class is {model_class!r}, but must be a model of transformers' or an Auto class")
    thread = threading.get_ident()

    def to_meta(module: torch.nn.Module, name: str, parameter: Any) -> Any:
        # The hook is the whole process's. A parameter that is already on meta is being tied, and must stay itself.
        if parameter.is_meta or threading.get_ident() != thread:
            return None
        return torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with register_module_parameter_registration_hook(to_meta), torch.device("cpu"):
        return _naming(file, make, config, dtype=dtype, **({"attn_implementation": attention} if attention else {}))


class _Filler:
    def __init__(self, folder: Folder, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        self.folder, self.model, self.device, self.dtype = folder, model, device, dtype
        self.wanted = dict(model.state_dict(keep_vars=True))
        # What has been loaded in the place of each of those tensors. Tied names have the same tensor.
        self.loaded: dict[int, Tensor] = {}
        self.expanded: list[str] = []
        self.kept_wide = [re.compile(x.replace("*", ".*")) for x in model._get_dtype_plan(dtype)]

    def check_complete(self, targets: dict[str, Target]) -> None:
        """A converter with several results is checked only once it has run."""
        if all(x.converter is None or len(x.converter.target_patterns) == 1 for x in targets.values()):
            self._require({id(self.wanted[name]) for name in targets if name in self.wanted}, self.wanted)

    def _require(self, found: Any, names: Any) -> None:
        for name in names:
            if id(self.wanted[name]) not in found:
                raise self.folder.error(name, f"it is missing, and {type(self.model).__name__} needs it")

    def fill(self, prefix: str, targets: dict[str, Target]) -> None:
        module, dot = self.model.get_submodule(prefix), f"{prefix}." if prefix else ""
        if experts.is_experts(module):
            packed = [experts.first_name(module), "down_proj"]
        else:
            packed = ["weight"] if type(module) is torch.nn.Linear or packed_layer.is_conv1d(module) else []
        # Anything else that is quantised, such as an embedding or a router, is expanded to the model's dtype.
        if not all(_can_stay_packed(targets.get(name), len(packed) == 2) for name in packed):
            packed = []
        for name, target in targets.items():
            if name not in packed:
                self._fill_plain(dot + name, target)
        if len(packed) == 1:
            self._fill_linear(module, dot + "weight", targets["weight"])
        elif packed:
            self._fill_experts(module, [(dot + name, targets[name]) for name in packed])

    def finish(self) -> None:
        remaining = {name: x for name, x in self.wanted.items() if _holds(self.model, name, x)}
        self._require(self.loaded, remaining)
        for name, tensor in remaining.items():
            self._set(name, self.loaded[id(tensor)])
        self.model.to(self.device)
        if self.expanded:
            message = f"heddle has no packed layer for {layers.listed(self.expanded)}, so those are now {self.dtype}"
            warnings.warn(message, stacklevel=4)

    def _set(self, name: str, tensor: Tensor) -> None:
        module, _, attribute = name.rpartition(".")
        setattr(self.model.get_submodule(module), attribute, tensor)

    def _read(self, source: Quantized | str) -> Tensor:
        if isinstance(source, Quantized):
            self.expanded.append(source.name)
            return formats.pack(self.folder, source, self.device).dequantize(self.dtype)
        return self.folder.read(source)

    def _fill_plain(self, name: str, target: Target) -> None:
        first = name_of(target.all[0])
        if target.converter is None:
            results = {name: self._read(target.all[0])}
        else:
            converter = copy.deepcopy(target.converter)
            for pattern, sources in target.sources.items():
                for source in sources:
                    converter.add_tensor(name, name_of(source), pattern, functools.partial(self._read_float, source))
            try:
                results = converter.convert(name, model=self.model, config=self.model.config)
            except RuntimeError as error:
                raise self.folder.error(first, f"it cannot be merged into {name}: {error}") from None
        for each, result in results.items():
            self._keep(each, first, result[0] if isinstance(result, list) else result)

    def _read_float(self, source: Quantized | str) -> Tensor:
        return self._checked_float(name_of(source), self._read(source)).to(self.device)

    def _checked_float(self, source: str, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point() or tensor.dtype.itemsize < 2:
            raise self.folder.error(source, f"it is {tensor.dtype}, but has no scales")
        return tensor

    def _keep(self, name: str, source: str, tensor: Tensor) -> None:
        old = self.wanted.get(name)
        if old is None:  # This is a bias that the model does not have.
            if tensor.any():
                raise self.folder.error(source, "it is not zero, but the config gives this layer no bias")
            return
        self._check_shape(source, name, tuple(tensor.shape), tuple(old.shape))
        dtype = old.dtype
        if old.is_floating_point():
            self._checked_float(source, tensor)
            dtype = torch.float32 if any(pattern.search(name) for pattern in self.kept_wide) else dtype
        # A copy, since the tensor may be a view of the file.
        new = tensor.to(self.device, dtype, copy=True, memory_format=torch.contiguous_format)
        new = torch.nn.Parameter(new, old.requires_grad) if isinstance(old, torch.nn.Parameter) else new
        # A checkpoint may hold both of two tied weights, and they stay one unless they differ.
        known = self.loaded.setdefault(id(old), new)
        self._set(name, known if known is new or torch.equal(known, new) else new)

    def _check_shape(self, source: str, name: str, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if found != wanted:
            raise self.folder.error(source, f"it gives the shape {found}, but the config's {name} has {wanted}")

    def _fill_linear(self, module: torch.nn.Module, name: str, target: Target) -> None:
        (source,) = _quantized(target.all)
        weight, shape = formats.pack(self.folder, source, self.device), tuple(module.weight.shape)
        self._check_shape(source.first, name, weight.shape, shape[::-1] if packed_layer.is_conv1d(module) else shape)
        packed_layer.become(module, packed_layer.PackedLinear(weight, module.bias))

    def _fill_experts(self, module: torch.nn.Module, targets: list[tuple[str, Target]]) -> None:
        first = _quantized(targets[0][1].all)[0]
        gate_up, down = (self._stack(name, target, module.is_transposed) for name, target in targets)
        activation = experts.activation_of(module)
        problem = activation if isinstance(activation, str) else None
        if problem := problem or packed_experts.why_not_packed(gate_up.shape[1], down.shape[2]):
            raise self.folder.error(first.first, f"heddle cannot run these experts: {problem}")
        # What a PackedExperts saved already has its gates first.
        is_interleaved = activation.interleaved and not first.name.endswith(".gate_up.weight")  # type: ignore[union-attr]
        if is_interleaved:
            gate_up = packed_layer.with_rows(gate_up, packed_experts.gate_first)
        packed_layer.become(module, experts.packed_like(module, gate_up, down, is_interleaved))

    def _stack(self, name: str, target: Target, is_transposed: bool) -> PackedWeight:
        count, *matrix = self.wanted[name].shape
        n, k = reversed(matrix) if is_transposed else matrix
        first = name_of(target.all[0])
        if not _merges_experts(target):
            weight = formats.pack(self.folder, _quantized(target.all)[0], self.device)
            self._check_shape(first, name, weight.shape, (count, n, k))
            return weight
        # Each pattern has one part of every expert, such as its gate.
        parts = [_quantized(target.sources.get(pattern, [])) for pattern in target.converter.source_patterns]
        for pattern, part in zip(target.converter.source_patterns, parts, strict=True):
            numbers = [re.findall(r"\.(\d+)\.", source.name)[-1] for source in part]
            if numbers != [str(number) for number in range(count)]:
                lost = next((x for x in range(count) if str(x) not in numbers), None)
                what = f"there are {len(part)}" if lost is None else f"{pattern.replace('*', str(lost))} is missing"
                raise self.folder.error(first, f"the config has {count} experts, but {what}")
        weights = []
        for sources in zip(*parts, strict=True):
            pieces = [formats.pack(self.folder, source, self.device) for source in sources]
            for source, piece in zip(sources, pieces, strict=True):
                self._check_shape(source.first, name, piece.shape, (n // len(parts), k))
            try:
                weights.append(packed_layer.joined(pieces))
                packed_layer.check_alike(weights[0], weights[-1])
            except ValueError as error:
                raise self.folder.error(sources[-1].first, str(error)) from None
        return packed_layer.stacked(weights)


def _holds(model: torch.nn.Module, name: str, tensor: Tensor) -> bool:
    """Whether the model still has that tensor under that name."""
    module, _, attribute = name.rpartition(".")
    return getattr(model.get_submodule(module), attribute, None) is tensor


def _quantized(sources: list[Quantized | str]) -> list[Quantized]:
    return [source for source in sources if isinstance(source, Quantized)]


def _operations(target: Target) -> list[tuple[str, int | None]]:
    operations = [] if target.converter is None else target.converter.operations
    return [(type(x).__name__, getattr(x, "dim", None)) for x in operations]


def _merges_experts(target: Target) -> bool:
    return _operations(target) in ([("MergeModulelist", 0)], [("MergeModulelist", 0), ("Concatenate", 1)])


def _can_stay_packed(target: Target | None, is_stack: bool) -> bool:
    if target is None or len(_quantized(target.all)) != len(target.all):
        return False
    return target.converter is None or (is_stack and _merges_experts(target))
