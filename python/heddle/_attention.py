"""Attention over whole sequences, and over a paged cache. torch.compile traces these functions."""

from __future__ import annotations

from typing import Any, Literal

from heddle._backends import backend_for
from heddle._operations import given_options

Window = tuple[int | None, int | None]


def _score_options(scale: Any, window: Window | None, soft_cap: Any, sinks: Any, scores: str | None) -> dict[str, Any]:
    if window is not None and (not isinstance(window, (tuple, list)) or len(window) != 2):
        raise TypeError(f"window is {window!r}, but must be (left, right)")
    if any(isinstance(side, float) for side in window or ()):
        raise TypeError(f"window is {window!r}, but its sides must be integers or None")
    # FlashAttention writes -1 for a side with no limit.
    left, right = (None if side is None or side == -1 else side for side in window or (None, None))
    return {"scale": scale, "left": left, "right": right, "soft_cap": soft_cap, "sinks": sinks, "scores": scores}


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool | Literal["top_left", "bottom_right"] = False,
    scale: float | None = None,
    window: Window | None = None,
    *,
    soft_cap: float | None = None,
    sinks: Any = None,
    query_lengths: Any = None,
    key_lengths: Any = None,
    query_offsets: Any = None,
    key_offsets: Any = None,
    scores: str | None = None,
    return_lse: bool = False,
    out: Any = None,
    sum_order: Literal["atomic", "repeatable", "batch_invariant"] = "atomic",
) -> Any:
    """softmax(scale * q @ k.mT) @ v, for arrays of batch x heads x length x size in float16 or bfloat16, on Hopper.

    k and v may have fewer heads than q, and v another size. Sizes are multiples of 8 up to 256, and strides may be
    anything. A query that sees no key gives zeros.

    causal         True or "top_left" aligns the mask as PyTorch does, and "bottom_right" as FlashAttention does.
    scale          By default, 1 over the root of q's size.
    window         (left, right): the keys that a query sees on each side of its own. None or -1 sets no limit.
    soft_cap       With c, a logit x becomes c * tanh(x / c).
    sinks          A logit for each head, which joins only the softmax's denominator.
    query_lengths  How many of each sequence's queries are real. The others give zeros.
    key_lengths    The same for its keys and values. Padding is never used, whatever it holds.
    query_offsets  With this and `key_offsets`, the arrays are tokens x heads x size, and hold packed sequences. Each
                   has where the sequences start, and then where the last ends.
    scores         CUDA source of a functor for other masks and changes of the logits. It is compiled as code.
    return_lse     Also gives each row's log-sum-exp in float32: batch x heads x length, or if packed heads x tokens.
    sum_order      With "repeatable", or under torch.use_deterministic_algorithms, the gradients repeat bit for bit too.
                   With "batch_invariant", the bits of a sequence do not depend on the others.
    """
    if causal not in (False, True, "top_left", "bottom_right"):
        raise ValueError(f"causal is {causal!r}, but must be False, True, 'top_left' or 'bottom_right'")
    options = {
        **_score_options(scale, window, soft_cap, sinks, scores),
        "causal": causal if isinstance(causal, str) else "top_left" if causal else None,
        "query_lengths": query_lengths,
        "key_lengths": key_lengths,
        "query_offsets": query_offsets,
        "key_offsets": key_offsets,
        "return_lse": bool(return_lse),
        "sum_order": sum_order,
    }
    results = backend_for(q).run_attention((q, k, v), out, given_options(options))
    return results if return_lse else results[0]


def paged_attention(
    q: Any,
    k_pages: Any,
    v_pages: Any,
    page_table: Any,
    lengths: Any,
    *,
    scale: float | None = None,
    window: Window | None = None,
    soft_cap: float | None = None,
    sinks: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    scores: str | None = None,
    return_lse: bool = False,
    out: Any = None,
    sum_order: Literal["repeatable", "batch_invariant"] = "repeatable",
) -> Any:
    """Attention from a few new tokens of each sequence to its keys and values, which lie in pages. It has no gradient.

    q and the result are batch x new tokens x heads x size, and the pages are pages x page size x heads x size, in any
    strides. `page_table` has a row of page numbers for each sequence. `lengths` counts its keys, with those of the new
    tokens, which are causal among themselves. A sequence that needs a page which is not there gives NaN.

    The pages may be fp8. `k_scale` and `v_scale` multiply them, and are arrays of one number or of one for each of
    their heads. The log-sum-exp is batch x new tokens x heads, and the other keywords are those of `attention`.
    """
    options = {
        **_score_options(scale, window, soft_cap, sinks, scores),
        "k_scale": k_scale,
        "v_scale": v_scale,
        "return_lse": bool(return_lse),
        "sum_order": sum_order,
    }
    results = backend_for(q).run_paged_attention(
        (q, k_pages, v_pages, page_table, lengths), out, given_options(options)
    )
    return results if return_lse else results[0]
