"""Arrays of a library that heddle knows only through DLPack and the array API standard."""

import numpy as np
import pytest
from capsules import Versioned, capsule_pointer

import heddle

pytestmark = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy has no DLPack 1")

A = (np.arange(64 * 64).reshape(64, 64) % 5 - 2).astype(np.float16)
SQUARE = A.astype(np.float64) @ A.astype(np.float64)


class Foreign:
    """`alter` changes the structure that it exports."""

    def __init__(self, values, alter=lambda managed: None):
        self.values, self.alter = values, alter

    def __array_namespace__(self):
        raise AssertionError("every call here brings its output")

    def __dlpack__(self, **keywords):
        capsule = self.values.__dlpack__(**keywords)
        self.alter(Versioned.from_address(capsule_pointer(capsule, b"dltensor_versioned")))
        return capsule


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def by_offset(managed):
    managed.tensor.data -= 48
    managed.tensor.byte_offset = 48


def without_strides(managed):
    managed.tensor.strides = None


@pytest.mark.parametrize("alter", [by_offset, without_strides])
def test_every_way_to_describe_an_array(alter):
    out = np.full_like(A, np.nan)
    heddle.matmul(Foreign(read_only(A), alter), Foreign(A, alter), out=Foreign(out, alter))
    np.testing.assert_array_equal(out, SQUARE)


def test_a_library_from_before_versions():
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.values.__dlpack__()

    out = np.full_like(A, np.nan)
    heddle.matmul(Old(A), Old(A), out=Old(out))
    np.testing.assert_array_equal(out, SQUARE)


@pytest.mark.parametrize(
    ("alter", "error", "words"),
    [
        (lambda managed: setattr(managed, "flags", 1), ValueError, "out is read-only"),
        (lambda managed: setattr(managed, "flags", 2), ValueError, "only a copy"),
        (lambda managed: setattr(managed, "major", 2), TypeError, "out comes by DLPack 2"),
        (lambda managed: setattr(managed.tensor, "lanes", 2), TypeError, "out has the dtype"),
        (lambda managed: setattr(managed.tensor, "device_type", 10), ValueError, "neither on the CPU nor on a CUDA"),
    ],
)
def test_an_output_that_cannot_be_written_is_left_alone(alter, error, words):
    out = np.zeros_like(A)
    with pytest.raises(error, match=words):
        heddle.matmul(Foreign(A), Foreign(A), out=Foreign(out, alter))
    assert not out.any()
