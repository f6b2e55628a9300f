"""heddle gemm --epilogue, against NumPy."""

import unittest

import numpy as np
from program import ProgramTest


class Epilogue(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        random = np.random.default_rng(1)
        shapes = {"X": (20, 24), "W": (24, 20), "bias": (20,), "rows": (20,), "keep": (20, 10)}
        types = {"X": "f2", "W": "f2", "bias": "i2", "rows": ">f4", "keep": "?"}
        self.arrays = {name: random.integers(-2, 3, shape).astype(types[name]) for name, shape in shapes.items()}
        for name, array in self.arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def test_named_inputs_and_a_second_output(self) -> None:
        result = self.run_json(
            "gemm X.npy W.npy --epilogue pre=acc*rows+bias;keep?reglu(pre)*s:-1 --input bias=bias.npy --input s=+.5"
            " --input rows=rows.npy:column --input keep=keep.npy --also pre=pre.npy:s8 --out-type f32 -o Y.npy"
            " --plan 16x32,ampere"
        )
        self.assertEqual((result["correct"], result["checked"]), (True, 600))
        x, w, bias, rows, keep = (array.astype(float) for array in self.arrays.values())
        pre = x @ w * rows[:, None] + bias
        np.testing.assert_array_equal(np.load(self.folder / "pre.npy"), pre.astype("int8"), strict=True)
        expected = np.where(keep, np.maximum(pre[:, :10], 0) * pre[:, 10:] * 0.5, -1)
        np.testing.assert_array_equal(np.load(self.folder / "Y.npy"), expected.astype("float32"), strict=True)

    def test_reductions(self) -> None:
        result = self.run_json(
            "gemm X.npy W.npy --epilogue s=sum(acc);top=max(acc);acc --also s=s.npy:row --also top=top.npy:scalar:f16"
            " --plan 16x32,ampere"
        )
        self.assertEqual((result["correct"], result["checked"]), (True, 421))
        product = self.arrays["X"].astype("f4") @ self.arrays["W"]
        np.testing.assert_array_equal(np.load(self.folder / "s.npy"), product.sum(0, keepdims=True), strict=True)
        self.assertEqual(np.load(self.folder / "top.npy"), product.max())

    def test_mistakes(self) -> None:
        for options, words in [
            ("--epilogue relu(acc+b)", "column 10: there is no input 'b'"),
            ("--input b=1", "go with --epilogue"),
            ("--epilogue acc+b --input b", "--input 'b': write it as NAME=VALUE"),
            ("--epilogue acc+b --input b=1,5", "must be a number, a .npy file, or ROWSxCOLS"),
            ("--epilogue acc+b --input b=absent.npy", "absent.npy"),
            ("--epilogue acc+b --input b=1x7", "'b' is 1x7, but must be 20x20"),
            ("--epilogue acc+b --input b=keep.npy:column", "only a vector"),
            ("--epilogue y=sum(acc);acc --also y=s.npy", "by :row, :column or :scalar"),
            ("--epilogue y=acc;y --also y=./Y.npy", "another output goes to that file"),
        ]:
            self.assert_refused(f"gemm X.npy W.npy -o Y.npy {options}", words)


if __name__ == "__main__":
    unittest.main()
