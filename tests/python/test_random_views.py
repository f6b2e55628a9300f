"""Every array of every operation as a random view, against NumPy in float64. Small integers keep the values exact.

Each output lies in a poisoned buffer, all of which is compared. HEDDLE_TEST_SEEDS=100:400 runs other seeds.
"""

import contextlib
import math
import os

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import heddle

USUAL_SEEDS = "0:20" if os.environ.get("HEDDLE_LONG_TESTS") else "0:6"
SEEDS = range(*map(int, os.environ.get("HEDDLE_TEST_SEEDS", USUAL_SEEDS).split(":")))
POISON = 12288  # No result is this large, and every dtype here holds it.
GUARD = 8


class View:
    """A place in a buffer, which can be laid over any library's copy of that buffer."""

    def __init__(self, random, shape, dtype, written, may_reverse):
        self.shape, self.written = tuple(shape), written
        kind = random.choice(["dense", "permuted", "permuted", "spaced"] + ["overlapping", "broadcast"] * (not written))
        order = list(range(len(shape)))
        if kind != "dense":  # Most often the last axis stays innermost, as that is what kernels take without a copy.
            outer = len(shape) - int(random.random() < 0.6)
            order[:outer] = random.permutation(order[:outer])
        self.strides, covered = [0] * len(shape), 1
        for axis in reversed(order):
            self.strides[axis] = covered * (int(random.integers(1, 3)) if kind == "spaced" else 1)
            covered = self.strides[axis] * max(shape[axis], 1) + (int(random.integers(3)) if kind == "spaced" else 0)
        for axis, extent in enumerate(shape):
            if extent == 1 or (kind == "overlapping" and random.random() < 0.7):
                self.strides[axis] = int(random.choice([1, 2, 8, 24]))
            elif kind == "broadcast" and random.random() < 0.5:
                self.strides[axis] = 0
            # Every library draws the same numbers, so that their cases share most kernels.
            if kind != "dense" and random.random() < 0.2 and may_reverse:
                self.strides[axis] *= -1
        reaches = [max(extent - 1, 0) * stride for extent, stride in zip(shape, self.strides, strict=True)]
        self.start = GUARD + int(random.random() < 0.2) - sum(reach for reach in reaches if reach < 0)
        length = self.start + sum(reach for reach in reaches if reach > 0) + GUARD
        self.buffer = (np.full(length, POISON) if written else random.integers(-1, 2, length)).astype(dtype)

    def over(self, buffer):
        if isinstance(buffer, np.ndarray):
            return as_strided(buffer[self.start :], self.shape, [stride * buffer.itemsize for stride in self.strides])
        return buffer.as_strided(self.shape, self.strides, self.start)

    @property
    def values(self):
        return self.over(self.buffer).astype(np.float64)

    def __repr__(self):
        return f"{self.buffer.dtype}{self.shape}:{self.strides}+{self.start}"


class Case:
    def __init__(self, seed, library):
        self.random, self.library = np.random.default_rng(seed), library
        self.expected = {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def extent(self, *usual):
        chance = self.random.random()
        return 0 if chance < 0.02 else 1 if chance < 0.15 else self.pick(*usual)

    def batch(self):
        return [self.extent(2, 3) for _ in range(self.pick(0, 1, 2, 2, 3))]

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.random.integers(len(shape) + 1) :] if self.random.random() < 0.4 else shape
        return [1 if self.random.random() < 0.2 else extent for extent in kept]

    def input(self, shape, dtype=np.float16):
        return View(self.random, shape, dtype, False, self.library == "numpy")

    def output(self, values):
        view = View(self.random, values.shape, np.float32, True, self.library == "numpy")
        self.expected[view] = values
        return view

    def check(self, function, operands, options, result):
        if self.random.random() < 0.6:
            options["out"] = self.output(result)
        else:
            options["out_dtype"] = "float32"
        print(function.__name__, operands, options)
        buffers = {}

        def made(value, convert):
            if isinstance(value, dict):
                return {name: made(x, convert) for name, x in value.items()}
            if not isinstance(value, View):
                return value
            if value not in buffers:
                buffers[value] = convert(value.buffer.copy())
            return value.over(buffers[value])

        def call(convert):
            buffers.clear()
            return function(*(made(x, convert) for x in operands), **made(options, convert))

        if self.library == "numpy":
            got = call(lambda buffer: buffer)
        else:
            got = call_under_torch(call, self.library, result.shape)
            buffers = {view: buffer.cpu().numpy() for view, buffer in buffers.items()}
        assert got.shape == result.shape
        np.testing.assert_array_equal(got, result)
        for view, buffer in buffers.items():
            expected = view.buffer.copy()
            if view in self.expected:
                view.over(expected)[...] = self.expected[view]
            np.testing.assert_array_equal(buffer, expected, err_msg=repr(view))


