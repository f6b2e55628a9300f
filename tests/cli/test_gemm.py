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

    def test_each_dtype_gives_its_own_result(self) -> None:
        random = np.random.default_rng(1)
        # The floats have more bits than the next narrower type, and still every sum is exact.
        for a_dtype, b_dtype, most, result in [
            ("int8", "int8", 127, "int32"),
            ("uint8", "int8", 255, "int32"),
            ("float32", "float32", 2**15, "float32"),
            ("float64", "float64", 2**40, "float64"),
        ]:
            a, b = random.integers(0, most, (19, 45)), random.integers(-5, 6, (45, 23))
            np.save(self.folder / "A.npy", a.astype(a_dtype))
            np.save(self.folder / "B.npy", b.astype(b_dtype))
            self.run_heddle("gemm A.npy B.npy -o D.npy")
            self.assert_saved(a @ b, result)

    def test_each_way_to_share_k_on_an_older_gpu(self) -> None:
        a, b = self.save("A", 40, 1024), self.save("B", 1024, 24, fortran=True)
        for way, arch in [("sliced", "sm_80"), ("split", "sm_86"), ("stream", "sm_89")]:
            result = self.run_json(f"gemm A.npy B.npy -o D.npy --reduce {way} --device emulator --arch {arch}")
            self.assertEqual([result[key] for key in ("reduce", "arch", "kernel")], [way, arch, "ampere"])
            self.assert_saved(a @ b, "float16")

    def test_a_scaled_batch_that_saturates(self) -> None:
        a = np.random.default_rng(2).integers(-9, 10, (3, 5, 32))
        np.save(self.folder / "A.npy", np.asfortranarray(a.astype("int8")))
        b = self.save("B", 32, 7, "int8")
        np.save(self.folder / "S.npy", np.arange(1.0, 6.0))
        self.run_heddle("gemm A.npy B.npy --batch 3 --a-scale S.npy --b-scale -0.5 --out-type s8 -o D.npy")
        self.assert_saved(np.clip(np.rint((a @ b) * np.arange(1, 6)[:, None] * -0.5), -128, 127), "int8")
        self.assert_refused("gemm A.npy B.npy", "A.npy: its array is 3-dimensional")
        self.assert_refused("gemm A.npy B.npy --batch 2", "holds 3 matrices")
        self.assert_refused("gemm A.npy B.npy --batch 3 --b-scale S.npy", "one for each of the 7 columns")

    def test_random_fp8_with_every_option(self) -> None:
        options = "--b-type e5m2 --fast-fp8 --a-scale rows --b-scale columns --batch 2 --sum-order batch-invariant"
        result = self.run_json(f"gemm 33x40x256 --type e4m3 --out-type e4m3 --beta 1 {options}")
        self.assertEqual((result["correct"], result["checked"]), (True, 2 * 33 * 40))

    def test_explain_runs_nothing_and_needs_nothing(self) -> None:
        self.environment["HEDDLE_NVRTC"] = "/nonexistent/libnvrtc.so"
        done = self.run_heddle("gemm 8192x8192x8192 --explain")
        self.assertEqual(done.stderr, "")
        self.assertRegex(done.stdout, r"(?s)H100.*predicted µs.*\nchoice .*\nrunner-up ")
        result = self.run_json("gemm 128x128x65536 --explain --arch sm_86 --reduce split")
        plans = [result, *result["runners_up"]]
        self.assertEqual({(plan["kernel"], plan["reduce"]) for plan in plans}, {("ampere", "split")})
        self.assertEqual(sorted(plans, key=lambda plan: plan["predicted_us"]), plans)
        self.assertGreater(result["workspace_bytes"], 0)
        again = self.run_json(f"gemm 128x128x65536 --explain --arch sm_86 --plan {plans[1]['plan']}")
        self.assertEqual(again["plan"], plans[1]["plan"])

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
            header.write_text(header.read_text().replace("wgmma.fence.sync.aligned;", "trap;"))
        self.environment["HEDDLE_INCLUDE_DIR"] = str(self.folder / "include")
        self.assertIn("stopped on the emulator", self.run_heddle("gemm 64x64x64 -o D.npy", status=1).stderr)
        self.assertFalse((self.folder / "D.npy").exists())

    @needs_mock
    def test_on_a_gpu(self) -> None:
        self.environment |= MOCK_GPU
        a, b = self.save("A", 20, 32), self.save("B", 32, 16)
        result = self.run_json("gemm A.npy B.npy -o D.npy")
        self.assertEqual((result["device"], result["emulated"]), ("Mock GPU 0", False))
        self.assertAlmostEqual(result["us"], 50, places=2)
        self.assert_saved(a @ b, "float16")
        self.assert_refused("gemm 8x8x8 --arch sm_80", "needs --device emulator")
        self.assert_refused("gemm 65536x65536x64", "out of GPU memory")

    def test_bad_input(self) -> None:
        self.save("A", 4, 8)
        self.save("B", 8, 2)
        self.save("F", 8, 8, "float32")
        self.save("I", 8, 8, "int64")
        (self.folder / "D.npy").write_text("precious")
        self.assert_refused("gemm A.npy A.npy -o D.npy", "A.npy is 4x8 and A.npy is 4x8")
        self.assert_refused("gemm A.npy F.npy -o D.npy", "float16 but F.npy is float32; pass --type")
        self.assert_refused("gemm A.npy B.npy --explain -o D.npy", "runs nothing")
        self.assert_refused("gemm 8x8x8 --b-type u8", "B is u8")
        self.assert_refused("gemm 8x8x512 --reduce none --plan 64x64,splits=2", "means --reduce split, not none")
        self.assert_refused("gemm 8x8x8 --batch 0", "--batch")
        self.assert_refused("gemm 8x8x8 --a-scale much", "--a-scale takes")
        self.assert_refused("gemm 8x8x8 --reduce stream --sum-order batch-invariant", "stream")
        self.assert_refused("gemm 8x8x8 --kernel hopper --device emulator --arch sm_80", "sm_80")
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
