"""Blackwell's kernels through the command line, on the emulator: groups, epilogues, and microscales from files."""

import os
import unittest

import numpy as np
from program import ProgramTest

SM120 = "--kernel blackwell --device emulator --arch sm_120"
NVFP4 = "--type e2m1 --a-scale e4m3 --b-scale e4m3"
MXFP8 = "--type e4m3 --a-scale e8m0 --b-scale e8m0"
long = unittest.skipUnless(os.environ.get("HEDDLE_LONG_TESTS"), "HEDDLE_LONG_TESTS asks for none")


class Sm120(ProgramTest):
    def assert_correct(self, *lines):
        for line in lines:
            with self.subTest(line):
                report = self.run_json(f"{line} {SM120}")
                self.assertEqual((report["correct"], report["faults"]), (True, []))

    def test_microscaled_groups_with_a_gated_epilogue(self):
        self.assert_correct(f"grouped 100x48x288 --sizes 70,0,19 {NVFP4} --epilogue swiglu(acc)")

    @long
    def test_groups(self):
        self.assert_correct(
            *(f"grouped 150x136x200 --sizes 70,0,49 --along {axis} --bias" for axis in ("m", "n", "k", "masked")),
            "grouped 300x64x128 --sizes 100,0,7,193 --gather --scatter --type s8",
            f"grouped 150x136x200 --sizes 70,0,49 --along masked {MXFP8}",
        )

    @long
    def test_epilogues(self):
        self.assert_correct(
            "gemm 200x272x136 --epilogue p=acc+b;swiglu(p) --input b=1xN --also p=P.npy --b-order row",
            "gemm 200x136x136 --epilogue s=sum(acc);m=max(acc);acc*x --input x=MxN "
            "--also s=S.npy:row --also m=M.npy:column",
            f"gemm 8x200x512 --epilogue gelu(acc+b) --input b=1xN {MXFP8} --reduce split",
        )

    @long
    def test_other_operations(self):
        self.assert_correct("chain 100x64x96x40", "moe 40x64x96 --experts 4 --top 2")

    @long
    def test_microscales_from_files(self):
        random = np.random.default_rng(0)
        a, weight = (random.choice([-6, -1.5, 0, 0.5, 1, 3], (rows, 80)) for rows in (20, 24))
        for block, values in (16, [0.75, 1, 2.5]), (32, [0.5, 1, 4]):
            a_scales, w_scales = (random.choice(values, (rows, -(-80 // block))) for rows in (20, 24))
            for name, array in ("A", a), ("B", weight.T), ("SA", a_scales), ("SB", w_scales.T):
                np.save(self.folder / f"{name}.npy", array)
            self.assert_correct(
                "gemm A.npy B.npy --type e2m1 --a-scale SA.npy --b-scale SB.npy --out-type f32 -o D.npy"
            )
            left, right = (x * scales.repeat(block, 1)[:, :80] for x, scales in ((a, a_scales), (weight, w_scales)))
            np.testing.assert_array_equal(np.load(self.folder / "D.npy"), left @ right.T)

    def test_a_file_that_its_format_cannot_hold_is_refused(self):
        line = f"gemm A.npy B.npy --type e2m1 --a-scale S.npy --b-scale e8m0 {SM120}"
        np.save(self.folder / "B.npy", np.ones((8, 64)).T)
        for value, scale, words in (7, 1, "7, does not fit e2m1"), (6, 3, "3, does not fit e8m0"):
            np.save(self.folder / "A.npy", np.full((8, 64), value))
            np.save(self.folder / "S.npy", np.full((8, 2), scale))
            self.assert_refused(line, words)

    def test_explain_names_the_kernel(self):
        for arch in "sm_90", "sm_120", "sm_121":
            said = self.run_heddle(f"gemm 4096x4096x4096 --kernel blackwell --arch {arch} --explain").stdout
            self.assertIn("Blackwell kernel for sm_120", said)
        self.assertIn("Ampere kernel", self.run_heddle("gemm 4096x4096x4096 --arch sm_120 --explain").stdout)

    def test_precompiling_leaves_a_microscaled_call_nothing_to_compile(self):
        line = f"precompile 16-17x64x256 {NVFP4} --kernel blackwell --arch sm_100 --reduce none"
        self.assertGreater(self.run_json(line)["kernels"], 0)
        self.assertEqual(self.run_json(line)["compiled"], 0)
        self.assert_refused("precompile 16x64x256 --type e2m1 --arch sm_100", "need both a_scale and b_scale")

    def test_what_the_family_lacks_is_refused(self):
        for line, words in [
            (f"gemm 64x64x64 {MXFP8} --gather", "not gathered"),
            (f"gemm 64x64x64 {NVFP4} --gather", "not gathered"),
            (f"grouped 64x64x64 --groups 2 --along k {MXFP8}", "must divide M"),
            ("quantized 64x64x128", "neither packed weights"),
            ("chain 64x64x64x64 --route registers", "only as two GEMMs"),
        ]:
            with self.subTest(line):
                self.assert_refused(f"{line} {SM120}", words)


if __name__ == "__main__":
    unittest.main()
