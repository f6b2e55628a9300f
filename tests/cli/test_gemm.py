"""heddle gemm, against NumPy."""

import shutil
import unittest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from program import CHECKOUT, MOCK_GPU, PROGRAM, ProgramTest, needs_mock


class Gemm(ProgramTest):
    def save(self, name: str, rows: int, cols: int, dtype: str = "<f2", fortran: bool = False) -> NDArray[Any]:
        """Small integers, so that every product is exact."""
        values = np.random.default_rng(ord(name)).integers(-2, 3, (rows, cols))
        array = values.astype(dtype, order="F" if fortran else "C")
        with (self.folder / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(1 + ord(name) % 3, 0))
        return values

    def assert_saved(self, expected: NDArray[Any], dtype: str) -> None:
        self.assertEqual((self.folder / "D.npy").read_bytes()[:8], b"\x93NUMPY\x01\x00")
        saved = np.load(self.folder / "D.npy")
        self.assertEqual(saved.dtype, np.dtype(dtype))
        self.assertTrue(saved.flags.c_contiguous)
        np.testing.assert_array_equal(saved, expected)

    def test_files_of_odd_shape_in_every_order(self) -> None:
        for a_fortran, b_fortran in [(False, False), (False, True), (True, False), (True, True)]:
            a = self.save("A", 67, 75, fortran=a_fortran)
            b = self.save("B", 75, 33, ">f2", fortran=b_fortran)
            self.assertEqual(self.run_heddle("gemm A.npy B.npy -o D.npy --device emulator").stderr, "")
            self.assert_saved(a @ b, "float16")

    def test_conversion_scales_and_c(self) -> None:
        a = self.save("A", 5, 9, "float32")
        b = self.save("B", 9, 3, "int64")
        c = self.save("C", 5, 3, "float64", fortran=True)
        self.run_heddle("gemm A.npy B.npy --type BF16 --c C.npy --alpha 0.5 --beta -2 --reduce none -o D.npy")
        self.assert_saved(0.5 * (a @ b) - 2 * c, "float32")

    def test_a_copy_of_the_program_runs_alone(self) -> None:
        if (CHECKOUT / ".deps/cuda").exists():
            self.environment["CUDA_HOME"] = str(CHECKOUT / ".deps/cuda/nvidia/cu13")
        self.program = str(shutil.copy(PROGRAM, self.folder))
        self.environment["HEDDLE_CACHE_MB"] = "0"
        self.assertTrue(self.run_json("gemm 1x1x1")["correct"])

    def test_falling_back_is_announced_and_claims_no_speed(self) -> None:
        done = self.run_heddle("gemm 64x64x64 --beta 1")
        self.assertIn("runs on the emulator", done.stderr)
        self.assertIn("correct: all 4096 elements", done.stdout)
        self.assertNotIn("FLOP/s", done.stdout)
        result = self.run_json("gemm 64x64x64 --type f16 --a-order col --b-order row")
        expected: dict[str, object] = {
            "emulated": True,
            "correct": True,
            "us": None,
            "faults": [],
            "a": "col",
            "b": "row",
        }
        self.assertEqual({key: result[key] for key in expected}, expected)

    def test_a_wrong_kernel_gives_status_1_and_no_file(self) -> None:
        shutil.copytree(CHECKOUT / "include", self.folder / "include")
        for header in (self.folder / "include/heddle/ptx").iterdir():
            header.write_text(header.read_text().replace("cp.async.bulk.commit_group;", "trap;"))
        self.environment["HEDDLE_INCLUDE_DIR"] = str(self.folder / "include")
        self.assertIn("stopped on the emulator", self.run_heddle("gemm 64x64x64 -o D.npy", status=1).stderr)
        self.assertFalse((self.folder / "D.npy").exists())

    @needs_mock
    def test_on_a_gpu(self) -> None:
        self.environment |= MOCK_GPU
        a, b = self.save("A", 20, 30), self.save("B", 30, 10)
        result = self.run_json("gemm A.npy B.npy -o D.npy")
        self.assertEqual((result["device"], result["emulated"]), ("Mock GPU 0", False))
        self.assertAlmostEqual(result["us"], 50, places=2)
        self.assert_saved(a @ b, "float16")
        self.assert_refused("gemm 8x8x8 --arch sm_80", "needs --device emulator")
        self.assert_refused("gemm 65536x65536x64", "out of GPU memory")
        self.environment["MOCK_NO_GPU"] = "1"
        self.assert_refused("gemm 8x8x8 --device gpu", "finds no GPU")

    def test_bad_input(self) -> None:
        self.save("A", 4, 8)
        self.save("B", 8, 2)
        self.save("F", 8, 8, "float32")
        self.save("I", 8, 8, "int64")
        (self.folder / "D.npy").write_text("precious")
        self.assert_refused("gemm A.npy A.npy -o D.npy", "A.npy is 4x8 and A.npy is 4x8")
        self.assert_refused("gemm A.npy F.npy -o D.npy", "float16 but F.npy is float32; pass --type")
        self.assert_refused("gemm F.npy F.npy -o D.npy", "--type")
        self.assert_refused("gemm I.npy I.npy -o D.npy", "--type")
        self.assert_refused("gemm A.npy B.npy --c A.npy -o D.npy", "the product is 4x2")
        self.assert_refused("gemm A.npy B.npy --beta 1 -o D.npy", "--beta needs --c")
        self.assert_refused("gemm A.npy D.npy", "D.npy: it is not a .npy file")
        self.assert_refused("gemm A.npy Z.npy", "cannot read Z.npy: No such file")
        self.assert_refused("gemm A.npy .", "Is a directory")
        self.assert_refused("gemm A.npy", "two files")
        self.assert_refused("gemm A.npy B.npy -o missing/D.npy", "cannot write missing/D.npy")
        self.assert_refused("gemm 8x8", "not a shape")
        self.assert_refused("gemm 2000000000x2000000000x8", "limit")
        self.assert_refused("gemm 8192x8192x8192", "pass --device emulator")
        self.assert_refused("gemm 8x8x8 --device gpu", "there is no GPU")
        self.environment["HEDDLE_NVRTC"] = "/nonexistent/libnvrtc.so"
        self.assert_refused("gemm 8x8x8", "NVRTC cannot be loaded from HEDDLE_NVRTC")


if __name__ == "__main__":
    unittest.main()