def call_under_torch(call, library, shape):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    device = os.environ.get("HEDDLE_TEST_DEVICE", "cuda" if torch.cuda.is_available() else "cpu")
    fake = call(lambda buffer: torch.from_numpy(buffer).to("meta"))
    assert (fake.shape, fake.dtype) == (shape, torch.float32)
    with FlopCounterMode(display=False) if library == "torch_operators" else contextlib.nullcontext():
        return call(lambda buffer: torch.from_numpy(buffer).to(device)).cpu().numpy()


@pytest.fixture(params=["numpy", "torch", "torch_operators"])
def case(request, seed):
    return Case(seed, request.param)


def add_epilogue(case, options, keyword, acc, suffix=""):
    """Returns its value. Its inputs and its output have names that end with the suffix."""
    gated = acc.ndim > 1 and acc.shape[-1] % 2 == 0 and acc.shape[-1] > 2 and case.random.random() < 0.25
    addend = case.input(case.part_of(acc.shape))
    before = acc + addend.values
    after = (
        np.maximum(before[..., : acc.shape[-1] // 2], 0) * np.sign(before[..., acc.shape[-1] // 2 :])
        if gated
        else before
    )
    gain = case.input(case.part_of(after.shape), np.float32)
    value = "relu(gate(p#)) * clamp(up(p#), -1, 1)" if gated else "p#"
    options[keyword] = f"p# = acc + r#; {value} * g#".replace("#", suffix)
    options.setdefault("inputs", {}).update({f"r{suffix}": addend, f"g{suffix}": gain})
    if case.random.random() < 0.7:
        options.setdefault("outputs", {})[f"p{suffix}"] = case.output(before)
    return after * gain.values


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("function", [heddle.matmul, heddle.linear])
def test_products(case, function):
    is_linear = function is heddle.linear
    case.random.random(int(is_linear))  # The two functions then get different cases.
    batch, m, n, k = case.batch(), case.extent(3, 8), case.extent(8, 16, 5), case.extent(8, 16, 7)
    has_m, has_n = case.random.random(2) < 0.9
    a = case.input([*case.part_of(batch), m, k] if has_m else [k])
    b = case.input([*case.pick([], case.part_of(batch)), *((n, k) if is_linear else (k, n))] if has_n else [k])
    result = np.asarray(a.values @ (b.values.swapaxes(-1, -2) if is_linear and has_n else b.values))
    options, operands = {"alpha": case.pick(1, 2)}, [a, b]
    result = result * options["alpha"]
    if has_m and has_n and case.random.random() < 0.4:
        options["a_scale"] = case.input([*case.part_of(result.shape[:-2]), case.pick(m, m, 1), 1], np.float32)
        options["b_scale"] = case.input([*case.part_of(result.shape[:-2]), 1, case.pick(n, n, 1)], np.float32)
        result = result * options["a_scale"].values * options["b_scale"].values
    if case.random.random() < 0.6:
        c = case.input(case.part_of(result.shape))
        if is_linear:
            operands.append(c)
        else:
            options.update(c=c, beta=-2)
        result = result + options.get("beta", 1) * c.values
    if has_n and case.random.random() < 0.5:
        result = add_epilogue(case, options, "epilogue", np.asarray(result))
    case.check(function, operands, options, np.asarray(result))


@pytest.mark.parametrize("seed", SEEDS)
def test_chain(case):
    batch, m, k = case.batch(), case.extent(3, 8), case.extent(8, 16)
    hidden, n = case.extent(8, 16), case.extent(8, 5)
    x = case.input([*batch, m, k])
    w0 = case.input([*case.pick([], case.part_of(batch)), k, hidden])
    options, result = {}, x.values @ w0.values
    if case.random.random() < 0.6:
        result = add_epilogue(case, options, "first", result, "0")
    else:
        options.update(activation="relu", b0=case.input(case.part_of(result.shape)))
        result = np.maximum(result + options["b0"].values, 0)
    w1 = case.input([*case.pick([], case.part_of(batch)), result.shape[-1], n])
    result = result @ w1.values
    if case.random.random() < 0.6:
        result = add_epilogue(case, options, "second", result, "1")
    else:
        options["b1"] = case.input(case.part_of(result.shape))
        result = result + options["b1"].values
    case.check(heddle.chain, [x, w0, w1], options, result)


@pytest.mark.parametrize("seed", SEEDS)
def test_grouped_matmul(case):
    axis, groups = case.pick("m", "m", "n", "k", "masked"), case.pick(1, 3)
    m, n, k = case.extent(5, 9), case.extent(8, 5), case.extent(8, 7)
    a = case.input([groups] * (axis in ("n", "masked")) + [m, k])
    b = case.input([groups] * (axis in ("m", "masked")) + [k, n])
    extent = {"n": n, "k": k}.get(axis, m)
    offsets = case.input([groups], case.pick(np.int32, np.int64))
    offsets.buffer[:] = case.random.integers(-1, extent + 2, offsets.buffer.size)
    ends = np.clip(offsets.values, 0, extent)
    ends = (ends if axis == "masked" else np.maximum.accumulate(ends))[:, None]
    starts = 0 if axis == "masked" else np.vstack([[0], ends[:-1]])
    inside = (starts <= np.arange(extent)) & (np.arange(extent) < ends)

    options = {"counts" if axis == "masked" else "offsets": offsets}
    each = np.broadcast_to((a.values * inside[:, None, :] if axis == "k" else a.values) @ b.values, (groups, m, n))
    if case.random.random() < 0.6:
        options["c"] = case.input(case.part_of(each.shape))
        each = each + options["c"].values
    if case.random.random() < 0.5:
        options.update(epilogue="acc * g", inputs={"g": case.input(case.part_of(each.shape), np.float32)})
        each = each * options["inputs"]["g"].values
    if axis != "k":
        each = each * (inside[:, None, :] if axis == "n" else inside[:, :, None])
    case.check(heddle.grouped_matmul, [a, b], options, each.sum(0) if axis in ("m", "n") else each)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_moe(case):
    tokens, top, width, inner, experts = case.extent(3, 6), case.extent(2, 3), case.extent(8, 5), case.extent(8, 3), 2
    x, up, down = case.input([tokens, width]), case.input([experts, inner, width]), case.input([experts, width, inner])
    chosen, weights = case.input([tokens, top], case.pick(np.int32, np.int64)), case.input([tokens, top], np.float32)
    first, second = case.input([experts, inner]), case.input([experts, width])
    hidden = np.maximum(x.values @ up.values.swapaxes(1, 2) + first.values[:, None], 0)
    results = hidden @ down.values.swapaxes(1, 2) + second.values[:, None]
    shares = np.stack([(weights.values * (chosen.values == expert)).sum(1) for expert in range(experts)])
    options = {"activation": "relu", "gate_up_bias": first, "down_bias": second}
    case.check(heddle.moe, [x, up, down, chosen, weights], options, (shares[:, :, None] * results).sum(0))


def correlation(x, w, stride, padding, dilation):
    padded = np.pad(x, [(0, 0), *((each, each) for each in padding), (0, 0)])
    reaches = [(taps - 1) * each + 1 for taps, each in zip(w.shape[1:-1], dilation, strict=True)]
    extents = [(padded.shape[1 + axis] - reach) // stride[axis] + 1 for axis, reach in enumerate(reaches)]
    result = np.zeros((x.shape[0], *extents, w.shape[0]))
    for tap in np.ndindex(*w.shape[1:-1]):
        pixels = [slice(at * dilation[i], None, stride[i]) for i, at in enumerate(tap)]
        result += padded[(slice(None), *pixels)][(slice(None), *map(slice, extents))] @ w[(slice(None), *tap)].T
    return result


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(case):
    axes, channels = case.pick(1, 2, 2, 3), case.extent(8, 8, 3)
    taps, stride, dilation = ([case.pick(1, 1, 2) for _ in range(axes)] for _ in range(3))
    padding = [case.pick(0, 1) for _ in range(axes)]
    extents = [(each - 1) * step + case.pick(1, 2, 3) for each, step in zip(taps, dilation, strict=True)]
    x, w = case.input([case.extent(2, 3), *extents, channels]), case.input([case.extent(8, 6), *taps, channels])
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    result = correlation(x.values, w.values, **options)
    if case.random.random() < 0.8:
        result = add_epilogue(case, options, "epilogue", result)
    case.check(heddle.conv, [x, w], options, result)


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0), (0, 2, 1), (1, 2, 0), (2, 0, 1)])
def test_a_convs_epilogue_follows_each_order_of_the_outer_axes(order):
    shape = (2, 3, 4, 8)

    def permuted(values):
        return values.transpose(*order, 3).copy().transpose(*np.argsort(order), 3)

    values, saved = np.arange(math.prod(shape), dtype="f2").reshape(shape), permuted(np.zeros(shape, "f2"))
    options = {"epilogue": "p = acc + r; p * 2", "inputs": {"r": permuted(values)}, "outputs": {"p": saved}}
    np.testing.assert_array_equal(
        heddle.conv(np.zeros(shape, "f2"), np.zeros((8, 1, 1, 8), "f2"), **options), 2 * values
    )
    np.testing.assert_array_equal(saved, values)
