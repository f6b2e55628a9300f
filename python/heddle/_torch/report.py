"""The report of what ran on heddle. The drop-in layers and the compiler's pass both feed it."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

_log = logging.getLogger("heddle.torch")


class Entry(NamedTuple):
    """One product, convolution, attention or layer of experts."""

    kind: str  # "product", "grouped product", "convolution", "attention" or "experts"
    shape: str  # For people, such as "2800x4096x4096"
    flops: int
    reason: str | None = None  # Why it stayed with PyTorch. None says that it runs on heddle.
    fused: tuple[str, ...] = ()  # What else its kernel does, such as ("add", "gelu")
    name: str = ""  # The module that it belongs to, if that is known


# A backward pass runs and compiles on threads of its own, so these belong to the process and not to a thread.
_open: list[Report] = []
_logged: set[tuple[str, str]] = set()


def is_recording() -> bool:
    return bool(_open)


def record(entry: Entry) -> None:
    """Adds the entry to every open report. A reason is also logged, the first time that it is given."""
    if entry.reason is not None:
        _log_once(entry.kind, entry.reason)
    for report in _open:
        report.entries.append(entry)


def _log_once(kind: str, reason: str) -> None:
    if (kind, reason) not in _logged:
        _logged.add((kind, reason))
        _log.info("heddle leaves a call (%s) to PyTorch: %s", kind, reason)


class Report:
    """Records which products, convolutions and attention run on heddle within a `with` block. Print it afterwards."""

    __module__ = "heddle.torch"

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def __enter__(self) -> Report:
        _open.append(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        _open.remove(self)

    @property
    def share(self) -> float:
        """The fraction of the FLOPs that ran on heddle."""
        total = sum(entry.flops for entry in self.entries)
        return sum(entry.flops for entry in self.entries if entry.reason is None) / total if total else 0.0
