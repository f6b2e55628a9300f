#!/usr/bin/env python3
"""Measures the Python package against its targets.

install   pip install from this checkout's last commit, into a new environment, on 2 cores; then the main job
import    import heddle, in a new process
call      the host time of an eager, cached call, beside PyTorch's own; this needs a GPU
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
MAIN_JOB = "import heddle, numpy; a = numpy.ones((64, 64), 'float16'); assert (heddle.matmul(a, a) == 64).all()"
TIMED_IMPORT = "import time; start = time.perf_counter(); import heddle; print(time.perf_counter() - start)"


def measure_install() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "PYTHONPATH": "", "CCACHE_DISABLE": "1", "HEDDLE_CACHE_DIR": f"{folder}/cache"}
        run = partial(subprocess.run, check=True, cwd=folder, env=environment)
        run([sys.executable, "-m", "venv", "env"])
        before = os.times()
        run(["env/bin/pip", "install", "--quiet", "--no-cache-dir", f"git+{CHECKOUT.as_uri()}"])
        user, system, wall = (after - start for after, start in zip(os.times()[2:], before[2:], strict=True))
        print(f"install: {wall:.0f} s, with {user + system:.0f} s of processor time (target: under 300 s)")
        run(["env/bin/pip", "install", "--quiet", "numpy"])
        run(["env/bin/python", "-c", MAIN_JOB])
        run(["env/bin/heddle", "gemm", "256x256x256", "--type", "bf16"])


def measure_import() -> None:
    seconds = [float(subprocess.check_output([sys.executable, "-c", TIMED_IMPORT])) for _ in range(9)]
    print(f"import: {statistics.median(seconds):.3f} s (target: under 0.2 s)")


def measure_call() -> None:
    import torch

    import heddle

    def microseconds(call: Callable[[], object]) -> float:
        """The queue never fills in so few calls, so the host never waits for the GPU."""
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(200):
            call()
        return (time.perf_counter() - start) / 200 * 1e6

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    matmuls, linears = (heddle.matmul, torch.matmul), (heddle.linear, torch.nn.functional.linear)
    cases = {
        "matmul 128x128x128": (matmuls, random(128, 128), random(128, 128)),
        "matmul 1024x1024x1024": (matmuls, random(1024, 1024), random(1024, 1024)),
        "matmul 16x4096x4096": (matmuls, random(16, 4096), random(4096, 4096).T),
        "matmul 8 of 256x256x64": (matmuls, random(8, 256, 64), random(8, 64, 256)),
        "linear 4x128x1024, bias": (linears, random(4, 128, 1024), random(1024, 1024), random(1024)),
        "the same, with autograd": (linears, random(4, 128, 1024), random(1024, 1024).requires_grad_(), random(1024)),
    }
    print(f"{'host microseconds':26}heddle  PyTorch {torch.__version__}, {torch.cuda.get_device_name()}")
    for name, (functions, *arguments) in cases.items():
        rounds = [[microseconds(partial(function, *arguments)) for function in functions] for _ in range(31)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:26}{ours:6.2f}  {theirs:7.2f}")


if __name__ == "__main__":
    targets = {"install": measure_install, "import": measure_import, "call": measure_call}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", nargs="+", choices=targets)
    for target in parser.parse_args().target:
        targets[target]()
