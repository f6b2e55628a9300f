"""heddle.check, and the checker that keeps one report over several launches."""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import operator
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, get_args

from heddle import _core
from heddle._check.arguments import to_sizes, to_value, view_of
from heddle._check.report import CheckReport
from heddle._check.sources import to_source

Arch = Literal["sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_120", "sm_120a"]
Sizes = int | Sequence[int]
Grid = Sizes | Callable[[dict[str, Any]], Sequence[int]]
Names = str | Iterable[str]
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_ARCHS = {name: int(name[3:].rstrip("a")) for name in get_args(Arch)}
_MOST_SMS = _MOST_THREADS = 1024


def _count(name: str, value: int | None, most: int = 2**63) -> int:
    """None becomes 0, which the emulator takes for its default."""
    if value is not None and not 1 <= operator.index(value) <= most:
        raise ValueError(f"{name} is {value}, but must be {'at least 1' if value < 1 else f'at most {most}'}")
    return operator.index(value or 0)


def _names(keyword: str, value: Names) -> list[str]:
    names = [value] if isinstance(value, str) else list(value)
    if not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{keyword} is {value!r}, but must be a part of a kernel's name, or a list of such parts")
    return names


def _is_triton_kernel(kernel: Any) -> bool:
    return any(kind.__module__.startswith("triton.") for kind in type(kernel).__mro__)


class Checker:
    """An emulated GPU, with one report for all its launches.

    Inside `with checker:`, every Triton kernel that the process launches runs here, on tensors that are on the CPU.

    sm_count       With few SMs, a persistent kernel goes round its loop on a small problem.
    races          False runs faster, without looking for races or unwritten memory.
    suppressions   A file of findings to set aside, or several.
    autotune       Which of an autotuned Triton kernel's configurations to check. The results are the first one's.
    host_threads   By default there is one for each core. The report is the same with any number.

    The others leave work out, which then writes nothing:

    kernels, skip_kernels   Only the kernels whose names contain one of these run, and none of those.
    max_launches   Of each kernel.
    max_repeats    Launches of a kernel with the same grid and arguments.
    sample_blocks  Of each launch, spread from the first block to the last.
    """

    def __init__(
        self,
        *,
        arch: Arch = "sm_90",
        sm_count: int | None = None,
        races: bool = True,
        suppressions: Paths = (),
        autotune: Literal["all", "first"] = "all",
        kernels: Names = (),
        skip_kernels: Names = (),
        max_launches: int | None = None,
        max_repeats: int | None = None,
        sample_blocks: int | None = None,
        host_threads: int | None = None,
    ) -> None:
        if arch not in _ARCHS:
            raise ValueError(f"arch is {arch!r}, but must be one of {', '.join(_ARCHS)}")
        if autotune not in ("all", "first"):
            raise ValueError(f"autotune is {autotune!r}, but must be 'all' or 'first'")
        files = [suppressions] if isinstance(suppressions, str | os.PathLike) else list(suppressions)
        for file in files:
            os.stat(file)  # A missing file gets Python's usual exception.
        self._core = _core.Checker(
            _ARCHS[arch],
            _count("sm_count", sm_count, _MOST_SMS),
            bool(races),
            _count("host_threads", host_threads, _MOST_THREADS),
            _core.Selection(
                kernels=_names("kernels", kernels),
                skipped_kernels=_names("skip_kernels", skip_kernels),
                launches=_count("max_launches", max_launches),
                repeats=_count("max_repeats", max_repeats),
                blocks=_count("sample_blocks", sample_blocks),
            ),
            [os.fspath(file) for file in files],
        )
        self._autotune = autotune
        self._lock = threading.Lock()  # A launch lets go of the GIL, and the emulator takes one thread at a time.
        self._attached: list[Any] = []
        self._blocks: list[contextlib.ExitStack] = []

    def launch(self, kernel: Any, /, *arguments: Any, grid: Grid, **keywords: Any) -> None:
        """Runs a kernel, as `check` does."""
        if isinstance(kernel, str | os.PathLike):
            self._launch_source(kernel, arguments, grid, **keywords)
        elif _is_triton_kernel(kernel):
            from heddle._check import triton

            with self:
                triton.launch(kernel, grid, arguments, keywords)
        else:
            raise TypeError(
                f"the kernel is a {type(kernel).__name__}, but must be PTX, CUDA source, a path or a Triton kernel; "
                "call a function that launches Triton kernels inside `with heddle.Checker() as checker:`"
            )

    def _launch_source(
        self,
        kernel: str | os.PathLike[str],
        arguments: Sequence[Any],
        grid: Grid,
        *,
        block: Sizes | None = None,
        entry: str = "",
        cluster: Sizes | None = None,
        shared_bytes: int = 0,
        cooperative: bool = False,
        flags: Sequence[str] = (),
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(
                f"there is no keyword {next(iter(unknown))!r}; a CUDA or PTX kernel's arguments go by position"
            )
        if not 0 <= operator.index(shared_bytes) < 2**32:
            raise ValueError(f"shared_bytes is {shared_bytes}, which is out of range")
        names = [f"argument {position + 1}" for position in range(len(arguments))]
        with self._lock:
            self._core.launch(
                to_source(kernel, flags),
                entry,
                [(name, to_value(name, value)) for name, value in zip(names, arguments, strict=True)],
                to_sizes("grid", grid),
                None if block is None else to_sizes("block", block),
                None if cluster is None else to_sizes("cluster", cluster),
                shared_bytes,
                bool(cooperative),
            )

    def attach(self, *arrays: Any) -> None:
        """Lets kernels use these arrays in place, so that they can follow pointers to them that other arrays hold."""
        for array in arrays:
            view = view_of("an attached array", array)
            if not view.writable:
                raise ValueError("an attached array is read-only, and nothing would keep a kernel from writing to it")
            with self._lock:
                self._attached.append(array)
                self._core.attach(view.memory())

    def report(self) -> CheckReport:
        """Of all the launches so far."""
        with self._lock:
            return CheckReport(self._core.report())

    def __enter__(self) -> Checker:
        block = contextlib.ExitStack()
        if importlib.util.find_spec("triton"):
            from heddle._check import triton

            block = triton.redirect(self._core, self._lock, self._autotune == "all")
        self._blocks.append(block)
        return self

    def __exit__(self, *exception: object) -> None:
        self._blocks.pop().close()


def check(kernel: Any, /, *arguments: Any, grid: Grid, **keywords: Any) -> CheckReport:
    """Runs a kernel on the CPU, and reports its races, bad addresses, uses of unwritten memory and deadlocks.

    The kernel is PTX or CUDA C++, as text or as a path, or a Triton kernel. Its arguments are NumPy arrays, tensors on
    the CPU, numbers, structs and `TensorMap` objects. The arrays hold the results afterwards.

    grid           One to three sizes. For Triton it may also be a function of the kernel's arguments.

    It takes the keywords of `Checker`, such as `arch` and `sample_blocks`. A Triton kernel gets all other keywords, as
    in `kernel[grid](...)`. For PTX and CUDA they are:

    block          One to three sizes, unless the kernel fixes them.
    entry          The kernel's name if there are several, with any template arguments.
    cluster, shared_bytes, cooperative   As in a CUDA launch.
    flags          For nvcc, such as ["-DTILE=64", "-Iinclude"].
    """
    settings = {name: keywords.pop(name) for name in inspect.signature(Checker).parameters if name in keywords}
    checker = Checker(**settings)
    checker.launch(kernel, *arguments, grid=grid, **keywords)
    return checker.report()
