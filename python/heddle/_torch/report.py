"""The report of what ran on heddle. The drop-in layers and the compiler's pass both feed it."""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

_log = logging.getLogger("heddle.torch")

_MOST_ROWS = 20


class Entry(NamedTuple):
    """One product, convolution, attention or layer of experts."""

    kind: str  # "product", "grouped product", "convolution", "attention" or "experts"
    shape: str  # For people, such as "2800x4096x4096"
    flops: int
    reason: str | None = None  # Why it stayed with PyTorch. None says that it runs on heddle.
    fused: tuple[str, ...] = ()  # What else its kernel does, such as ("add", "gelu")
    name: str = ""  # The module that it belongs to, if that is known


class _Leaving(threading.local):
    """The kind and the reason that a layer gave for what PyTorch is about to run in its place."""

    next_operator: tuple[str, str] | None = None
    whole_call: tuple[str, str] | None = None


# A backward pass runs and compiles on threads of its own, so these belong to the process and not to a thread.
_open: list[Report] = []
_logged: set[tuple[str, str]] = set()
_leaving = _Leaving()


def is_recording() -> bool:
    return bool(_open)


def record(entry: Entry) -> None:
    """Adds a node of a compiled graph to every open report. A reason is also logged, the first time it is given."""
    if entry.reason is not None:
        _log_once(entry.kind, entry.reason)
    for report in _open:
        report.entries.append(entry)
        report._has_graphs = True


def leave(kind: str, reason: str) -> None:
    """A layer calls this just before it gives its work to one operator of PyTorch's."""
    _log_once(kind, reason)
    if not is_dynamo_compiling() and _open:
        _leaving.next_operator = kind, reason


def leave_to(function: Callable[..., Any], kind: str, reason: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a function that does a layer's work in the place of heddle, with however many operators."""
    _log_once(kind, reason)
    if is_dynamo_compiling() or not _open:
        return function(*arguments, **keywords)
    outer, _leaving.whole_call = _leaving.whole_call, (kind, reason)
    try:
        return function(*arguments, **keywords)
    finally:
        _leaving.whole_call = outer


def take_reason() -> tuple[str, str] | None:
    """The kind and the reason that were given for the operator which runs now."""
    given, _leaving.next_operator = _leaving.next_operator, None
    return given or _leaving.whole_call


def _log_once(kind: str, reason: str) -> None:
    # A reason counts as given only if it was heard, so that a user who turns the log on later still gets it.
    if (kind, reason) not in _logged and _log.isEnabledFor(logging.INFO):
        _logged.add((kind, reason))
        _log.info("heddle leaves a call (%s) to PyTorch: %s", kind, reason)


# Dynamo then runs it while tracing, and keeps it out of the graph.
_log_once._dynamo_marked_constant = True  # type: ignore[attr-defined]


class Report:
    """Records which products, convolutions and attention run on heddle within a `with` block. Print it afterwards.

    Eager calls count each time that they run, and are slower meanwhile. A graph of torch.compile's back end "heddle"
    counts once, as it is compiled. So that this happens, the block starts with torch.compiler.reset(), and does without
    the compiler's caches of graphs. With `model`, rows get the names of its modules.

    entries   A named tuple for each call: kind, shape, flops, reason (None if it ran on heddle), fused and name.
    """

    __module__ = "heddle.torch"

    def __init__(self, model: torch.nn.Module | None = None) -> None:
        if model is not None and not isinstance(model, torch.nn.Module):
            raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
        self.entries: list[Entry] = []
        self._model = model
        self._has_graphs = self._ran_graphs = False

    def __enter__(self) -> Report:
        # These are slow to import, and only an open report needs them.
        from torch._functorch import config as functorch_config
        from torch._inductor import config as inductor_config

        from heddle._torch.observer import Observer

        if self in _open:
            raise RuntimeError("the report is already open")
        torch.compiler.reset()
        with contextlib.ExitStack() as stack:
            stack.enter_context(inductor_config.patch(fx_graph_cache=False, fx_graph_remote_cache=False))
            stack.enter_context(functorch_config.patch(enable_autograd_cache=False))
            stack.enter_context(Observer(self._model, self._observe))
            self._stack = stack.pop_all()
        _open.append(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        _open.remove(self)
        self._stack.close()

    def _observe(self, entry: Entry | None) -> None:
        if entry is None:
            self._ran_graphs = True
        else:
            self.entries.append(entry)

    @property
    def share(self) -> float:
        """The fraction of the FLOPs that ran on heddle."""
        return _flops([entry for entry in self.entries if entry.reason is None]) / (_flops(self.entries) or 1)

    def __str__(self) -> str:
        total = _flops(self.entries)
        lines = [f"heddle ran {self.share:.1%} of {total / 1e9:.4g} GFLOP." if self.entries else "Nothing was counted."]
        if self._ran_graphs and not self._has_graphs:
            lines.append('Compiled graphs are counted only if their back end is "heddle".')
        for title, on_heddle in ("On heddle", True), ("Left to PyTorch", False):
            if entries := [entry for entry in self.entries if (entry.reason is None) == on_heddle]:
                lines += ["", f"{title}:", *_table(entries, total or 1)]
        return "\n".join(lines)


def _flops(entries: Sequence[Entry]) -> int:
    return sum(entry.flops for entry in entries)


def _table(entries: Sequence[Entry], total: int) -> list[str]:
    """A row for each set of calls that are alike, with the largest share first."""

    def likeness(entry: Entry) -> tuple[Any, ...]:
        return entry.kind, entry.shape, entry.reason or "", tuple(entry.fused)

    groups = [list(group) for _, group in itertools.groupby(sorted(entries, key=likeness), likeness)]
    groups.sort(key=_flops, reverse=True)
    # A reason is never dropped, however small its share.
    reasons = {group[0].reason for group in groups[:_MOST_ROWS]}
    shown = groups[:_MOST_ROWS]
    for group in groups[_MOST_ROWS:]:
        if group[0].reason not in reasons:
            reasons.add(group[0].reason)
            shown.append(group)

    rows = [("share", "calls", "kind", "shape", "module", "fused" if entries[0].reason is None else "reason")]
    for group in shown:
        first, names = group[0], list(dict.fromkeys(entry.name for entry in group if entry.name))
        modules = f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else "".join(names)
        note = first.reason or ", ".join(first.fused)
        rows.append((f"{_flops(group) / total:.1%}", str(len(group)), first.kind, first.shape, modules, note))
    if rest := len(entries) - sum(map(len, shown)):
        rows.append((f"{(_flops(entries) - sum(map(_flops, shown))) / total:.1%}", str(rest), "others", "", "", ""))
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    aligned = [
        [(str.rjust if index < 2 else str.ljust)(cell, max(map(len, column))) for cell in column]
        for index, column in enumerate(columns)
    ]
    return [f"  {'  '.join(row)}".rstrip() for row in zip(*aligned, strict=True)]
