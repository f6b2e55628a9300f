"""heddle tune and precompile. On the mock GPU a launch takes 50 µs, so a plan of one kernel beats one of two."""

import subprocess
import unittest

from program import MOCK_GPU, ProgramTest, needs_mock

DEEP = "16x16x4096 --kernel ampere"
RIVAL = "--candidates 1 --plan 16x16,ampere"


class Tune(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        self.file = self.folder / "tuning.tsv"
        self.environment["HEDDLE_TUNING"] = str(self.file)

    @needs_mock
    def test_later_calls_take_the_winner(self) -> None:
        self.environment |= MOCK_GPU
        (row,) = self.run_json(f"tune {DEEP} {RIVAL}")["rows"]
        self.assertEqual([round(row[key]) for key in ("timed", "untuned_us", "us")], [2, 100, 50])
        self.assertTrue(self.file.read_text().startswith("heddle-tuning 1\nsm_90 4 SMs Mock GPU 0\t16x16x4096 "))

        for call in (
            self.run_json(f"gemm {DEEP} --explain"),
            self.run_json(f"bench {DEEP} --no-peer --quick")["rows"][0],
        ):
            self.assertEqual((call["plan"], call["tuned"]), (row["plan"], True))
        untuned = self.run_json(f"bench {DEEP} --no-peer --quick --untuned")["rows"][0]
        self.assertEqual((untuned["plan"], untuned["tuned"]), (row["untuned_plan"], False))
        self.assertFalse(self.run_json(f"gemm {DEEP} --explain --sum-order batch-invariant")["tuned"])

        self.file.write_bytes(b"\xff" * 100)
        self.assertEqual(self.run_json(f"gemm {DEEP} --explain")["plan"], row["untuned_plan"])
        self.assert_refused(f"tune {DEEP}", "is not a tuning file")

    @needs_mock
    def test_a_killed_run_keeps_its_rows_and_carries_on(self) -> None:
        self.environment |= MOCK_GPU
        rows = "".join(f"bf16 16 16 {4096 + 64 * i} row col\n" for i in range(3))
        (self.folder / "suite.txt").write_text("type m n k a b\n" + rows)
        line = "tune suite.txt --kernel ampere --candidates 1"
        command = [self.program, *line.split()]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=pipe, stderr=pipe) as tuning:
            assert tuning.stderr is not None
            self.assertTrue(any(news.startswith(b"[2/3]") for news in tuning.stderr))
            tuning.kill()
        result = self.run_json(line)
        self.assertGreaterEqual(result["already_tuned"], 1)
        self.assertEqual(result["already_tuned"] + result["saved"], 3)
        self.assertEqual(len(self.file.read_text().splitlines()), 4)

    @needs_mock
    def test_a_call_with_scales_and_c_is_verified_and_found(self) -> None:
        self.environment |= MOCK_GPU
        call = "16x16x128 --type s8 --out-type f16 --beta 1 --a-scale rows --batch 2"
        self.assertEqual(self.run_json(f"tune {call} --candidates 1")["saved"], 1)
        self.assertTrue(self.run_json(f"gemm {call} --explain")["tuned"])

    def test_precompile_compiles_what_a_call_would_with_no_gpu(self) -> None:
        self.environment["HEDDLE_CACHE_DIR"] = str(self.folder / "cache")
        first = self.run_json("precompile 16x16x64 --arch sm_120")
        self.assertEqual((first["kernels"], first["compiled"]), (1, 1))
        self.assertEqual(self.run_json("precompile 16x16x64 --arch sm_120")["compiled"], 0)
        (entry,) = (self.folder / "cache").glob("*/*.kernel")
        self.assertIn(b"-arch=sm_120\0", entry.read_bytes())

    @needs_mock
    def test_a_gpu_finds_the_precompiled_kernels(self) -> None:
        self.environment |= {"HEDDLE_CACHE_DIR": str(self.folder / "cache"), "HEDDLE_NVRTC_OPTIONS": "-lineinfo"}
        self.run_heddle("precompile 16x16x64 --sms 4 --bandwidth 3200")
        self.environment |= MOCK_GPU
        result = self.run_json("precompile 16x16x64")
        self.assertEqual((result["device"], result["compiled"]), ("Mock GPU 0", 0))

    def test_bad_input(self) -> None:
        self.assert_refused("tune 8x8x8", "needs a GPU")
        self.assert_refused("tune 8x8", "not a shape")
        self.assert_refused("tune 8x8x8 --sum-order batch-invariant", "never tuned")
        self.assert_refused("tune suite.tsv --type f16", "a suite has its own")
        self.assert_refused("precompile 8x8x8 --type f64 --kernel hopper", "8x8x8 f64")
        self.assert_refused("precompile 8x8x8 --sms 0", "--sms")
        self.environment["HEDDLE_CACHE_MB"] = "0"
        self.assert_refused("precompile 8x8x8", "HEDDLE_CACHE_MB")


if __name__ == "__main__":
    unittest.main()
