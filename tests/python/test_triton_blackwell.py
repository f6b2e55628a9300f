"""Triton's dot and dot_scaled for sm_100 and sm_120, as a second author's evidence for the emulator."""

import functools
import re
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import heddle

triton = pytest.importorskip("triton")
tl = triton.language
sys.path.append(str(Path(__file__).resolve().parents[1] / "peers" / "blackwell"))
from forms import check_forms  # noqa: E402
from ptx_edits import with_flipped_bit, without, without_mbarrier_waits  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

long = functools.partial(pytest.param, marks=pytest.mark.long)
TYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "i8": np.int8,
}
FORMATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn}


def integers(seed, *shape, low=-3, high=4):
    return np.random.default_rng(seed).integers(low, high + 1, shape)


class Compiled:
    """A kernel that was compiled ahead of time, with no GPU and no driver."""

    def __init__(self, kernel, arch, pointers, constants, **options):
        signature = {name: f"*{kind}" for name, kind in pointers.items()} | dict.fromkeys(constants, "constexpr")
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(pointers))}
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
        self.arch, self.ptx, self.metadata = arch, compiled.asm["ptx"], compiled.metadata

    def check(self, *arrays, ptx=None):
        """Triton adds two parameters for scratch memory."""
        return heddle.check(
            ptx or self.ptx,
            *arrays,
            0,
            0,
            grid=1,
            block=32 * self.metadata.num_warps,
            shared_bytes=self.metadata.shared,
            arch=f"sm_{self.arch}a",
        )


@triton.jit
def dot(a, b, d, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, STEP: tl.constexpr, MAJORS: tl.constexpr):
    rows, columns, steps = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, STEP)
    total = tl.zeros((M, N), d.dtype.element_ty)
    for k in range(0, K, STEP):
        at = k + steps
        left = tl.load(a + (rows * K + at[None, :] if MAJORS[0] == "k" else rows + at[None, :] * M))
        right = tl.load(b + (columns * K + at[:, None] if MAJORS[1] == "k" else columns + at[:, None] * N))
        total = tl.dot(left, right, total, out_dtype=d.dtype.element_ty)
    tl.store(d + rows * N + columns, total)


@functools.cache
def compiled_dot(arch, kind, out, m, n, step, majors, warps):
    constants = {"M": m, "N": n, "K": 4 * step, "STEP": step, "MAJORS": majors}
    return Compiled(dot, arch, {"a": kind, "b": kind, "d": out}, constants, num_warps=warps)


def run_dot(arch, kind, out, m, n, step, majors, warps, edit=None):
    """Gives the kernel, the report and whether the result is exact."""
    kernel = compiled_dot(arch, kind, out, m, n, step, majors, warps)
    a, b = integers(1, m, 4 * step), integers(2, n, 4 * step)
    stored = [
        np.ascontiguousarray(x if major == "k" else x.T, TYPES[kind]) for x, major in zip((a, b), majors, strict=True)
    ]
    d = np.full((m, n), 99, TYPES.get(out, np.int32))
    report = kernel.check(*stored, d, ptx=edit and edit(kernel.ptx))
    return kernel, report, (d == a @ b.T).all()


PLAIN = (100, "fp16", "fp32", 128, 64, 64, "kn", 4)


@pytest.mark.parametrize(
    ("case", "instruction"),
    [
        (PLAIN, "tcgen05.mma.cta_group::1.kind::f16"),
        ((100, "bf16", "fp32", 64, 32, 32, "mk", 4), "tcgen05.ld.sync.aligned.16x"),
        long((100, "fp16", "fp16", 128, 64, 16, "kk", 4), "pack::16b"),
        long((100, "fp16", "fp32", 64, 256, 16, "mn", 8), "kind::f16"),
        long((100, "fp32", "fp32", 128, 32, 32, "kk", 4), "kind::tf32"),
        long((100, "fp32", "fp32", 128, 64, 32, "mn", 4), "kind::tf32"),
        long((100, "fp8e4nv", "fp32", 256, 64, 64, "kn", 8), "kind::f8f6f4"),
        long((100, "fp8e5", "fp32", 128, 16, 128, "mk", 4), "kind::f8f6f4"),
        long((100, "i8", "i32", 128, 64, 64, "kk", 4), "kind::i8"),
        long((120, "fp8e4nv", "fp32", 64, 64, 64, "mn", 4), "mma.sync.aligned.m16n8k32"),
    ],
    ids=str,
)
def test_dot_is_exact(case, instruction):
    kernel, report, exact = run_dot(*case)
    assert instruction in kernel.ptx
    assert report, str(report)
    assert exact
    check_forms(f"triton_{case[0]}_{case[1]}_{case[2]}_{case[3]}", kernel.ptx)


