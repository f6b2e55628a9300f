#!/usr/bin/env python3
"""Times heddle::conv beside tuned cuDNN, in bf16 and channels last. It needs a GPU and PyTorch.

Build the target conv_plans first. Every plan is verified against float32 before it is timed, by the protocol in
torch_race.py.
"""

import argparse
import ctypes
import statistics
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from include_cost import CHECKOUT
from torch_race import Rival, Tensor, input_sets, race, torch


class Case(NamedTuple):
    batch: int
    side: int
    channels: int
    filters: int
    filter_side: int = 3
    stride: int = 1

    def __str__(self) -> str:
        window = f"{self.filter_side}x{self.filter_side}/{self.stride}"
        return f"{self.batch}x{self.side}x{self.side} {self.channels}->{self.filters} {window}"


CASES = [
    Case(128, 56, 64, 64),
    Case(128, 28, 128, 128),
    Case(128, 14, 256, 256),
    Case(128, 7, 512, 512),
    Case(128, 56, 128, 128, stride=2),
    Case(128, 224, 3, 64, filter_side=7, stride=2),
    Case(8, 64, 320, 320),
]


class Plan(NamedTuple):
    text: str
    predicted_us: float
    number: int


def checked(status: int) -> int:
    return status if status >= 0 else sys.exit(2)


def choose_plans(library: Any, case: Case, count: int) -> list[Plan]:
    """The planner's choice and its next best, with at most two of one tile so that they differ."""
    numbers = (ctypes.c_int * len(case))(*case)
    ranked: list[tuple[str, float]] = []
    take = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_double)(lambda text, us: ranked.append((text.decode(), us)))
    checked(library.list_plans(numbers, take))
    seen: Counter[tuple[str, ...]] = Counter()
    plans: list[Plan] = []
    for text, us in ranked:
        tile, *fields = text.split(",")
        kind = (tile, *(field for field in fields if field.startswith(("ampere", "swap", "im2col"))))
        seen[kind] += 1
        if seen[kind] <= 2 and len(plans) < count:
            plans.append(Plan(text, us, checked(library.choose(numbers, text.encode()))))
    return plans


def cudnn(case: Case) -> Rival:
    def convolve(x: Tensor, w: Tensor) -> Tensor:
        x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)
        return torch.nn.functional.conv2d(x, w, stride=case.stride, padding=case.filter_side // 2).permute(0, 2, 3, 1)

    return convolve


def heddle(library: Any, plan: Plan, shape: tuple[int, ...], workspace: Tensor) -> Rival:
    def convolve(x: Tensor, w: Tensor, y: Tensor = None) -> Tensor:
        y = x.new_empty(shape) if y is None else y
        pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, w, y, workspace))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        checked(library.run(plan.number, *pointers, ctypes.c_size_t(workspace.numel()), stream))
        return y

    return convolve


def measure(library: Any, case: Case, plans: list[Plan], workspace: Tensor) -> float:
    """Prints the case, and gives cuDNN's time over that of the planner's choice."""
    sets = input_sets(
        (case.batch, case.side, case.side, case.channels),
        (case.filters, case.filter_side, case.filter_side, case.channels),
    )
    x, w = sets[0]
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        expected = cudnn(case)(x.float(), w.float())
    bound = expected.abs() / 256 + 2e-4 * w[0].numel() ** 0.5
    ours = {plan.text: heddle(library, plan, expected.shape, workspace) for plan in plans}
    for name, rival in {"cuDNN": cudnn(case), **ours}.items():
        result = rival(x, w, x.new_full(expected.shape, torch.nan)) if name in ours else rival(x, w)
        if not ((result - expected).abs() <= bound).all():
            print(f"{case}: WRONG results from {name}")
            ours.pop(name, None)
    if plans[0].text not in ours:
        sys.exit(1)

    times = race({"heddle": ours[plans[0].text], "cuDNN": cudnn(case)}, sets)
    ratio = times["cuDNN"] / times["heddle"]
    print(f"{case!s:28} {times['heddle']:7.1f} {times['cuDNN']:8.1f} {ratio:6.2f}  {plans[0].text}", flush=True)
    if len(plans) > 1:
        times = race(ours, sets, quick=True)
        for plan in sorted((plan for plan in plans if plan.text in times), key=lambda plan: times[plan.text]):
            print(f"    {times[plan.text]:.1f} us, predicted {plan.predicted_us:.1f}: {plan.text}")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=int, default=1, help="also time the planner's next choices, quickly")
    parser.add_argument("--library", type=Path, default=CHECKOUT / "build/bench/libconv_plans.so")
    options = parser.parse_args()
    library = ctypes.CDLL(str(options.library.resolve()))
    plans = [choose_plans(library, case, max(options.plans, 1)) for case in CASES]
    checked(library.compile_chosen())

    torch.backends.cudnn.benchmark = True
    workspace = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    print(f"{'case':28} {'us':>7} {'cuDNN us':>8} {'ratio':>6}")
    ratios = [measure(library, case, chosen, workspace) for case, chosen in zip(CASES, plans, strict=True)]
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
