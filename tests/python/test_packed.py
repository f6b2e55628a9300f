"""Packed weights and `quantize` on NumPy's arrays. The formats themselves are tested with PyTorch."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import heddle

random = np.random.default_rng(7)


def test_a_packed_weight_multiplies_and_survives_a_pickle():
    values = random.integers(0, 16, (40, 200), np.uint8)
    scales = 2.0 ** random.integers(-2, 1, (40, 2)).astype(np.float16)
    plain = (values - 8.0) * scales.repeat(128, 1)[:, :200]
    weight = pickle.loads(pickle.dumps(heddle.PackedWeight.from_int4(values, scales)))
    assert repr(weight) == "PackedWeight(u4, 40x200, groups of 128)"
    np.testing.assert_array_equal(weight.dequantize(np.float32), plain)
    x = random.integers(-2, 3, (9, 200)).astype(np.float16)
    np.testing.assert_array_equal(heddle.linear(x, weight, out_dtype=np.float32), x @ plain.T)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_sparse_weight_that_was_pickled_in_version_1_opens(dtype):
    saved = np.load(Path(__file__).parents[1] / "released/added/files/sparse-v1.npz")
    weight = heddle.PackedWeight.__new__(heddle.PackedWeight)
    weight.__setstate__((1, saved[dtype], tuple(saved[f"{dtype}_form"].tolist())))
    row, col = np.indices((36, 72))
    plain = ((row * 7 + col * 3) % 11 - 5) * ((col + row * (col // 4 + 1)) % 4 < 2)
    np.testing.assert_array_equal(weight.dequantize(np.float32), plain.reshape(2, 18, 72) / 2)


def test_a_weight_that_is_not_sparse_is_refused_at_its_first_such_place():
    weight = np.zeros((20, 64), np.float16)
    weight[[3, 17], 8:11] = 1
    with pytest.raises(ValueError, match="row 3, columns 8 to 11"):
        heddle.PackedWeight.from_sparse(weight)


def test_quantize_gives_each_block_its_own_scale():
    x = random.integers(-127, 128, (3, 256)).astype(np.float32)
    x[:, ::128] = 127
    factors = 2.0 ** random.integers(-3, 4, (3, 2)).astype(np.float32)
    values, scales = heddle.quantize(x * factors.repeat(128, 1), np.int8)
    np.testing.assert_array_equal(values, x)
    np.testing.assert_array_equal(scales, factors)
