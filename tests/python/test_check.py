"""heddle.check on PTX and CUDA source. Most cases use PTX, which needs no compiler."""

import ctypes
import json
import signal
from pathlib import Path

import numpy as np
import pytest

import heddle

# y[i] = a * x[i] + b, for one block.
AXPY = """\
.version 8.0
.target sm_80
.address_size 64
.entry axpy(.param .u64 y, .param .u64 x, .param .f32 a, .param .s16 b) {
  .reg .b64 %y, %x; .reg .b32 %t; .reg .f32 %a, %b, %v; .reg .s16 %h;
  ld.param.u64 %y, [y]; ld.param.u64 %x, [x]; ld.param.f32 %a, [a]; ld.param.s16 %h, [b]; cvt.rn.f32.s16 %b, %h;
  mov.u32 %t, %tid.x; mad.wide.u32 %x, %t, 4, %x; mad.wide.u32 %y, %t, 4, %y;
  ld.global.f32 %v, [%x];  // mark: load
  fma.rn.f32 %v, %a, %v, %b;
  st.global.f32 [%y], %v;  // mark: store
}
"""

KERNELS = r"""
#include <cuda.h>
#include <cuda_fp16.h>
#include <cstdio>

template <class T, bool synchronises>
__global__ void reverse(T* data) {
  extern __shared__ int tile[];
  tile[32 * threadIdx.x] = data[threadIdx.x];  // mark: write
  if (synchronises) __syncthreads();
  data[threadIdx.x] = tile[32 * (blockDim.x - 1 - threadIdx.x)];  // mark: read
}
template __global__ void reverse<int, true>(int*);

struct Pair { char tag; double value; };
__device__ int calls;
namespace values {
__global__ void record(double* out, Pair pair, __half h, bool flag, unsigned long long big, const float* absent) {
  out[0] = pair.tag + pair.value, out[1] = __half2float(h), out[2] = flag, out[3] = big >> 60;
  out[4] = absent == nullptr, out[5] = ++calls;
  printf("call %d\n", calls);
}
}

__global__ void follow(int** table) { *table[threadIdx.x] += 1; }

__global__ void fetch(const __grid_constant__ CUtensorMap map, float* out) {
  __shared__ alignas(128) float tile[8];
  __shared__ long full;
  const unsigned barrier = __cvta_generic_to_shared(&full), to = __cvta_generic_to_shared(tile);
  asm volatile("{ .reg .pred p; mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 32;"
               "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {4, 2}], [%0];"
               "wait: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra wait; }"
               :: "r"(barrier), "r"(to), "l"(&map) : "memory");
  for (int i = 0; i < 8; ++i) out[i] = tile[i];
}
"""

LINE = {
    line.split("// mark: ")[1]: number
    for number, line in enumerate(Path(__file__).read_text().splitlines(), 1)
    if "// mark: " in line
}


def axpy(y, x, a=2.0, b=-3, **keywords):
    return heddle.check(AXPY, y, x, a, b, **{"grid": 1, "block": len(y)} | keywords)


def counting(count):
    return np.arange(count, dtype=np.float32)


def test_the_arrays_hold_the_results():
    y, x = counting(64), counting(64)
    report = axpy(y, x)
    assert report and report.ok and report.launches == 1
    assert (y == 2 * x - 3).all() and (x == counting(64)).all()
    assert report.sectors == [heddle.LineCost(__file__, LINE[mark], 2, 8, 8) for mark in ("load", "store")]


def test_an_overrun_is_a_fault_at_the_line_of_this_file_even_inside_a_larger_array():
    report = axpy(counting(64), counting(128)[:63])
    assert not report
    [fault] = report.faults
    assert (fault.kind, fault.file, fault.line, fault.kernel) == ("out-of-bounds", __file__, LINE["load"], "axpy")
    assert "byte 252 of argument 2 (252 bytes)" in fault.message
    assert "ld.global.f32 %v, [%x];" in repr(report)


def test_arrays_that_overlap_do_so_for_the_kernel():
    x = counting(65)
    assert axpy(x[:64], x[:64]).ok
    assert (x[:64] == 2 * counting(64) - 3).all()
    [fault, *_] = axpy(x[1:], x[:64]).faults
    assert (fault.kind, fault.line, fault.other) == ("race", LINE["store"], (__file__, LINE["load"]))
    assert axpy(x[1:], x[:64], races=False).ok


