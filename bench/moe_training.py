#!/usr/bin/env python3
"""Times the backward pass of heddle.moe beside a compiled layer of PyTorch's grouped products, and weighs its memory.

It needs a GPU and PyTorch 2.10. The times follow torch_race.py, and a backward pass is a whole step less its forward
pass. The saved bytes are those that the forward pass leaves allocated, apart from its result.
"""

from functools import partial

from torch_race import Rival, Tensor, race, torch

import heddle

# Each has the tokens, the experts, the choices of a token, the width and the width within an expert.
LAYERS = (8192, 128, 8, 2048, 768), (8192, 8, 2, 4096, 14336), (16384, 64, 6, 2048, 1408)


def stock(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
    tokens, top = experts.shape
    by_expert = experts.view(-1).argsort()
    ends = (experts.view(-1, 1) == torch.arange(len(down), device=x.device)).sum(0).cumsum(0).int()
    gate, up = torch.nn.functional.grouped_mm(x[by_expert // top], gate_up.mT, offs=ends).chunk(2, 1)
    terms = torch.nn.functional.grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, offs=ends)
    return (terms[by_expert.argsort()].view(tokens, top, -1) * weights.unsqueeze(2)).sum(1).to(x.dtype)


def forward(layer: Rival, experts: Tensor, *inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
    leaves = [each.detach().requires_grad_() for each in inputs]
    return layer(*leaves[:3], experts, leaves[3]), leaves


def step(layer: Rival, experts: Tensor, *inputs: Tensor) -> Tensor:
    return torch.autograd.grad(*forward(layer, experts, *inputs), inputs[0])


def megabytes(layer: Rival, experts: Tensor, inputs: list[Tensor]) -> tuple[float, float]:
    """What the forward pass saves, and the most that a step takes beyond its inputs and their gradients."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result, leaves = forward(layer, experts, *inputs)
    saved = torch.cuda.memory_allocated() - before - result.nbytes
    gradients = sum(each.nbytes for each in torch.autograd.grad(result, leaves, inputs[0]))
    return saved / 1e6, (torch.cuda.max_memory_allocated() - before - gradients) / 1e6


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    for tokens, count, top, width, inner in LAYERS:
        weights, experts = torch.randn(tokens, count, device="cuda").softmax(1).topk(top)
        gate_up, down = normal(count, 2 * inner, width) / width**0.5, normal(count, width, inner) / inner**0.5
        inputs = [normal(tokens, width), gate_up, down, weights]
        layers = {"heddle": heddle.moe, "PyTorch": torch.compile(stock, dynamic=False)}
        ours, theirs = (step(layer, experts, *inputs) for layer in layers.values())
        error = max(float((a - b).float().norm() / b.float().norm()) for a, b in zip(ours, theirs, strict=True))
        del ours, theirs
        print(f"{tokens} tokens, {top} of {count} experts, {width}x{inner}: the gradients differ by {error:.4f}")
        for name, layer in layers.items():
            us = race({part.__name__: partial(part, layer, experts) for part in (forward, step)}, [inputs])
            saved, peak = megabytes(layer, experts, inputs)
            print(
                f"  {name:8} forward {us['forward']:7.0f} us, backward {us['step'] - us['forward']:7.0f} us, "
                f"saved {saved:6.0f} MB, peak {peak:6.0f} MB"
            )


if __name__ == "__main__":
    main()
