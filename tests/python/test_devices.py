"""The choice of GPU, stream and workspace, against the mock driver. It has two GPUs, whose memory is the host's."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest

import heddle

MOCK = os.environ.get("MOCK_GPU")


@pytest.mark.skipif(not MOCK, reason="the mock driver is built only where there are CUDA headers")
def test_calls_run_on_the_arrays_gpu():
    environment = {**os.environ, "HEDDLE_DRIVER": MOCK, "HEDDLE_NVRTC_OPTIONS": "-lineinfo"}
    subprocess.run([sys.executable, __file__], env=environment, check=True)  # A process loads one driver for good.


class Record(ctypes.Structure):
    _fields_ = (
        ("live_allocations", ctypes.c_int),
        ("modules_loaded", ctypes.c_int),
        ("pools", ctypes.c_int),
        ("pool_keeps_bytes", ctypes.c_ulonglong),
        ("dependent", ctypes.c_bool),
        ("stream", ctypes.c_void_p),
    )


def main():
    driver = ctypes.CDLL(MOCK)
    driver.mock_record.restype = ctypes.POINTER(Record)
    capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def result_of(function, *arguments):
        result = ctypes.c_void_p()
        assert function(ctypes.byref(result), *arguments) == 0
        return result

    class Array:
        def __init__(self, values, gpu=1):
            address = result_of(driver.cuMemAlloc_v2, ctypes.c_size_t(values.nbytes)).value
            self.values = np.ndarray(values.shape, values.dtype, (ctypes.c_char * values.nbytes).from_address(address))
            self.values[...] = values
            self.gpu = gpu

    def export(array, written):
        capsule = array.values.__dlpack__()
        (ctypes.c_int * 2).from_address(capsule_pointer(capsule, b"dltensor") + 8)[:] = 2, array.gpu
        return capsule, None

    made = []

    def empty(like, shape, name):
        made.append(name)
        return Array(np.full(shape, 99, name), like.gpu)

    driver.cuInit(0)
    first = result_of(driver.cuDevicePrimaryCtxRetain, 0)
    driver.cuCtxSetCurrent(first)
    stream = result_of(driver.cuStreamCreate, 1).value
    library = heddle._core.Library(Array, export, empty, lambda like: stream)

    a, b = np.ones((32, 1024), np.float16), np.ones((1024, 32), np.float16)
    modules = []
    for gpu in 1, 0:
        result = heddle._core.matmul(library, Array(a, gpu), Array(b, gpu), False, None, {"reduce": "stream"})
        record = driver.mock_record().contents
        assert (result.values == 1024).all() and record.stream == stream
        assert result_of(driver.cuCtxGetCurrent).value == first.value
        modules.append(record.modules_loaded)
    assert modules[1] == 2 * modules[0] > 0  # Each GPU has loaded the kernels for itself.
    assert made == ["float16", "uint8"] * 2 and record.pools == 0  # The workspace is the library's.
    with pytest.raises(ValueError, match="b is on GPU 0, but a is on GPU 1"):
        heddle._core.matmul(library, Array(a, 1), Array(b, 0), False, None, {})


if __name__ == "__main__":
    main()
