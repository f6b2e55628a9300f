"""heddle conv, against NumPy."""

import unittest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from program import ProgramTest


def convolved(x: NDArray[Any], w: NDArray[Any], stride: list[int], padding: int, dilation: int) -> NDArray[Any]:
    axes = tuple(range(1, x.ndim - 1))
    padded = np.pad(x.astype(float), [(0, 0), *[(padding, padding)] * len(axes), (0, 0)])
    reach = tuple((w.shape[axis] - 1) * dilation + 1 for axis in axes)
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axes)
    every = slice(None)
    windows = windows[
        (every, *(slice(None, None, s) for s in stride), every, *[slice(None, None, dilation)] * len(axes))
    ]
    return np.tensordot(windows, np.moveaxis(w.astype(float), -1, 1), (range(-len(axes) - 1, 0), range(1, w.ndim)))


class Conv(ProgramTest):
    def save(self, name: str, shape: tuple[int, ...], dtype: str = "f2", fortran: bool = False) -> NDArray[Any]:
        array = np.random.default_rng(ord(name)).integers(-2, 3, shape).astype(dtype)
        np.save(self.folder / f"{name}.npy", np.asfortranarray(array) if fortran else array)
        return array

    def assert_saved(self, expected: NDArray[Any], dtype: str, name: str = "Y") -> None:
        np.testing.assert_array_equal(np.load(self.folder / f"{name}.npy"), expected.astype(dtype), strict=True)

    def test_three_channels_in_fortran_order(self) -> None:
        x, w = self.save("X", (2, 9, 8, 3), ">f2", fortran=True), self.save("W", (5, 3, 2, 3))
        result = self.run_json("conv X.npy W.npy --stride 2,1 --padding 1 -o Y.npy")
        self.assertEqual((result["y"], result["checked"]), ([2, 5, 9, 5], 450))
        self.assert_saved(convolved(x, w, [2, 1], 1, 1), "f2")

    def test_sparse_voxels_with_a_gated_epilogue(self) -> None:
        table, w = self.save("X", (30, 16), "i1"), self.save("W", (8, 3, 3, 3, 16), "i1")
        residual = self.save("R", (1, 3, 4, 5, 4), "i4")
        grid = np.random.default_rng(1).permutation(60).reshape(1, 3, 4, 5) - 20  # Some are out of range on each side.
        np.save(self.folder / "I.npy", grid)
        self.run_heddle(
            "conv X.npy W.npy --padding 2 --dilation 2 --gather I.npy --scatter I.npy --output-rows 42 -o Y.npy"
            " --epilogue p=acc;reglu(p)+r --input r=R.npy --also p=P.npy --device emulator --arch sm_80"
        )
        sums = convolved(np.where(((grid >= 0) & (grid < 30))[..., None], table[grid % 30], 0), w, [1] * 3, 2, 2)
        self.assert_saved(sums, "i4", "P")
        expected = np.zeros((42, 4))
        expected[grid[grid >= 0]] = (np.maximum(sums[..., :4], 0) * sums[..., 4:] + residual)[grid >= 0]
        self.assert_saved(expected, "i4")

    def test_gradients_with_groups(self) -> None:
        x, w, dy = self.save("X", (2, 9, 6)), self.save("W", (4, 2, 3)), self.save("D", (2, 5, 4))

        def weighted(x: NDArray[Any], w: NDArray[Any]) -> Any:
            groups = [convolved(x[..., 3 * i : 3 * i + 3], w[2 * i : 2 * i + 2], [2], 1, 1) for i in range(2)]
            return (np.concatenate(groups, -1) * dy).sum()

        # That sum is linear in each array, so its values at the unit arrays are its gradient.
        of_x = [weighted(unit.reshape(x.shape), w) for unit in np.eye(x.size)]
        of_w = [weighted(x, unit.reshape(w.shape)) for unit in np.eye(w.size)]
        for name, like, expected in ("input", x, of_x), ("weight", w, of_w):
            options = f"--stride 2 --padding 1 --groups 2 --gradient {name} --dy D.npy --kernel ampere"
            self.assertEqual(self.run_json(f"conv X.npy W.npy {options} -o Y.npy")["pass"], f"{name}_gradient")
            self.assert_saved(np.reshape(expected, like.shape), "f2")

    def test_explain_takes_shapes(self) -> None:
        result = self.run_json("conv 4x100x64 32x5x64 --stride 2 --explain")
        self.assertEqual([result[key] for key in ("y", "m", "n", "k")], [[4, 48, 32], 192, 32, 320])

    def test_mistakes(self) -> None:
        self.save("X", (1, 4, 4, 3))
        self.save("W", (2, 3, 3, 3))
        self.save("F", (2, 3, 3, 3), "f4")
        np.save(self.folder / "J.npy", np.zeros((1, 2, 2), int))
        for arguments, words in [
            ("X.npy", "two files or shapes"),
            ("X.npy F.npy", "pass --type"),
            ("X.npy 2x3x3x4 --type f16", "X has 3 channels, but W has 4"),
            ("4x4 2x3x3x4", "X has 2 dimensions"),
            ("X.npy W.npy --stride 1.5", "--stride takes a whole number"),
            ("X.npy W.npy --stride 0", "stride is 0"),
            ("X.npy W.npy --padding 1,1,1", "padding has 3 numbers"),
            ("X.npy W.npy --groups 2", "W has 3 for each of 2 groups"),
            ("X.npy W.npy --dy X.npy", "--dy goes with --gradient"),
            ("X.npy W.npy --gradient input --dy X.npy", "X.npy is 1x4x4x3, but Y is 1x2x2x2"),
            ("X.npy W.npy --gradient weight --epilogue acc", "takes no epilogue"),
            ("X.npy W.npy --gather J.npy", "must be a table"),
            ("X.npy W.npy --scatter F.npy", "indices are integers"),
            ("X.npy W.npy --scatter J.npy", "names row 0 twice"),
            ("X.npy W.npy --scatter J.npy --padding 1", "the output's grid is 1x4x4"),
        ]:
            self.assert_refused(f"conv {arguments} -o Y.npy", words)


if __name__ == "__main__":
    unittest.main()
