"""The benchmarks' protocol, for rivals that take PyTorch tensors.

They run in one process, in turns, on the same normal random inputs, which rotate through more than twice the L2. Each
time is the median of 7: rest 15 ms, replay a CUDA graph of about 1 ms untimed, and time a second replay.
"""

import ctypes
import importlib
import math
import statistics
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from include_cost import CHECKOUT, nvcc_command

torch = importlib.import_module("torch")  # By name, as the linters run without it.

Tensor = Any
Rival = Callable[..., Tensor]


def load_kernels(source: str, built: Path | None) -> ctypes.CDLL:
    """A file of this folder as a shared library, which is compiled unless it is given."""
    with tempfile.TemporaryDirectory() as folder:
        library = built or Path(folder) / "kernels.so"
        if not built:
            flags = ["-shared", "-Xcompiler=-fPIC"]
            subprocess.run([*nvcc_command(), *flags, CHECKOUT / "bench" / source, "-o", library], check=True)
        return ctypes.CDLL(str(library.resolve()))


def input_sets(*shapes: tuple[int, ...]) -> list[list[Tensor]]:
    set_bytes = sum(2 * math.prod(shape) for shape in shapes)
    count = 2 * torch.cuda.get_device_properties(0).L2_cache_size // set_bytes + 1
    return [[torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes] for _ in range(count)]


def race(rivals: Mapping[str, Rival], sets: list[list[Tensor]], quick: bool = False) -> dict[str, float]:
    """Microseconds for each rival, which must have run once already. Quick figures are only for comparing plans."""

    def capture(rival: Rival, least_runs: int) -> tuple[Any, int]:
        runs = math.ceil(max(least_runs, 2) / len(sets)) * len(sets)
        graph = torch.cuda.CUDAGraph()
        results: deque[Tensor] = deque(maxlen=len(sets) - 1)  # Held, so that the outputs rotate too.
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            results.extend(rival(*sets[run % len(sets)]) for run in range(runs))
            graph.capture_end()
        return graph, runs

    def replay(graph: Any, runs: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        time.sleep(0.003 if quick else 0.015)
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return float(1000 * start.elapsed_time(stop) / runs)

    graphs = {name: capture(rival, round(1000 / replay(*capture(rival, 2)))) for name, rival in rivals.items()}
    rounds = [{name: replay(*graph) for name, graph in graphs.items()} for _ in range(3 if quick else 7)]
    torch.cuda.empty_cache()
    return {name: statistics.median(times[name] for times in rounds) for name in rivals}
