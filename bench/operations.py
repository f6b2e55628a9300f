#!/usr/bin/env python3
"""Times grouped products, experts, quantised weights, convolution and attention beside PyTorch's operators, on Hopper.

Usage: operations.py [FAMILY...]. The protocol is that of torch_race.py, and the cases are in operations.tsv.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from moe_training import stock
from torch_race import Rival, Tensor, race, torch

import heddle

functional = torch.nn.functional


class Case(NamedTuple):
    """`inputs` makes one set. Each rival takes the whole set, and ignores what is only for the other."""

    inputs: Callable[[], list[Any]]
    ours: Rival
    peer: Rival


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def training_step(forward: Rival, gradient: Tensor, *inputs: Tensor) -> Tensor:
    leaves = [each.detach().requires_grad_() for each in inputs]
    return torch.autograd.grad(forward(*leaves), leaves, gradient)[0]


def routed(tokens: int, experts: int, top: int) -> tuple[Tensor, Tensor, Tensor]:
    """The choices, their weights, and how many each expert gets. As in a trained router, some are favoured."""
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(tokens + experts), device="cpu")
    logits, chosen = (draw(tokens, experts) + draw(experts) / 4).to(torch.get_default_device()).topk(top)
    return chosen, logits.softmax(1), chosen.flatten().bincount(minlength=experts)


def grouped(tokens: int, experts: int, top: int, n: int, k: int) -> Case:
    ends = routed(tokens, experts, top)[2].cumsum(0).int()
    return Case(
        lambda: [normal(tokens * top, k), normal(experts, n, k).mT],
        partial(heddle.grouped_matmul, offsets=ends),
        partial(functional.grouped_mm, offs=ends),
    )


def grouped_wgrad(tokens: int, experts: int, top: int, n: int, k: int) -> Case:
    """PyTorch needs each group to have a multiple of 8 rows."""
    ends = ((routed(tokens, experts, top)[2] + 7) // 8 * 8).cumsum(0).int()
    rows = int(ends[-1])
    return Case(
        lambda: [normal(rows, n).T, normal(rows, k)],
        partial(heddle.grouped_matmul, offsets=ends),
        partial(functional.grouped_mm, offs=ends),
    )


def moe(tokens: int, experts: int, top: int, width: int, inner: int) -> Case:
    def inputs() -> list[Any]:
        gate_up, down = normal(experts, 2 * inner, width) / width**0.5, normal(experts, width, inner) / inner**0.5
        return [normal(tokens, width), gate_up, down, *routed(tokens, experts, top)[:2]]

    return Case(inputs, heddle.moe, torch.compile(stock, dynamic=False))


def fp8_block(m: int, n: int, k: int) -> Case:
    def inputs() -> list[Any]:
        a, b = normal(m, k).to(torch.float8_e4m3fn), normal(n, k).to(torch.float8_e4m3fn)
        return [a, b.T, (torch.rand(k // 128, m) + 0.5).T, (torch.rand(n // 128, k // 128) + 0.5).T]

    def ours(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
        return heddle.matmul(a, b, a_scale=a_scale, b_scale=b_scale, out_dtype=torch.bfloat16)

    return Case(inputs, ours, partial(torch._scaled_mm, out_dtype=torch.bfloat16))


def beside_plain_weight(m: int, pack: Callable[[], heddle.PackedWeight]) -> Case:
    def inputs() -> list[Any]:
        weight = pack()
        return [normal(m, weight.shape[1]), weight, weight.dequantize(torch.bfloat16)]

    return Case(inputs, lambda x, weight, _: heddle.linear(x, weight), lambda x, _, plain: functional.linear(x, plain))


def int4(m: int, n: int, k: int) -> Case:
    def pack() -> heddle.PackedWeight:
        values = torch.randint(16, (n, k), dtype=torch.uint8)
        return heddle.PackedWeight.from_int4(values, normal(n, k // 128).abs() / 64 + 0.01)

    return beside_plain_weight(m, pack)


def sparse(m: int, n: int, k: int) -> Case:
    def pack() -> heddle.PackedWeight:
        fours = normal(n, k // 4, 4)
        return heddle.PackedWeight.from_sparse(fours.scatter(2, fours.abs().argsort(2)[..., :2], 0).view(n, k))

    return beside_plain_weight(m, pack)


def conv_train(batch: int, side: int, channels: int, filters: int, taps: int, stride: int, groups: int) -> Case:
    def peer(x: Tensor, w: Tensor, **options: int) -> Tensor:
        return functional.conv2d(x.movedim(-1, 1), w.movedim(-1, 1), **options).movedim(1, -1)

    out = (side - 1) // stride + 1
    shapes = (batch, out, out, filters), (batch, side, side, channels), (filters, taps, taps, channels // groups)
    options: dict[str, Any] = {"stride": stride, "padding": taps // 2, "groups": groups}
    return Case(
        lambda: [normal(*shape) for shape in shapes],
        partial(training_step, partial(heddle.conv, **options)),
        partial(training_step, partial(peer, **options)),
    )


def cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] > k.shape[1])


def attention(batch: int, heads: int, kv_heads: int, length: int, size: int, causal: int) -> Case:
    return Case(
        lambda: [normal(batch, length, count, size).transpose(1, 2) for count in (heads, kv_heads, kv_heads)],
        partial(heddle.attention, causal=bool(causal)),
        partial(cudnn, causal=bool(causal)),
    )


def attention_train(*numbers: int) -> Case:
    forward = attention(*numbers)
    return Case(
        lambda: forward.inputs()[:1] + forward.inputs(),
        partial(training_step, forward.ours),
        partial(training_step, forward.peer),
    )


def paged(batch: int, heads: int, kv_heads: int, length: int, page_size: int) -> Case:
    table = torch.randperm(batch * length // page_size, dtype=torch.int32).view(batch, -1)
    lengths = torch.full((batch,), length, dtype=torch.int32)

    def inputs() -> list[Any]:
        pages = [normal(table.numel(), page_size, kv_heads, 128) for _ in "kv"]
        return [normal(batch, 1, heads, 128), pages, [each[table].flatten(1, 2).transpose(1, 2) for each in pages]]

    return Case(
        inputs,
        lambda q, pages, _: heddle.paged_attention(q, pages[0], pages[1], table, lengths),
        lambda q, _, contiguous: cudnn(q.transpose(1, 2), *contiguous).transpose(1, 2),
    )


FAMILIES: list[Callable[..., Case]] = [
    *(grouped, grouped_wgrad, moe),
    *(fp8_block, int4, sparse),
    conv_train,
    *(attention, attention_train, paged),
]


def ratio_of(case: Case) -> float:
    before = torch.cuda.memory_allocated()
    sets = [case.inputs()]
    # A packed weight has a fifth of its set's bytes or more, and must not stay in L2 either.
    sets += [case.inputs() for _ in range(min((640 << 20) // (torch.cuda.memory_allocated() - before), 31))]
    ours, theirs = case.ours(*sets[0]).float(), case.peer(*sets[0]).float()
    if not (ours - theirs).norm() < 0.02 * theirs.norm():
        sys.exit("heddle's result differs from its peer's")
    us = race({"ours": case.ours, "peer": case.peer}, sets)
    print(f"{us['ours']:10.1f} us against {us['peer']:10.1f}: {us['peer'] / us['ours']:.3f}")
    return us["peer"] / us["ours"]


def main() -> None:
    torch.set_default_device("cuda")
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    families = {family.__name__: family for family in FAMILIES}
    ratios = defaultdict(list)
    for line in Path(__file__).with_suffix(".tsv").read_text().splitlines()[1:]:
        family, group, numbers = line.split("\t")
        if family in (sys.argv[1:] or families):
            print(f"{family:16}{numbers:28}", end="", flush=True)
            ratios[family, group].append(ratio_of(families[family](*map(int, numbers.split()))))
    for (family, group), found in ratios.items():
        print(f"{family} {group}: {statistics.geometric_mean(found):.3f}")


if __name__ == "__main__":
    main()
