"""Compiling kernels before they are needed."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from heddle import _core

Progress = bool | Callable[[int, int], object]

_SECONDS_BETWEEN_LINES = 5.0


def reporter(progress: Progress, verb: str, things: str) -> Callable[[int, int], object]:
    """What to tell how many things are done, and of how many. A terminal gets one line that is rewritten."""
    if callable(progress):
        return progress
    shown_at = -_SECONDS_BETWEEN_LINES

    def show(done: int, total: int) -> None:
        nonlocal shown_at
        if not progress or sys.stderr is None:
            return
        terminal = sys.stderr.isatty()
        if done == total or time.monotonic() - shown_at >= (0.1 if terminal else _SECONDS_BETWEEN_LINES):
            shown_at = time.monotonic()
            end = "\r" if terminal and done < total else "\n"
            print(f"heddle: {verb} {done} of {total} {things}", end=end, file=sys.stderr, flush=True)

    return show


def warm_up(calls: Callable[[], object], *, progress: Progress = True) -> int:
    """Compiles and loads, on all cores, every kernel that `calls()` would need, and returns how many that is.

    While `calls` runs, heddle's operations on this thread check their arguments but compute nothing: `out` is left
    alone, and a new result holds anything. Other libraries' operations run as usual.

    progress   Whether to report on standard error, or a function to be told how many kernels are ready, of how many
               were not. An exception from it, like Ctrl-C, stops the work; what was compiled stays in the cache.
    """
    if not callable(calls):
        raise TypeError(f"calls is a {type(calls).__name__}, but must be a function that makes the calls")
    return _core.warm_up(calls, False, reporter(progress, "compiled", "kernels"))
