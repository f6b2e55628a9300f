#!/usr/bin/env python3
"""Times the tutorial's kernels in bf16 beside torch.matmul, by the protocol in torch_race.py. It needs a Hopper GPU."""

import argparse
import ctypes
import sys
from functools import partial
from pathlib import Path

from torch_race import Rival, Tensor, input_sets, load_kernels, race, torch

SIDE = 4096


def multiply(library: ctypes.CDLL, step: int, a: Tensor, b: Tensor) -> Tensor:
    d = torch.empty_like(a)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (a, b, d))
    multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
    library.multiply(step, *pointers, SIDE, multiprocessors, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
    return d


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, help="tutorial.cu, already built as a shared library")
    library = load_kernels("tutorial.cu", parser.parse_args().library)
    rivals: dict[str, Rival] = {f"step {step}": partial(multiply, library, step) for step in (3, 4, 6, 8)}
    rivals["torch.matmul"] = lambda a, b: a @ b.T
    sets = input_sets((SIDE, SIDE), (SIDE, SIDE))
    a, b = sets[0]
    expected = a.double() @ b.double().T
    bound = expected.abs() / 256 + a.double().abs() @ b.double().abs().T / 2**17
    if wrong := [name for name, rival in rivals.items() if not ((rival(a, b) - expected).abs() <= bound).all()]:
        sys.exit(f"wrong results from {', '.join(wrong)}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name, us in race(rivals, sets).items():
        print(f"{name:12} {us:8.1f} us {2 * SIDE**3 / us / 1e6:5.0f} TFLOP/s")


if __name__ == "__main__":
    main()