@pytest.mark.parametrize(
    ("edit", "kind", "words"),
    [
        (without("tcgen05.commit"), "deadlock", "mbarrier"),
        (without_mbarrier_waits(), "race", "tcgen05"),
        (without("tcgen05.dealloc"), "illegal", "leaked"),
        (with_flipped_bit("A", 46), "illegal", "bits 46 to 48"),
        (with_flipped_bit("B", 61), "illegal", "swizzle"),
        (with_flipped_bit("instruction", 6), "illegal", "bit 6"),
        (with_flipped_bit("instruction", 24), "illegal", "its M is 144"),
        (with_flipped_bit("instruction", 21), "out-of-bounds", ""),
    ],
)
def test_a_broken_dot_is_caught(edit, kind, words):
    _, report, _ = run_dot(*PLAIN, edit=edit)
    assert any(fault.kind == kind and words in fault.message for fault in report.faults), report


def test_every_bit_of_the_instruction_descriptor_that_matters_is_caught():
    """The others are the selector of a sparse multiply and the shift of .ws."""
    unnoticed = [bit for bit in range(32) if all(run_dot(*PLAIN, edit=with_flipped_bit("instruction", bit))[1:])]
    assert unnoticed == [0, 1, 30, 31]


@triton.jit
def two_dots(q, k, v, d, M: tl.constexpr, N: tl.constexpr):
    rows, inner = tl.arange(0, M)[:, None], tl.arange(0, N)
    square = inner[:, None] * N + inner[None, :]
    scores = tl.dot(tl.load(q + rows * N + inner[None, :]), tl.load(k + square))
    tl.store(d + rows * N + inner[None, :], tl.dot(scores.to(tl.float16), tl.load(v + square)))


@pytest.mark.parametrize("m", [128, long(64)])
def test_a_dot_takes_its_a_from_tensor_memory(m):
    kernel = Compiled(two_dots, 100, {"q": "fp16", "k": "fp16", "v": "fp16", "d": "fp32"}, {"M": m, "N": 64})
    assert re.search(r"tcgen05\.mma\S+ \[[^]]*\], \[", kernel.ptx)
    q, k, v = (integers(seed, rows, 64).astype(np.float16) for seed, rows in enumerate((m, 64, 64)))
    d = np.full((m, 64), 99, np.float32)
    report = kernel.check(q, k, v, d)
    assert report, str(report)
    assert (d == q.astype(int) @ k.astype(int) @ v.astype(int)).all()
    faults = kernel.check(q, k, v, d, ptx=without("tcgen05.wait::st")(kernel.ptx)).faults
    assert any("tcgen05.wait::st" in fault.message for fault in faults)


@triton.jit
def dot_scaled(a, b, a_scales, b_scales, d, N: tl.constexpr, A: tl.constexpr, B: tl.constexpr, BLOCK: tl.constexpr):
    """D has 128 rows, and K is two steps of 128."""
    A_STEP: tl.constexpr = 64 if A == "e2m1" else 128
    B_STEP: tl.constexpr = 64 if B == "e2m1" else 128
    SCALES: tl.constexpr = 128 // BLOCK
    rows, columns = tl.arange(0, 128), tl.arange(0, N)
    total = tl.zeros((128, N), tl.float32)
    for k in range(2):
        left = tl.load(a + (2 * rows[:, None] + k) * A_STEP + tl.arange(0, A_STEP)[None, :])
        right = tl.load(b + (2 * columns[None, :] + k) * B_STEP + tl.arange(0, B_STEP)[:, None])
        left_scales = tl.load(a_scales + (2 * rows[:, None] + k) * SCALES + tl.arange(0, SCALES)[None, :])
        right_scales = tl.load(b_scales + (2 * columns[:, None] + k) * SCALES + tl.arange(0, SCALES)[None, :])
        total = tl.dot_scaled(left, left_scales, A, right, right_scales, B, total)
    tl.store(d + rows[:, None] * N + columns[None, :], total)


