#!/usr/bin/env python3
"""Times examples/attention.cu beside PyTorch's FlashAttention and cuDNN back ends. It needs a Hopper GPU and PyTorch.

All three are verified against float32, and then timed by the protocol in torch_race.py.
"""

import argparse
import ctypes
import sys
from functools import partial
from pathlib import Path
from typing import Any

from torch_race import Rival, Tensor, input_sets, load_kernels, race, torch

HEAD_SIZE = 128


def example(function: Any) -> Rival:
    function.argtypes = [
        *[ctypes.c_void_p] * 4,
        ctypes.c_int,
        ctypes.c_int,
        ctypes.c_bool,
        ctypes.c_int,
        ctypes.c_void_p,
    ]
    multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count

    def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        out = torch.empty_like(q)
        batch, heads, length, _ = q.shape
        pointers = (tensor.data_ptr() for tensor in (q, k, v, out))
        function(*pointers, batch * heads, length, causal, multiprocessors, torch.cuda.current_stream().cuda_stream)
        return out

    return attend


def peer(back_end: str) -> Rival:
    def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, back_end)):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return attend


def wrong_ones(rivals: dict[str, Rival], q: Tensor, k: Tensor, v: Tensor, causal: bool) -> list[str]:
    """Weights and results are each rounded to 8 bits, which bounds the error of every element."""
    results = {name: attend(q, k, v, causal) for name, attend in rivals.items()}
    length = q.shape[2]
    hidden = torch.ones(length, length, dtype=torch.bool, device="cuda").triu(1 if causal else length)
    wrong = set()
    for i in range(q.shape[0]):
        scores = q[i].float() @ k[i].float().mT / HEAD_SIZE**0.5
        weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
        expected = weights @ v[i].float()
        bound = (weights @ v[i].float().abs() + expected.abs()) / 256 + 1e-5
        wrong |= {name for name, result in results.items() if not ((result[i] - expected).abs() <= bound).all()}
    return sorted(wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--heads", type=int, default=16)
    parser.add_argument("--length", type=int, default=4096)
    parser.add_argument("--library", type=Path, help="attention.cu, already built as a shared library")
    options = parser.parse_args()
    library = load_kernels("attention.cu", options.library)
    rivals = {"heddle": example(library.attend_128), "Flash": peer("FLASH_ATTENTION"), "cuDNN": peer("CUDNN_ATTENTION")}
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    sets = input_sets(*[(options.batch, options.heads, options.length, HEAD_SIZE)] * 3)
    q, k, v = sets[0]
    for causal in (False, True):
        if wrong := wrong_ones(rivals, q, k, v, causal):
            sys.exit(f"wrong results from {', '.join(wrong)}")
        times = race({name: partial(rival, causal=causal) for name, rival in rivals.items()}, sets)
        flop = (2 if causal else 4) * options.batch * options.heads * options.length**2 * HEAD_SIZE
        for name, us in times.items():
            kind = "causal" if causal else "full"
            print(
                f"{kind:7} {name:7} {us:8.1f} us {flop / us / 1e6:5.0f} TFLOP/s {us / times['heddle']:5.2f} x heddle's"
            )


if __name__ == "__main__":
    main()
