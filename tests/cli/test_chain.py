"""heddle chain, against NumPy."""

import unittest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from program import ProgramTest

FILES = "chain X.npy W0.npy W1.npy -o Y.npy"


class Chain(ProgramTest):
    def save(self, dtype: str, **shapes: tuple[int, ...]) -> list[NDArray[Any]]:
        """Small integers, so that every product is exact."""
        arrays = [np.random.default_rng(i).integers(-2, 3, shape) for i, shape in enumerate(shapes.values())]
        for name, values in zip(shapes, arrays, strict=True):
            np.save(self.folder / f"{name}.npy", values.astype(dtype))
        return arrays

    def assert_saved(self, expected: NDArray[Any], dtype: str, name: str = "Y") -> None:
        np.testing.assert_array_equal(np.load(self.folder / f"{name}.npy"), expected.astype(dtype), strict=True)

    def test_an_inner_width_of_33(self) -> None:
        x, w0, w1 = self.save("float16", X=(70, 40), W0=(40, 33), W1=(33, 24))
        report = self.run_json(f"{FILES} --activation relu --route registers")
        self.assertEqual([report[key] for key in ("h", "route", "correct", "faults")], [33, "registers", True, []])
        self.assert_saved(np.maximum(x @ w0, 0) @ w1, "float16")

    def test_int8_is_requantised_and_inputs_find_their_epilogue(self) -> None:
        x, w0, w1, b = self.save("int8", X=(20, 32), W0=(32, 16), W1=(16, 16), b=(16,))
        options = "--first v=acc*s;v+b --second acc-b --input s=7.5 --input b=b.npy --also v=V.npy:f32"
        self.run_heddle(f"{FILES} {options} --route shared --device emulator --arch sm_86")
        inner = np.rint(x @ w0 * 7.5 + b)
        self.assertGreater(inner.max(), 127)
        self.assert_saved(np.clip(inner, -128, 127) @ w1 - b, "int32")
        self.assert_saved(x @ w0 * 7.5, "float32", "V")

    def test_the_plan_says_when_it_is_two_gemms(self) -> None:
        self.assertIn("one Hopper kernel", self.run_heddle("chain 262144x64x256x64 --b0 1x256 --explain").stdout)
        self.assertIn("two GEMMs", self.run_heddle("chain 4096x4096x14336x4096 --activation swiglu --explain").stdout)

    def test_refusals(self) -> None:
        self.save("float16", X=(4, 8), W0=(8, 6), W1=(6, 2), b=(5,))
        self.save("float32", F=(6, 2))
        for line, words in [
            ("chain X.npy W0.npy", "three files"),
            ("chain 4x4x4", "MxKxHxN"),
            ("chain X.npy W1.npy W0.npy -o Y.npy", "X is 4x8 and W0 is 6x2"),
            ("chain X.npy W0.npy F.npy -o Y.npy", "F.npy is f32; pass --type"),
            (f"{FILES} --b0 b.npy", "'b0'"),
            (f"{FILES} --activation swiglu", "gives 3 columns"),
            (f"{FILES} --activation relu --first acc", "--first takes the place"),
            (f"{FILES} --first acc --input c=1", "neither --first nor --second"),
            (f"{FILES} --first u=acc;u --second v=acc;v --also u=U.npy --also v=./U.npy", "two outputs"),
            (f"{FILES} --type f32 --route shared", "only 16-bit floats"),
            (f"{FILES} --plan 100x16", "not 100"),
        ]:
            with self.subTest(line):
                self.assert_refused(line, words)


if __name__ == "__main__":
    unittest.main()
