"""Describes transformers' masks in the terms of heddle's attention, without reading them on the host.

The model still gets the mask that it always got, and the description rides on that tensor as an attribute. Code that
changes a mask makes a new tensor without one, so its attention stays with PyTorch. The compiler drops whichever of the
two goes unused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing


class Compaction(NamedTuple):
    """Moves each sequence's real tokens to its front, wherever the padding was."""

    order: Tensor  # The real positions, and then the others
    lengths: Tensor


class Visibility(NamedTuple):
    """Which keys each query sees."""

    causal: bool = False  # The last query sees the last key.
    window: tuple[int, int] | None = None
    keys: int | None = None  # Only so many of the first keys are in use.
    key_lengths: Tensor | None = None  # The same, if only the device knows.
    real_keys: Compaction | None = None
    real_queries: Compaction | None = None
    # For padded queries under a causal mask: where each lies after compaction, and whether its result is kept.
    places: Tensor | None = None
    is_kept: Tensor | None = None
    sequences: Tensor | None = None  # For a single query: a column that counts the sequences.


def described(make_mask: Callable[..., Tensor | None], arguments: dict[str, Any]) -> Tensor | None:
    if not is_dynamo_compiling() and torch.is_inference_mode_enabled():
        with torch.inference_mode(False):  # Otherwise the mask would have no count of its changes.
            return described(make_mask, arguments)
    mask = make_mask(**arguments)
    if mask is not None:
        mask.heddle_visibility = _describe(mask, arguments)
        mask.heddle_version = _version(mask)
    return mask


def visibility_of(mask: Tensor) -> Visibility | str:
    """A string says why heddle cannot take the mask."""
    found: Visibility | str | None = getattr(mask, "heddle_visibility", None)
    if found is None or (not is_dynamo_compiling() and mask.heddle_version not in (None, _version(mask))):
        return "the mask is a tensor that the model or its caller made"
    return found


def _version(mask: Tensor) -> int | None:
    """Shows a change in place, where PyTorch counts those."""
    return None if is_dynamo_compiling() or mask.is_inference() else int(mask._version)


def _describe(mask: Tensor, arguments: dict[str, Any]) -> Visibility | str:
    batch, _, queries, keys = mask.shape
    rule, size, first_key = arguments.get("mask_function"), arguments.get("local_size"), arguments.get("kv_offset", 0)
    padding = arguments.get("attention_mask")

    # A rule is a function, which cannot be inspected. But transformers allows a skip only if nothing was added to it.
    is_sliding = size is not None and getattr(arguments.get("config"), "attention_chunk_size", None) is None
    causal = rule is masking_utils.causal_mask_function or bool(is_sliding and arguments.get("allow_is_causal_skip"))
    is_full = rule is masking_utils.bidirectional_mask_function or bool(
        is_sliding and arguments.get("allow_is_bidirectional_skip") and not arguments.get("use_vmap")
    )
    # A row that repeats one element, as those of `mark_unpacked` do, has no padding or has nothing else. Under a causal
    # mask the results at padded positions are of no use, so the two are alike.
    if causal and padding is not None and padding.stride(-1) == 0 and padding.shape[-1] >= first_key + keys:
        padding = None
    if queries == 1 and (padding is not None or not causal):
        # One row for each sequence can be taken as it is, whatever rule made it.
        row = mask[:, 0, 0] if mask.dtype is torch.bool else mask[:, 0, 0] == 0
        return Visibility(real_keys=_compaction(row), sequences=torch.arange(batch, device=mask.device)[:, None])
    if not causal and not is_full:
        return "the mask has chunks, packed sequences or a rule of the model's own"
    window = None if size is None else (size - 1, 0) if causal else (size, size)

    # The keys up to this one reach as far as the queries do. A static cache keeps the number on the device.
    end = arguments.get("q_offset", 0) - first_key + queries
    is_on_device = isinstance(end, Tensor)
    if (causal and not is_on_device and not queries <= end <= keys) or (
        not causal and window is not None and (is_on_device or end != keys)
    ):
        return "the queries are not among the keys"
    used = end if causal and not is_on_device else None

    if padding is None:
        return Visibility(causal, window, used, end.expand(batch) if causal and is_on_device else None)
    if size is not None and keys > size:  # Compaction would bring keys from beyond a gap into the window.
        return "the mask has both padding and a sliding window"
    real = masking_utils.prepare_padding_mask(padding, keys, first_key)[:, first_key : first_key + keys]
    real = real.to(torch.bool).expand(batch, keys)
    return _padded_causal(real, queries, end, used) if causal else Visibility(real_keys=_compaction(real))


def _compaction(real: Tensor) -> Compaction:
    return Compaction(real.byte().argsort(dim=1, descending=True, stable=True), real.sum(1))


def _padded_causal(real: Tensor, queries: int, end: Any, used: int | None) -> Visibility:
    positions = torch.arange(real.shape[1], device=real.device)
    real = real & (positions < end) if used is None else real[:, :used]
    real_keys = _compaction(real)
    if used is not None and used == queries:
        # A padded query then follows all real keys and sees them. That is right only if it did so from the start.
        is_kept = real | (real.cumsum(1) == real_keys.lengths[:, None])
        return Visibility(True, None, used, None, real_keys, None, real_keys.order.argsort(1), is_kept)
    real_queries = _compaction(real[:, positions[:queries] + (end - queries)])
    return Visibility(True, None, used, None, real_keys, real_queries, real_queries.order.argsort(1))


def mark_unpacked(module: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """A hook before a model's forward, which says so if its caller gave no positions.

    The model then counts them itself, so no two sequences share a row. While tracing, transformers cannot look at the
    positions, and would assume the worst. A mask of ones tells it otherwise, and changes no result.
    """
    if len(arguments) > 1 or not is_tracing():
        return None
    if any(keywords.get(name) is not None for name in ("attention_mask", "position_ids", "past_key_values", "cache")):
        return None
    tokens = arguments[0] if arguments else keywords.get("input_ids")
    tokens = keywords.get("inputs_embeds") if tokens is None else tokens
    if not isinstance(tokens, Tensor) or tokens.dim() < 2:
        return None
    ones = torch.ones((), dtype=torch.bool, device=tokens.device).as_strided(tokens.shape[:2], (0, 0))
    return arguments, {**keywords, "attention_mask": ones}
