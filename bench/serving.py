#!/usr/bin/env python3
"""Serves requests of new lengths from an eager Llama with an empty kernel cache, and counts those that stall.

Both sides share four layers of Llama 3 8B with random weights. The lengths are log-normal around 200 tokens. A request
stalls if it takes 50 ms longer than under stock PyTorch, which only a wait for the compiler explains.
"""

import copy
import os
import random
import tempfile
import time
from typing import Any

from models import VOCABULARY, llama, torch

REQUESTS = 30
STALL_SECONDS = 0.05


def seconds_for(model: Any, length: int) -> float:
    tokens = torch.randint(VOCABULARY, (1, length), device="cuda")
    torch.cuda.synchronize()
    start = time.perf_counter()
    model(tokens)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    import heddle.torch

    torch.set_grad_enabled(False)
    # cuDNN's attention makes a plan for each new length, and those waits would hide heddle's.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device("cuda"):
        stock = llama(4096, 14336).bfloat16().eval()
    ours = heddle.torch.accelerate(copy.deepcopy(stock, {id(weight): weight for weight in stock.parameters()}))
    print(f"first call: {seconds_for(ours, 7):.1f} s, stock {seconds_for(stock, 7):.1f} s")

    draw = random.Random(0)
    lengths = [min(2 + int(200 * draw.lognormvariate(0, 1.2)), 2048) for _ in range(REQUESTS)]
    times = [(seconds_for(ours, length), seconds_for(stock, length)) for length in lengths]
    stalls = sum(own > other + STALL_SECONDS for own, other in times)
    own_total, stock_total = map(sum, zip(*times, strict=True))
    print(f"{stalls} of {REQUESTS} requests stalled; they took {own_total:.2f} s in all, stock {stock_total:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["HEDDLE_CACHE_DIR"] = cache
        main()
