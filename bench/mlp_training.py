#!/usr/bin/env python3
"""Times an MLP's forward and backward pass by heddle.chain, beside the same layer under torch.compile.

It needs a GPU. The times follow torch_race.py, and every input gets a gradient.
"""

from functools import partial

from torch_race import Rival, Tensor, input_sets, race, torch

import heddle

functional = torch.nn.functional


def stock_gelu(x: Tensor, w0: Tensor, w1: Tensor, b0: Tensor, b1: Tensor) -> Tensor:
    return functional.linear(functional.gelu(functional.linear(x, w0, b0)), w1, b1)


def stock_swiglu(x: Tensor, w0: Tensor, w1: Tensor) -> Tensor:
    gate, up = functional.linear(x, w0).chunk(2, 1)
    return functional.linear(functional.silu(gate) * up, w1)


def our_gelu(x: Tensor, w0: Tensor, w1: Tensor, b0: Tensor, b1: Tensor) -> Tensor:
    return heddle.chain(x, w0.T, w1.T, activation="gelu", b0=b0, b1=b1)


def our_swiglu(x: Tensor, w0: Tensor, w1: Tensor) -> Tensor:
    return heddle.chain(x, w0.T, w1.T, activation="swiglu")


def step(layer: Rival, gradient: Tensor, *inputs: Tensor) -> Tensor:
    leaves = [each.detach().requires_grad_() for each in inputs]
    return torch.autograd.grad(layer(*leaves), leaves, gradient)


def compare(name: str, ours: Rival, stock: Rival, *shapes: tuple[int, ...]) -> None:
    sets = input_sets(shapes[0], *shapes)
    for inputs in sets:
        for weight in inputs[2:4]:
            weight.div_(weight.shape[1] ** 0.5)
    rivals = {"heddle": partial(step, ours), "PyTorch": partial(step, torch.compile(stock, dynamic=False))}
    found, wanted = (rival(*sets[0]) for rival in rivals.values())
    error = max(float((a - b).float().norm() / b.float().norm()) for a, b in zip(found, wanted, strict=True))
    us = race(rivals, sets)
    print(
        f"{name}: {us['heddle']:.0f} us against {us['PyTorch']:.0f}, a ratio of {us['PyTorch'] / us['heddle']:.3f}; "
        f"the gradients differ by {error:.4f}"
    )


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    compare("GELU, 25216x768x3072", our_gelu, stock_gelu, (25216, 768), (3072, 768), (768, 3072), (3072,), (768,))
    compare("SwiGLU, 8192x2048x8192", our_swiglu, stock_swiglu, (8192, 2048), (16384, 2048), (2048, 8192))


if __name__ == "__main__":
    main()
