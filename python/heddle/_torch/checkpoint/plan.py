"""Finds where in a model each tensor of a checkpoint goes, by transformers' own rules for renaming and merging."""

from __future__ import annotations

import dataclasses
import re
import warnings
from typing import Any

import torch
from transformers import core_model_loading
from transformers.conversion_mapping import get_model_conversion_mapping

from heddle._torch import layers
from heddle._torch.checkpoint.folder import Folder
from heddle._torch.checkpoint.formats import Quantized
from heddle._torch.hf import experts

# Older checkpoints hold these buffers, which models now compute.
_COMPUTED = r"rotary_emb\.inv_freq$", r"(^|\.)position_ids$", r"\.attn\.(masked_)?bias$"
# heddle keeps activations and caches in 16 bits, so it has no use for their scales.
_NOT_OF_WEIGHTS = r"[._](input|output|activation|q|k|v|kv)_(global_)?(scale|zero_point)$"


@dataclasses.dataclass
class Target:
    """What a parameter or a buffer is made of. Without a converter, that is one source."""

    converter: Any = None
    # The sources that match each of the converter's patterns, in the order of their numbers.
    sources: dict[str | None, list[Quantized | str]] = dataclasses.field(default_factory=dict)

    @property
    def all(self) -> list[Quantized | str]:
        return [source for sources in self.sources.values() for source in sources]


def name_of(source: Quantized | str) -> str:
    """The name of a tensor that the checkpoint has for it."""
    return source if isinstance(source, str) else source.first


def _plain_name(source: Quantized | str) -> str:
    return source if isinstance(source, str) else source.name


def _module_of(name: str) -> str:
    return name.rpartition(".")[0]


def _by_number(source: Quantized | str) -> list[tuple[int, str]]:
    return [(len(word), word) for word in _plain_name(source).split(".")]


def make_plan(folder: Folder, model: Any, sources: list[Quantized | str]) -> dict[str, Target]:
    """By the names that the model has for them."""
    transforms = get_model_conversion_mapping(model)
    converters = [x for x in transforms if isinstance(x, core_model_loading.WeightConverter)]
    renamings = [x for x in transforms if not isinstance(x, core_model_loading.WeightConverter)]
    converter_of = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    known, saved_as = _known_names(model)

    targets: dict[str, Target] = {}
    unused = []
    for source in sorted(sources, key=_by_number):
        name, pattern = core_model_loading.rename_source_key(
            _plain_name(source), renamings, converters, model.base_model_prefix, known
        )
        if name not in known and _plain_name(source) in known:
            name, pattern = _plain_name(source), None
        if name not in known:
            unused.append((name, name_of(source)))
            continue
        target = targets.setdefault(saved_as.get(name, name), Target(converter_of.get(pattern)))
        if target.sources and (pattern is None or target.converter is None):
            raise folder.error(name_of(source), f"{name_of(target.all[0])} is already the model's {name}")
        target.sources.setdefault(pattern, []).append(source)
    _check_unused(folder, model, targets, unused)
    return targets


def _known_names(model: torch.nn.Module) -> tuple[dict[str, Any], dict[str, str]]:
    """All that a tensor may be loaded as, and the model's names for what a PackedExperts saves."""
    saved_as, known = {}, dict(model.state_dict())
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            known.setdefault(f"{name}.bias", True)  # AutoGPTQ gave every layer one.
        elif experts.is_experts(module):
            for ours, theirs in ("gate_up", experts.first_name(module)), ("down", "down_proj"):
                saved_as[f"{name}.{ours}.weight"] = f"{name}.{theirs}"
                if module.has_bias:
                    saved_as[f"{name}.{ours}.bias"] = f"{name}.{theirs}_bias"
    return {**known, **dict.fromkeys(saved_as, True)}, saved_as


def _check_unused(folder: Folder, model: Any, targets: dict[str, Target], unused: list[tuple[str, str]]) -> None:
    """A tensor for a module that the model lacks is left out. One for a module that it has may change its meaning."""
    patterns = [*_COMPUTED, _NOT_OF_WEIGHTS, *(model._keys_to_ignore_on_load_unexpected or ())]
    modules = {name for name, _ in model.named_modules() if name}
    # The checkpoint has a module for each expert, which the model does not.
    stored_modules = {_module_of(name_of(source)) for target in targets.values() for source in target.all}
    names = []
    for renamed, name in unused:
        if any(re.search(pattern, renamed) or re.search(pattern, name) for pattern in patterns):
            continue
        is_of_stored_module = _module_of(name) in stored_modules
        if is_of_stored_module and name.endswith(".bias") and not folder.read(name).any():
            continue
        if _module_of(name) and (is_of_stored_module or _module_of(renamed) in modules):
            raise folder.error(name, "it is part of no weight that heddle can read, or the rest of that is missing")
        names.append(name)
    if names:
        message = f"{folder.listing}: {type(model).__name__} has no place for {layers.listed(names)}"
        warnings.warn(message, stacklevel=5)
