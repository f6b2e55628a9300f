"""Brings the bytes of a packed weight from an older release's pickle into today's layout."""

from __future__ import annotations

import itertools
import sys
from typing import Any


def with_metadata_in_threads_order(data: Any, n: int, k: int, value_bytes: int) -> Any:
    """From version 1 of a sparse weight, whose metadata had a word for each row in lines of 32 elements of K."""
    library = sys.modules["jax.numpy" if "jax" in type(data).__module__ else type(data).__module__.partition(".")[0]]
    stack, groups, lines = data.shape[:-1], -(-n // 16), -(-k // 32)
    start, line_bytes = 256 * groups * -(-k * value_bytes // 32), 64 * groups
    end = start + lines * line_bytes
    # An odd line is repeated. Any legal metadata will do there, since the values past K are zeros.
    old = library.concatenate([data[..., start:end], data[..., end - lines % 2 * line_bytes : end]], axis=-1)
    blocks = old.reshape(*stack, -(-lines // 2), 2, groups, 64).swapaxes(-2, -3).reshape(*stack, -1, 128)
    # These are the old distances in bytes, from the new layout's slowest axis to its fastest.
    rows, line, lower_rows, half, byte = range(0, 32, 4), (0, 64), (0, 32), (0, 2), (0, 1)
    axes = (rows, half, line, lower_rows, byte) if value_bytes == 2 else (rows, line, lower_rows, half, byte)
    new = blocks[..., [sum(distances) for distances in itertools.product(*axes)]].reshape(*stack, -1)
    return library.concatenate([data[..., :start], new, data[..., end + -end % 128 :]], axis=-1)