def scaled_operand(seed, rows, form, block):
    """Gives the bytes, the scales, and the values that they stand for."""
    values, exponents = integers(seed, rows, 256), integers(seed + 1, rows, 256 // block, low=-1, high=2)
    data = values.astype(np.float32).astype(FORMATS[form]).view(np.uint8)
    if form == "e2m1":
        data = data[:, ::2] | data[:, 1::2] << 4
    factors = 2.0**exponents * (1 if block == 32 else 1.5)
    scales = (exponents + 127).astype(np.uint8) if block == 32 else factors.astype(ml_dtypes.float8_e4m3fn)
    return data, scales, values * factors.repeat(block, axis=1)


@pytest.mark.parametrize(
    ("arch", "n", "a_form", "b_form", "block", "instruction"),
    [
        (100, 128, "e4m3", "e2m1", 32, "kind::mxf8f6f4"),
        long(100, 256, "e5m2", "e4m3", 32, "kind::mxf8f6f4"),
        long(100, 64, "e2m1", "e2m1", 32, "kind::mxf4"),
        long(100, 128, "e2m1", "e2m1", 16, "kind::mxf4nvf4"),
        (120, 16, "e2m1", "e2m1", 16, "kind::mxf4nvf4"),
        long(120, 32, "e2m1", "e2m1", 32, "scale_vec::2X"),
        long(120, 32, "e4m3", "e5m2", 32, "kind::mxf8f6f4"),
    ],
)
def test_dot_scaled_is_exact(arch, n, a_form, b_form, block, instruction):
    scale = "u8" if block == 32 else "fp8e4nv"
    pointers = {"a": "u8", "b": "u8", "a_scales": scale, "b_scales": scale, "d": "fp32"}
    kernel = Compiled(dot_scaled, arch, pointers, {"N": n, "A": a_form, "B": b_form, "BLOCK": block})
    assert instruction in kernel.ptx
    (a, a_scales, left), (b, b_scales, right) = (
        scaled_operand(1, 128, a_form, block),
        scaled_operand(3, n, b_form, block),
    )
    d = np.full((128, n), 99, np.float32)
    report = kernel.check(a, b, a_scales, b_scales, d)
    assert report, str(report)
    assert (d == left @ right.T).all()
    check_forms(f"triton_{arch}_{a_form}_by_{block}", kernel.ptx)


@triton.jit
def dot_by_tma(a, b, d, order, K: tl.constexpr, SPECIALISE: tl.constexpr):
    """Without specialised warps, it gathers the rows of A and scatters those of D."""
    rows = tl.load(order + tl.arange(0, 128))
    total = tl.zeros((128, 64), tl.float32)
    for k in tl.range(0, K, 64, warp_specialize=SPECIALISE):
        left = a.load([0, k]) if SPECIALISE else a.gather(rows, k)
        total = tl.dot(left, b.load([0, k]).T, total)
    if SPECIALISE:
        d.store([0, 0], total)
    else:
        d.scatter(total, rows, 0)


@pytest.mark.long
@pytest.mark.parametrize("specialise", [False, True])
def test_a_dot_by_tma_is_exact(specialise):
    a, b = integers(1, 128, 512).astype(np.float16), integers(2, 64, 512).astype(np.float16)
    d, order = np.full((128, 64), 99, np.float32), np.random.default_rng(3).permutation(128).astype(np.int32)
    box = (128 if specialise else 1, 64)
    maps = heddle.TensorMap(a, box), heddle.TensorMap(b, (64, 64)), heddle.TensorMap(d, box)
    report = heddle.check(dot_by_tma, *maps, order, 512, specialise, grid=1, arch="sm_100a")
    assert report, str(report)
    assert (d == a.astype(int) @ b.astype(int).T).all()


@triton.jit
def dot_scaled_by_tma(a, b, a_scales, b_scales, d):
    """The scales are stored in the order that tcgen05.cp takes, 512 bytes for each 128 rows and step."""
    total = tl.zeros((128, 128), tl.float32)
    for k in range(2):
        left = a_scales.load([0, 0, k, 0, 0]).reshape(1, 1, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(128, 4)
        right = b_scales.load([0, 0, k, 0, 0]).reshape(1, 1, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(128, 4)
        total = tl.dot_scaled(a.load([0, 128 * k]), left, "e4m3", b.load([0, 64 * k]).T, right, "e2m1", total)
    tl.store(d + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :], total)


@pytest.mark.long
def test_a_dot_scaled_by_tma_is_exact():
    (a, a_scales, left), (b, b_scales, right) = scaled_operand(1, 128, "e4m3", 32), scaled_operand(3, 128, "e2m1", 32)
    scales = [
        heddle.TensorMap(each.reshape(4, 32, 2, 4).transpose(2, 1, 0, 3).reshape(1, 1, 2, 2, 256), (1, 1, 1, 2, 256))
        for each in (a_scales, b_scales)
    ]
    d = np.full((128, 128), 99, np.float32)
    maps = heddle.TensorMap(a, (128, 128)), heddle.TensorMap(b, (128, 64))
    report = heddle.check(dot_scaled_by_tma, *maps, *scales, d, grid=1, arch="sm_100a")
    assert report, str(report)
    assert (d == left @ right.T).all()
