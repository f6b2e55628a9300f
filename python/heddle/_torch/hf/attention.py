"""heddle's attention in transformers' registries, as "heddle_sdpa" and "heddle_eager".

Each computes what the implementation after the underscore does, and leaves to it what heddle cannot take.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.backends import cuda
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import has_static_value
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils import output_capturing
from transformers.utils.import_utils import is_cuda_stream_capturing

from heddle._attention import attention, paged_attention
from heddle._torch import layers, report
from heddle._torch.autocast import CASTABLE, autocast_dtype
from heddle._torch.hf import masks, model_code
from heddle._torch.hf.masks import Visibility

_HALVES = torch.float16, torch.bfloat16
# The only tensors among the keywords that have more than two dimensions and no bearing on the scores.
_HARMLESS = "position_ids", "position_embeddings", "encoder_hidden_states"

_STOCK_SDPA = torch._C._nn.scaled_dot_product_attention
_UNMASKED = Visibility()
_LEAST_GATHERED = 512
_LEAST_EAGER_FLOPS = 2e10


class Mark(NamedTuple):
    """What an accelerated module carries as `_heddle_attention`."""

    eager: Callable[..., Any] | None  # Each family of models has its own.


# Calls


def _after_sdpa(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **keywords: Any
) -> tuple[Tensor, Tensor | None]:
    previous = ALL_ATTENTION_FUNCTIONS["sdpa"]
    if not hasattr(module, "_heddle_attention"):
        return previous(module, query, key, value, attention_mask, **keywords)  # type: ignore[no-any-return]
    is_causal = keywords.get("is_causal")
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    seen = _why_not_this_sdpa(previous, keywords) or _visibility(query, key, value, attention_mask, keywords)
    if not isinstance(seen, str) and _is_timed(query) and (reason := _why_slower(query, key, seen)):
        # While tracing, transformers makes a mask even if it hides nothing, and PyTorch's fastest kernel takes none.
        attention_mask = None if query.shape[2] == 1 and _hides_nothing(seen, key) else attention_mask
        seen = reason
    # That implementation has no sinks, even if the model asks for them.
    options = {"causal": bool(is_causal and query.shape[2] > 1)} if attention_mask is None else {}
    return _attend(previous, seen, options, (module, query, key, value, attention_mask), keywords)


def _why_not_this_sdpa(previous: Callable[..., Any], keywords: dict[str, Any]) -> str | None:
    # Context parallelism replaces one of these with a function that also attends to the other ranks' keys.
    if previous is not sdpa_attention_forward or functional.scaled_dot_product_attention is not _STOCK_SDPA:
        return "the program has put a function of its own in the place of SDPA"
    if keywords.get("softcap") is not None:  # Some releases of transformers refuse it, and others ignore it.
        return 'the attention "sdpa" has no soft cap'
    if (
        is_dynamo_compiling()
        or cuda.flash_sdp_enabled()
        or cuda.cudnn_sdp_enabled()
        or cuda.mem_efficient_sdp_enabled()
    ):
        return None
    return "the program asks for SDPA's math back end, which has second derivatives"


def _after_eager(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **keywords: Any
) -> tuple[Tensor, Tensor | None]:
    arguments = module, query, key, value, attention_mask
    if not hasattr(module, "_heddle_attention"):
        return model_code.eager_function(type(module))(*arguments, **keywords)  # type: ignore[misc,no-any-return]
    previous = module._heddle_attention.eager
    collected = output_capturing._active_collector.get() or {}
    if keywords.get("output_attentions") or any("attentions" in name for name in collected):
        seen: Visibility | str = "its weights were asked for"
    else:
        seen = _visibility(query, key, value, attention_mask, keywords)
    options = {"soft_cap": keywords.get("softcap"), "sinks": keywords.get("s_aux")}
    return _attend(previous, seen, options, arguments, keywords)


def _attend(
    previous: Callable[..., Any],
    seen: Visibility | str,
    options: dict[str, Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> tuple[Tensor, Tensor | None]:
    if isinstance(seen, str):
        return report.leave_to(previous, "attention", seen, *arguments, **keywords)  # type: ignore[no-any-return]
    _, q, k, v, mask = arguments
    options = {**options, "scale": keywords.get("scaling")}
    result = attention(q, k, v, **options).transpose(1, 2) if mask is None else _masked(q, k, v, seen, options)
    return result.contiguous(), None


def _visibility(q: Tensor, k: Tensor, v: Tensor, mask: Any, keywords: dict[str, Any]) -> Visibility | str:
    """A string says why heddle cannot take the call."""
    if reason := _why_not(q, k, v, keywords):
        return reason
    if mask is None:
        return _UNMASKED
    seen = masks.visibility_of(mask)
    if not isinstance(seen, str) and (mask.shape != (q.shape[0], 1, q.shape[2], k.shape[2]) or mask.device != q.device):
        return "the mask was made for other queries or keys"
    return seen


def _why_not(q: Tensor, k: Tensor, v: Tensor, keywords: dict[str, Any]) -> str | None:
    if reason := layers.why_not_here((q, k, v)):
        return reason
    if not layers.is_hopper(q.device):
        return "heddle's attention needs Hopper"
    cast = autocast_dtype(q)
    if not (
        q.dtype in _HALVES and q.dtype is k.dtype is v.dtype
        if cast is None
        else cast in _HALVES and all(x.dtype in CASTABLE for x in (q, k, v))
    ):
        return "heddle's attention takes only float16 and bfloat16"
    of_q, of_k, of_v = tuple(q.shape), tuple(k.shape), tuple(v.shape)
    if not len(of_q) == len(of_k) == len(of_v) == 4 or of_q[0] != of_k[0] or of_k[:3] != of_v[:3]:
        return "q, k and v are not batch x heads x length x size"
    if 0 in of_q or 0 in of_k or of_q[1] % of_k[1] or of_q[3] != of_k[3]:
        return "the shapes are empty or do not match"
    if of_q[3] % 8 or of_v[3] % 8 or of_q[3] > 256 or not 0 < of_v[3] <= 256:
        return "the size of a head is not a multiple of 8 up to 256"
    if keywords.get("dropout"):
        return "heddle's attention has no dropout"
    for name, x in keywords.items():
        if name not in _HARMLESS and isinstance(x, Tensor) and (name == "scaling" or x.dim() > 2):
            return f"heddle's attention takes no tensor as {name}"
    return None


def _is_timed(q: Tensor) -> bool:
    """The emulator is for tests, so it takes every call that it can."""
    return bool(q.is_cuda)


def _why_slower(q: Tensor, k: Tensor, seen: Visibility) -> str | None:
    """Than PyTorch's scaled_dot_product_attention, as measured on an H100.

    cuDNN spends tens of milliseconds on a plan for each new length, so it gets a call only if the length is fixed.
    """
    if seen.real_keys is not None:
        is_gathered = seen.sequences is None
        return (
            "gathering so few keys costs more than it saves" if is_gathered and k.shape[2] < _LEAST_GATHERED else None
        )
    if is_dynamo_compiling() or is_cuda_stream_capturing():
        if q.shape[2] == 1 and has_static_value(k.shape[2]) and _hides_nothing(seen, k):
            return "cuDNN is faster for one query and a fixed number of keys"
    elif seen is _UNMASKED and not cuda.cudnn_sdp_enabled():
        flops = 4 * q.numel() * k.shape[2]
        return "it is so small that the time to queue it counts most" if flops < _LEAST_EAGER_FLOPS else None
    return None


def _hides_nothing(seen: Visibility, k: Tensor) -> bool:
    """From a single query."""
    is_whole = seen.real_keys is None and seen.key_lengths is None and (seen.keys is None or seen.keys == k.shape[2])
    return is_whole and (seen.window is None or seen.window[0] >= k.shape[2] - 1)


def _masked(q: Tensor, k: Tensor, v: Tensor, seen: Visibility, options: dict[str, Any]) -> Tensor:
    """The result is batch x length x heads x size."""
    if seen.keys is not None:
        k, v = k[:, :, : seen.keys], v[:, :, : seen.keys]
    if seen.real_keys is None:
        causal = "bottom_right" if seen.causal else False
        return attention(q, k, v, causal, window=seen.window, key_lengths=seen.key_lengths, **options).transpose(1, 2)  # type: ignore[arg-type]

    order, lengths = seen.real_keys
    sinks = options.get("sinks")
    needs_gradient = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in (q, k, v, sinks))
    if seen.sequences is not None and not needs_gradient and autocast_dtype(q) is None:
        # As pages of one token each, the keys are read where they lie, and the mask becomes a page table.
        table = torch.add(order, seen.sequences, alpha=k.shape[1] * k.shape[2])
        return paged_attention(q.transpose(1, 2), _as_pages(k), _as_pages(v), table, lengths, **options)

    k, v = (_reordered(x.transpose(1, 2), order).transpose(1, 2) for x in (k, v))
    if seen.places is None:
        return attention(q, k, v, key_lengths=lengths, **options).transpose(1, 2)
    if seen.real_queries is None:
        options = {**options, "causal": "top_left"}
    else:
        order = seen.real_queries.order
        options = {**options, "causal": "bottom_right", "query_lengths": seen.real_queries.lengths}
    q = _reordered(q.transpose(1, 2), order).transpose(1, 2)
    result = _reordered(attention(q, k, v, key_lengths=lengths, **options).transpose(1, 2), seen.places)
    return result if seen.is_kept is None else torch.where(seen.is_kept[:, :, None, None], result, 0)


def _reordered(tokens: Tensor, order: Tensor) -> Tensor:
    return tokens.gather(1, order[:, :, None, None].expand(tokens.shape))


def _as_pages(cache: Tensor) -> Tensor:
    """Token t of sequence b is page b * heads * length + t."""
    batch, heads, length, size = cache.shape
    pages = (batch - 1) * heads * length + length
    return cache.contiguous().as_strided((pages, 1, heads, size), (size, size, length * size, 1))


def _sdpa_mask(**arguments: Any) -> Tensor | None:
    return masks.described(masking_utils.ALL_MASK_ATTENTION_FUNCTIONS["sdpa"], arguments)


def _eager_mask(**arguments: Any) -> Tensor | None:
    return masks.described(masking_utils.ALL_MASK_ATTENTION_FUNCTIONS["eager"], arguments)


AttentionInterface.register("heddle_sdpa", _after_sdpa)
AttentionInterface.register("heddle_eager", _after_eager)
AttentionMaskInterface.register("heddle_sdpa", _sdpa_mask)
AttentionMaskInterface.register("heddle_eager", _eager_mask)

# Changing a model


def accelerate(config: Any, modules: Sequence[torch.nn.Module]) -> Iterator[tuple[torch.nn.Module, str]]:
    """`modules` are all that hold this config."""
    previous = (config._attn_implementation or "eager").removeprefix("heddle_")
    callers = [module for module in modules if model_code.calls_the_registry(type(module))]
    if not callers:
        reason = "its attention does not go through transformers' registry"
        yield from ((module, reason) for module in modules if type(module).__name__.endswith("Attention"))
        return
    if why := model_code.why_not_after(previous, config, modules, callers):
        yield from ((module, why) for module in callers)
        return
    config._attn_implementation_internal = f"heddle_{previous}"  # The property would change sub-configs too.
    for module in callers:
        module._heddle_attention = Mark(model_code.eager_function(type(module)) if previous == "eager" else None)
    for module in modules:
        if model_code.counts_positions(type(module)) and masks.mark_unpacked not in module._forward_pre_hooks.values():
            module.register_forward_pre_hook(masks.mark_unpacked, with_kwargs=True)


def restore(config: Any, modules: Sequence[torch.nn.Module]) -> None:
    if (config._attn_implementation or "").startswith("heddle_"):
        config._attn_implementation_internal = config._attn_implementation.removeprefix("heddle_")
    for module in modules:
        vars(module).pop("_heddle_attention", None)
        for key in [key for key, hook in module._forward_pre_hooks.items() if hook is masks.mark_unpacked]:
            del module._forward_pre_hooks[key], module._forward_pre_hooks_with_kwargs[key]
