#!/usr/bin/env python3
"""Swaps heddle.torch.Linear into a small transformer, and compares it with stock PyTorch on a GPU.

Both train under bf16 autocast. Outputs and gradients are judged against the stock model in float32, and the status is 1
if heddle's are much further from it than stock PyTorch's are.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

import heddle
import heddle.torch


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before_attention = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.after_attention = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.before_attention(x).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.after_attention(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def forward_and_backward(model: nn.Module, tokens: Tensor, autocast: bool = True) -> Tensor:
    model.zero_grad()
    with torch.autocast("cuda", torch.bfloat16, enabled=autocast, cache_enabled=False):
        logits = model(tokens)
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())
    loss.backward()
    return logits.detach()


def compile_in_parallel(model: nn.Module, rows: int) -> None:
    """A layer's three products. Left to the first step, they would compile one after another."""
    calls = []
    for n, k in {layer.weight.shape for layer in model.modules() if isinstance(layer, nn.Linear)}:
        x, w, y = (torch.zeros(shape, device="cuda", dtype=torch.bfloat16) for shape in [(rows, k), (n, k), (rows, n)])
        calls += [(x, w.T, y[0]), (y, w, None), (y.T, x, None)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda call: heddle.matmul(call[0], call[1], c=call[2]), calls))


def error(result: Tensor, exact: Tensor) -> float:
    return float((result.float() - exact).norm() / exact.norm())


def training_step(model: nn.Module, tokens: Tensor) -> Callable[[], None]:
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=True)

    def step() -> None:
        forward_and_backward(model, tokens)
        optimiser.step()

    return step


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


def compare_times(name: str, steps: list[Callable[[], None]]) -> None:
    def milliseconds(step: Callable[[], None]) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(3):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / 3 * 1e3

    ours, stock = map(statistics.median, zip(*([milliseconds(step) for step in steps] for _ in range(7)), strict=True))
    print(f"{name:32}{ours:9.2f}{stock:9.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("layers", 4), ("width", 1024), ("batch", 8), ("length", 1024), ("vocabulary", 8192):
        parser.add_argument(f"--{name}", type=int, default=default)
    size = parser.parse_args()

    torch.manual_seed(0)
    with torch.device("cuda"):
        blocks = [Block(size.width) for _ in range(size.layers)]
        head = nn.LayerNorm(size.width), nn.Linear(size.width, size.vocabulary)
        stock = nn.Sequential(nn.Embedding(size.vocabulary, size.width), *blocks, *head)
        tokens = torch.randint(size.vocabulary, (size.batch, size.length))
    ours = heddle.torch.replace_linears(copy.deepcopy(stock))
    compile_in_parallel(ours, tokens.numel())

    exact_logits = forward_and_backward(stock, tokens, autocast=False)
    exact_gradients = [parameter.grad for parameter in stock.parameters()]
    outputs, gradients = [], []
    for model in ours, stock:
        outputs.append(error(forward_and_backward(model, tokens), exact_logits))
        gradients.append(
            max(error(x.grad, exact) for x, exact in zip(model.parameters(), exact_gradients, strict=True))
        )

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {vars(size)}")
    print(f"{'':32}{'heddle':>9}{'stock':>9}")
    print(f"{'relative error of the logits':32}{outputs[0]:9.5f}{outputs[1]:9.5f}")
    print(f"{'worst of the gradients':32}{gradients[0]:9.5f}{gradients[1]:9.5f}")
    steps = [training_step(model, tokens) for model in (ours, stock)]
    compare_times("eager step, ms", steps)
    compare_times("step as a CUDA graph, ms", [as_graph(step) for step in steps])
    return 0 if outputs[0] < 1.25 * outputs[1] and gradients[0] < 1.25 * gradients[1] else 1


if __name__ == "__main__":
    sys.exit(main())
