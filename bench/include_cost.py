#!/usr/bin/env python3
"""What including the tile API adds to `nvcc -c`, in CPU time and peak memory. The target is under 1 s."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
CUTLASS = CHECKOUT / ".deps/cutlass/cutlass_library/source/include"


def find_nvcc() -> str:
    folders = [CHECKOUT / ".deps/cuda/nvidia/cu13/bin", os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    return shutil.which("nvcc", path=os.pathsep.join(map(str, folders))) or sys.exit("no nvcc; run `make setup`")


def nvcc_command(arch: str = "90a") -> list[str]:
    return [find_nvcc(), "-std=c++20", f"-gencode=arch=compute_{arch},code=sm_{arch}", f"-I{CHECKOUT / 'include'}"]


def measure(source: Path, folder: Path) -> tuple[float, float]:
    """CPU seconds of `nvcc -c` and its children, and the peak MiB of the largest."""
    command = [*nvcc_command(), f"-I{CUTLASS}", "-c", str(source), "-o", str(folder / "probe.o")]
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status != 0:
        sys.exit(f"{source} does not compile")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compile_once(header: str | None, folder: Path) -> tuple[float, float]:
    source = folder / "probe.cu"
    source.write_text((f"#include <{header}>\n" if header else "") + "__global__ void empty() {}\n")
    return measure(source, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("headers", nargs="*", default=["heddle/tile.cuh"], help="cute/tensor.hpp works too")
    parser.add_argument("--runs", type=int, default=5, help="the best of this many is reported")
    options = parser.parse_args()
    headers = [None, *options.headers]
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[compile_once(header, Path(folder)) for header in headers] for _ in range(max(options.runs, 1))]
    best = [min(runs) for runs in zip(*rounds, strict=True)]
    print(f"{'CPU s':>6} {'added':>6} {'MiB':>5}  file")
    for header, (seconds, mebibytes) in zip(headers, best, strict=True):
        print(f"{seconds:6.2f} {seconds - best[0][0]:6.2f} {mebibytes:5.0f}  {header or 'an empty kernel'}")


if __name__ == "__main__":
    main()
