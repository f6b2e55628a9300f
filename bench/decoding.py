#!/usr/bin/env python3
"""Times a step of a Llama's decoding: stock PyTorch in bf16, beside heddle in bf16 and with 4-bit weights.

The model has the shape of Llama 3 8B, with random weights, and its output layer stays in bf16. Each sequence has a
static cache that is full but for the new token. A step is a CUDA graph, and the times follow torch_race.py.
"""

import argparse
import copy
import importlib
from collections.abc import Callable
from typing import Any

from torch_race import Tensor, race, torch

import heddle.torch

transformers = importlib.import_module("transformers")

SHAPE = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
SIDES = "stock", "heddle", "int4", "int4_symmetric"


def llama(layers: int) -> Any:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(num_hidden_layers=layers, **SHAPE)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def changed(stock: Any, side: str) -> Any:
    if side == "stock":
        return stock
    model = heddle.torch.accelerate(copy.deepcopy(stock, {id(x): x for x in stock.parameters()}))
    format: Any = side
    return model if side == "heddle" else heddle.torch.quantize_weights(model, format, progress=False)


def dequantized(stock: Any, model: Any) -> Any:
    """The stock model with the other's packed weights as plain ones. Random layers would amplify their rounding."""
    plain = {
        id(stock.get_submodule(name).weight): torch.nn.Parameter(layer.weight.dequantize(torch.bfloat16))
        for name, layer in model.named_modules()
        if isinstance(layer, heddle.torch.PackedLinear)
    }
    return copy.deepcopy(stock, {**{id(x): x for x in stock.parameters()}, **plain})


def stepper(model: Any, batch: int, context: int, backend: str | None) -> Callable[[], Tensor]:
    torch.manual_seed(1)
    config, tokens = model.config, torch.randint(model.config.vocab_size, (batch, 1))
    cache = transformers.StaticCache(config=config, max_cache_len=context)
    shape = 2, batch, config.num_key_value_heads, context - 1, config.head_dim
    for index in range(config.num_hidden_layers):
        cache.update(*torch.randn(shape, dtype=torch.bfloat16), index)
    forward = model if backend is None else torch.compile(model, backend=backend, fullgraph=True, dynamic=False)

    def step() -> Tensor:
        logits = forward(tokens, past_key_values=cache).logits
        torch._foreach_sub_([layer.cumulative_length for layer in cache.layers], 1)  # Every step is then the same.
        return logits

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--sides", nargs="+", choices=SIDES[1:], default=SIDES[1:])
    parser.add_argument(
        "--compile", action="store_true", help="use torch.compile, with heddle's back end for its sides"
    )
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    torch.set_default_device("cuda")
    stock = llama(arguments.layers)
    models = {side: changed(stock, side) for side in ("stock", *arguments.sides)}
    print("batch\tside\tms\tspeed\terror of the logits\tGB of weights", flush=True)
    for batch in arguments.batches:
        torch.compiler.reset()
        steps = {}
        for side, model in models.items():
            backend = None if not arguments.compile else "inductor" if side == "stock" else "heddle"
            steps[side] = stepper(model, batch, arguments.context, backend)
        logits = {side: step().float() for side, step in steps.items()}
        times = race(steps, [[]])
        for side, model in models.items():
            expected = stepper(dequantized(stock, model), batch, arguments.context, None)().float()
            error = (logits[side] - expected).norm() / expected.norm()
            size = sum(x.nbytes for x in (*model.parameters(), *model.buffers())) / 1e9
            figures = f"{times[side] / 1000:.3f}\t{times['stock'] / times[side]:.2f}\t{error:.3f}\t{size:.1f}"
            print(f"{batch}\t{side}\t{figures}", flush=True)


if __name__ == "__main__":
    main()