def test_the_kernel_gets_the_first_element_of_a_view():
    y, x = counting(1), counting(8)
    assert axpy(y, x[::-1]).ok and y[0] == 2 * 7 - 3
    unaligned = np.frombuffer(bytearray(9), np.float32, 2, offset=1)
    assert axpy(y, unaligned).faults[0].kind == "misaligned"
    assert axpy(y, counting(0)).faults[0].kind == "out-of-bounds"


def test_a_read_only_array_is_never_changed():
    y = counting(32)
    y.flags.writeable = False
    assert axpy(counting(32), y).ok
    with pytest.raises(ValueError, match="writes to argument 1, which is read-only"):
        axpy(y, counting(32))
    assert (y == counting(32)).all()


def test_torch_tensors_on_the_cpu_are_arrays_too():
    torch = pytest.importorskip("torch")
    y, x = torch.zeros(4, 32), torch.arange(32.0, requires_grad=True)
    assert axpy(y[2], x).ok
    assert torch.equal(y[2], 2 * x - 3) and y.count_nonzero() == 32
    with pytest.raises(ValueError, match="argument 2 is on meta"):
        axpy(y[0], x.to("meta"))
    with pytest.raises(ValueError, match="plain elements"):
        axpy(y[0], y.to_sparse())


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({"b": 1.5}, ValueError, "argument 4 is the float 1.5, but the kernel takes a 16-bit integer"),
        ({"b": 2**16}, ValueError, "argument 4 is the integer 65536"),
        ({"b": -(2**15) - 1}, ValueError, "argument 4 is the integer -32769"),
        ({"b": 2**64}, ValueError, "does not fit in 64 bits"),
        ({"a": counting(1)}, ValueError, "argument 3 is an array, but the kernel takes a 32-bit float"),
        ({"a": b"12"}, ValueError, "a value of 2 bytes"),
        ({"a": [1.0]}, TypeError, "argument 3 is a list"),
        ({"x": counting(32).astype(">f4")}, TypeError, "dtype >f4"),
        ({"block": None}, ValueError, "does not fix the size of its block"),
        ({"block": 2048}, ValueError, "cannot launch axpy"),
        ({"grid": (1, 1, 1, 1)}, ValueError, "grid has 4 dimensions"),
        ({"grid": -1}, ValueError, "grid has the size -1"),
        ({"grid": 1.0}, TypeError, "grid has a float"),
        ({"entry": "other"}, ValueError, "no kernel named other, only axpy"),
        ({"flags": ["-DX"]}, ValueError, "takes no flags"),
        ({"arch": "sm_70"}, ValueError, "arch is 'sm_70'"),
        ({"sample_blocks": 0}, ValueError, "sample_blocks is 0, but must be at least 1"),
        ({"sm_count": 5000}, ValueError, "must be at most 1024"),
        ({"kernels": [""]}, ValueError, "a part of a kernel's name"),
        ({"threads": 32}, TypeError, "no keyword 'threads'"),
        ({"suppressions": "absent.txt"}, FileNotFoundError, "absent.txt"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(keywords, error, cause):
    y = counting(32)
    with pytest.raises(error, match=cause):
        axpy(y, **{"x": counting(32)} | keywords)
    assert (y == counting(32)).all()


def test_what_is_no_kernel_is_refused():
    with pytest.raises(ValueError, match=r"axpy takes 4 arguments .*, but was given 0"):
        heddle.check(AXPY, grid=1, block=1)
    with pytest.raises(TypeError, match="the kernel is a function"):
        heddle.check(counting, grid=1)
    with pytest.raises(FileNotFoundError, match=r"absent\.cu"):
        heddle.check("absent.cu", grid=1)
    with pytest.raises(ValueError, match=r'<source>\(2\): error: identifier "unknown" is undefined'):
        heddle.check("\n".join(["__global__ void k() {", "unknown(); }"]), grid=1, block=1)
    assert not heddle.Checker().report()


def test_a_suppressed_finding_is_kept_apart(tmp_path):
    (tmp_path / "known.txt").write_text(f"version 1\nrace test_check.py:{LINE['load']} axpy  # in place\n")
    x = counting(65)
    report = axpy(x[1:], x[:64], suppressions=tmp_path / "known.txt")
    assert report.ok and report.suppressed[0].kind == "race"
    assert json.loads(report.to_json())["suppressed"][0]["suppression"]["reason"] == "in place"
    result = json.loads(report.to_sarif(Path(__file__).parent))["runs"][0]["results"][0]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "test_check.py"


def test_a_sample_of_blocks_is_run_and_the_report_says_so():
    y, x = counting(32), counting(32)
    report = axpy(y, x, grid=10**6, sample_blocks=3, host_threads=1)
    assert report.sectors[0].requests == 3 and not report.complete and "999997 blocks left out" in str(report)
    assert axpy(y, x, kernels="xp").complete
    assert not axpy(y, x, skip_kernels=["xp"])


@pytest.mark.parametrize(("limit", "launches"), [({"max_repeats": 2}, 4), ({"max_launches": 3}, 3)])
def test_launches_past_a_limit_are_skipped(limit, launches):
    checker, arrays = heddle.Checker(**limit), [counting(32), counting(32)]
    for array in arrays * 5:
        checker.launch(AXPY, array, array, 1.0, 1, grid=1, block=32)
    assert checker.report().launches == arrays[0][0] + arrays[1][0] == launches


def test_a_signal_stops_a_long_launch():
    def interrupt(_signal, frame):
        # On a busy machine the first signals come before the launch, and a garbage collector's callback could lose one.
        if frame.f_code.co_name == "_launch_source":
            raise KeyboardInterrupt

    endless = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { ret; }"
    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            heddle.check(endless, grid=2**31 - 1, block=1024)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_cuda_source_has_the_lines_of_this_file():
    data = np.arange(512, dtype=np.int16)
    report = heddle.check(KERNELS, data, grid=1, block=512, entry="reverse<short,false>", shared_bytes=65536)
    assert {(fault.kind, fault.file) for fault in report.faults} == {("race", __file__)}
    assert {fault.line for fault in report.faults} == {LINE["write"], LINE["read"]}
    assert report.faults[0].kernel == "reverse<short, false>"
    assert [(cost.line, cost.actual, cost.ideal) for cost in report.wavefronts] == [
        (LINE["write"], 512, 16),
        (LINE["read"], 512, 16),
    ]


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """The source is in a file this time, and one checker compiles it once."""
    folder = tmp_path_factory.mktemp("a $(folder)")
    (folder / "kernels.cuh").write_text(KERNELS)
    (folder / "main.cu").write_text('#if WANTED\n#include "kernels.cuh"\n#endif\n')
    checker = heddle.Checker()

    def run(entry, *arguments, **keywords):
        keywords = {"grid": 1, "block": 1, "entry": entry, "flags": ["-DWANTED"]} | keywords
        checker.launch(folder / "main.cu", *arguments, **keywords)
        assert checker.report()

    run.checker = checker
    return run


def test_a_kernel_is_found_by_its_plain_name(launch):
    data = np.arange(64, dtype=np.int32)
    launch("reverse", data, block=64, shared_bytes=8192)
    assert (data == np.arange(64)[::-1]).all()
    with pytest.raises(ValueError, match=r"several kernels, so name one of .*values::record"):
        launch("")


def test_values_of_every_sort_arrive_and_variables_last(launch, capsys):
    class Pair(ctypes.Structure):
        _fields_ = (("tag", ctypes.c_char), ("value", ctypes.c_double))

    out = np.zeros(6)
    record = np.array((2, 0.5), np.dtype([("tag", "i1"), ("value", "f8")], align=True))[()]
    for call, pair in enumerate([Pair(b"\2", 0.5), record], 1):
        launch("record", out, pair, np.float16(1.5), True, np.uint64(2**63), None)
        assert out.tolist() == [2.5, 1.5, 1, 8, 1, call]
    assert capsys.readouterr().out == "call 1\ncall 2\n"


def test_attached_arrays_can_be_reached_through_pointers(launch):
    targets = [np.array([5], np.int32), np.array([7], np.int32)]
    launch.checker.attach(*targets)
    launch("follow", np.array([target.ctypes.data for target in targets]), block=2)
    assert [target[0] for target in targets] == [6, 8]


def test_a_tensor_map_is_made_over_an_array(launch):
    matrix, out = counting(36).reshape(3, 12)[:, :7], counting(8)
    launch("fetch", heddle.TensorMap(matrix, (2, 4), fill="nan"), out)
    np.testing.assert_array_equal(out, [28, 29, 30] + [np.nan] * 5)
    with pytest.raises(ValueError, match=r"argument 1: .* inner side of the box is 12 bytes"):
        launch("fetch", heddle.TensorMap(matrix, (2, 3)), out)
    with pytest.raises(ValueError, match="last axis is contiguous"):
        launch("fetch", heddle.TensorMap(matrix.T, (2, 4)), out)
