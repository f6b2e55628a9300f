#!/usr/bin/env python3
"""Times each pass of a convolution beside tuned cuDNN, in bf16 and channels last. It needs a GPU and PyTorch.

Build the target conv_plans first. Every plan is verified against float32 before it is timed, by the protocol in
torch_race.py.
"""

import argparse
import ctypes
import math
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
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
    groups: int = 1
    which: int = 0  # An index into PASSES

    def __str__(self) -> str:
        window = f"{self.filter_side}x{self.filter_side}/{self.stride}" + f" g{self.groups}" * (self.groups > 1)
        return f"{PASSES[self.which]:7} {self.batch}x{self.side}x{self.side} {self.channels}->{self.filters} {window}"

    def shapes(self) -> list[tuple[int, ...]]:
        """Those of Y, X and W. Each pass computes one of them, in that order, from the other two."""
        out = (self.side + 2 * (self.filter_side // 2) - self.filter_side) // self.stride + 1
        return [
            (self.batch, out, out, self.filters),
            (self.batch, self.side, self.side, self.channels),
            (self.filters, self.filter_side, self.filter_side, self.channels // self.groups),
        ]


PASSES = "forward", "input", "weight"
KINDS = "ampere", "swap", "im2col", "patch", "pingpong", "channels"

SUITES = {
    "dense": [
        Case(128, 56, 64, 64),
        Case(128, 28, 128, 128),
        Case(128, 14, 256, 256),
        Case(128, 7, 512, 512),
        Case(128, 56, 128, 128, stride=2),
        Case(8, 64, 320, 320),
    ],
    "stem": [Case(128, 224, 3, 64, filter_side=7, stride=2)],
    "downsampling": [
        Case(128, 28, 256, 256, stride=2),
        Case(128, 14, 512, 512, stride=2),
        Case(128, 56, 256, 512, filter_side=1, stride=2),
        Case(128, 14, 1024, 2048, filter_side=1, stride=2),
    ],
    "groups": [
        Case(128, 28, 256, 256, groups=32),
        Case(128, 56, 256, 256, stride=2, groups=32),
        Case(128, 14, 1024, 1024, groups=32),
    ],
    "depthwise": [
        Case(128, 28, 192, 192, filter_side=7, groups=192),
        Case(128, 56, 144, 144, groups=144),
        Case(128, 112, 96, 96, stride=2, groups=96),
        Case(128, 14, 672, 672, filter_side=5, groups=672),
    ],
    "others": [
        Case(32, 112, 32, 32),
        Case(32, 60, 96, 48),
        Case(32, 33, 128, 128, filter_side=5),
        Case(2, 28, 256, 256),
    ],
}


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
        kind = (tile, *(field for field in fields if field.startswith(KINDS)))
        seen[kind] += 1
        if seen[kind] <= 2 and len(plans) < count and all(text != plan.text for plan in plans):
            plans.append(Plan(text, us, checked(library.choose(numbers, text.encode()))))
    return plans


def cudnn(case: Case) -> Rival:
    """Like heddle's rival, it takes the two of Y, X and W that the pass reads."""
    windows = [case.stride] * 2, [case.filter_side // 2] * 2, [1, 1], False, [0, 0], case.groups
    wanted = [case.which == 1, case.which == 2, False]
    shape_only: dict[Any, Tensor] = {}

    def convolve(*given: Tensor) -> Tensor:
        if given[0].dtype not in shape_only:
            shape_only[given[0].dtype] = given[0].new_empty(case.shapes()[case.which])
        y, x, w = (each.permute(0, 3, 1, 2) for each in with_result(case, given, shape_only[given[0].dtype]))
        if case.which == 0:
            return torch.convolution(x, w, None, *windows).permute(0, 2, 3, 1)
        return torch.ops.aten.convolution_backward(y, x, w, None, *windows, wanted)[case.which - 1].permute(0, 2, 3, 1)

    return convolve


def with_result(case: Case, given: Sequence[Tensor], result: Tensor) -> list[Tensor]:
    return [*given[: case.which], result, *given[case.which :]]


def heddle(library: Any, case: Case, plan: Plan, workspace: Tensor) -> Rival:
    def convolve(*given: Tensor, result: Tensor = None) -> Tensor:
        result = given[0].new_empty(case.shapes()[case.which]) if result is None else result
        y, x, w = with_result(case, given, result)
        pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, w, y, workspace))
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        checked(library.run(plan.number, *pointers, ctypes.c_size_t(workspace.numel()), stream))
        return result

    return convolve


def measure(library: Any, case: Case, plans: list[Plan], workspace: Tensor) -> float:
    """Prints the case, and gives cuDNN's time over that of the planner's choice, or NaN if that is wrong."""
    sets = input_sets(*(shape for index, shape in enumerate(case.shapes()) if index != case.which))
    peer = cudnn(case)
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN's float32 gradient of 5x5 filters is too inexact.
        expected = peer(*(each.float() for each in sets[0]))
    bound = expected.abs() / 256 + 1e-3 * expected.std()
    ours = {plan.text: heddle(library, case, plan, workspace) for plan in plans}
    for name, rival in list(ours.items()):
        result = rival(*sets[0], result=sets[0][0].new_full(expected.shape, torch.nan))
        if not ((result - expected).abs() <= bound).all():
            print(f"{case}: WRONG results from {name}")
            del ours[name]
    if plans[0].text not in ours:
        return math.nan

    peer(*sets[0])  # This call tunes it.
    times = race({"heddle": ours[plans[0].text], "cuDNN": peer}, sets)
    ratio = times["cuDNN"] / times["heddle"]
    print(f"{case!s:42} {times['heddle']:7.1f} {times['cuDNN']:8.1f} {ratio:6.2f}  {plans[0].text}", flush=True)
    if len(plans) > 1:
        times = race(ours, sets, quick=True)
        for plan in sorted((plan for plan in plans if plan.text in times), key=lambda plan: times[plan.text]):
            print(f"    {times[plan.text]:.1f} us, predicted {plan.predicted_us:.1f}: {plan.text}")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=PASSES)
    parser.add_argument("--plans", type=int, default=1, help="also time the planner's next choices, quickly")
    parser.add_argument("--library", type=Path, default=CHECKOUT / "build/bench/libconv_plans.so")
    options = parser.parse_args()
    library = ctypes.CDLL(str(options.library.resolve()))
    runs = {
        f"{suite}, {which}": [case._replace(which=PASSES.index(which)) for case in SUITES[suite]]
        for suite in options.suites
        for which in options.passes
    }
    plans = {case: choose_plans(library, case, max(options.plans, 1)) for cases in runs.values() for case in cases}
    checked(library.compile_chosen())

    torch.backends.cudnn.benchmark = True
    workspace = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    print(f"{'case':42} {'us':>7} {'cuDNN us':>8} {'ratio':>6}")
    is_wrong = False
    for name, cases in runs.items():
        ratios = [measure(library, case, plans[case], workspace) for case in cases]
        print(f"{name}: geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")
        is_wrong |= any(map(math.isnan, ratios))
    sys.exit(is_wrong)


if __name__ == "__main__":
    main()
