#!/usr/bin/env python3
"""What the tile API costs: CPU time to compile each example, and a mainloop's instructions beside a hand-indexed one.

The targets are under 4 s for each example of one small kernel, and at most 5% more instructions, with no spills. The
status is 1 if one is missed. Counting needs nvdisasm, which `pip install nvidia-cuda-nvdisasm` provides.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from include_cost import CHECKOUT, find_nvcc, measure, nvcc_command


@dataclass
class Kernel:
    mainloop: int
    registers: int
    local_bytes: int


def mainloop_length(listing: str) -> int:
    """The instructions from a label to the last branch back to it, for the loop with the most MMAs."""
    labels: dict[str, int] = {}
    instructions: list[str] = []
    loops = []
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(instructions)
        elif re.match(r"\s+/\*[0-9a-f]+\*/", line):
            instructions.append(line)
            if (branch := re.search(r"BRA.*`\((\.L_\w+)\)", line)) and branch[1] in labels:
                loops.append(instructions[labels[branch[1]] :])
    return len(max(loops, key=lambda loop: sum("HMMA" in line for line in loop)))


def compile_mainloops(nvdisasm: str, arch: str, folder: Path) -> dict[str, Kernel]:
    cubin = folder / "mainloop.cubin"
    command = [*nvcc_command(arch), "-Xptxas=-v", "-cubin", str(CHECKOUT / "bench/mainloop.cu"), "-o", str(cubin)]
    log = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=True).stderr
    code = subprocess.run([nvdisasm, "-c", cubin], stdout=subprocess.PIPE, text=True, check=True).stdout
    listings = dict(re.findall(r"^\.text\.(\w+):(.*?)(?=^\.text\.|\Z)", code, re.DOTALL | re.MULTILINE))
    figures = re.findall(r"properties for (\w+)\s+(\d+) bytes stack frame.*?Used (\d+) registers", log, re.DOTALL)
    return {name: Kernel(mainloop_length(listings[name]), int(used), int(stack)) for name, stack, used in figures}


def report_mainloops(folder: Path) -> bool:
    nvdisasm = shutil.which("nvdisasm") or shutil.which("nvdisasm", path=Path(find_nvcc()).resolve().parent)
    if nvdisasm is None:
        sys.exit("no nvdisasm; run `pip install nvidia-cuda-nvdisasm` and put it on the PATH")
    met = True
    print(f"{'mainloop':20} {'tile API':>8} {'by hand':>8} {'ratio':>6} {'registers':>10} {'local bytes':>12}")
    for arch in ("80", "90a"):
        kernels = compile_mainloops(nvdisasm, arch, folder)
        for ragged, sizes in enumerate(("whole tiles", "any size")):
            tiles, hand = (
                next(kernel for name, kernel in kernels.items() if f"{style}ILb{ragged}E" in name)
                for style in ("by_tiles", "by_hand")
            )
            ratio = tiles.mainloop / hand.mainloop
            print(
                f"{f'sm_{arch}, {sizes}':20} {tiles.mainloop:8} {hand.mainloop:8} {ratio:6.2f} "
                f"{f'{tiles.registers} / {hand.registers}':>10} {f'{tiles.local_bytes} / {hand.local_bytes}':>12}"
            )
            met &= ratio <= 1.05 and tiles.local_bytes == 0
    return met


def report_examples(runs: int, folder: Path) -> bool:
    sources = sorted((CHECKOUT / "examples").glob("*.cu"))
    rounds = [[measure(source, folder) for source in sources] for _ in range(runs)]
    best = [min(figures) for figures in zip(*rounds, strict=True)]
    print(f"{'CPU s':>6} {'MiB':>5}  example")
    for source, (seconds, mebibytes) in zip(sources, best, strict=True):
        print(f"{seconds:6.2f} {mebibytes:5.0f}  {source.name}")
    large = {"attention.cu", "first_gemms.cu", "own_epilogue.cu"}  # Each builds two or three whole kernels.
    return all(seconds < 4 or source.name in large for source, (seconds, _) in zip(sources, best, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["examples", "mainloop"])
    parser.add_argument("--runs", type=int, default=3, help="the best of this many compilations is reported")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        quick = options.only == "mainloop" or report_examples(max(options.runs, 1), Path(folder))
        tight = options.only == "examples" or report_mainloops(Path(folder))
    return 0 if quick and tight else 1


if __name__ == "__main__":
    sys.exit(main())
