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
        self.assertEqual([round(row[key]) for key in ("timed", "untuned_us", "us")], [2, 150, 100])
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

    @needs_mock
    def test_every_operation_is_tuned_and_found(self) -> None:
        self.environment |= MOCK_GPU
        calls = [
            "gemm 16x16x64",
            "gemm 16x16x64 --bias",
            "gemm 16x16x64 --gather --scatter",
            "gemm 16x16x64 --epilogue relu(acc)+r --input r=MxN",
            "chain 16x16x16x16 --b0 1xN --activation relu",
            "conv 1x4x4x16 16x3x3x16 --padding 1",
        ]
        for call in (f"{each} --kernel ampere" for each in calls):
            with self.subTest(call):
                self.assertFalse(self.run_json(f"{call} --explain")["tuned"])
                (row,) = self.run_json(f"tune {call} --candidates 1 --spacing back-to-back")["rows"]
                explained = self.run_json(f"{call} --explain")
                self.assertEqual((explained["tuned"], explained["plan"], row["errors"]), (True, row["plan"], []))
                self.assertIn(f"chosen by {self.file}", self.run_heddle(f"{call} --explain").stdout)
                if call.startswith("gemm"):
                    self.assertEqual(self.run_json(call.replace("gemm", "tune"))["already_tuned"], 1)

    def test_a_suite_may_be_named_like_an_operation(self) -> None:
        (self.folder / "chain").write_text("type m n k a b\nbf16 8 8 8 row col\n")
        self.assert_refused("tune chain --group none", "no chosen row of chain")
        self.assert_refused("tune chain 8x8x8", "MxKxHxN")

    def test_whatever_keeps_a_plan_from_being_used_is_said_once(self) -> None:
        entry = "sm_90 132 SMs H100\t64x64x64 A=bf16,row B=bf16,col D=bf16,row\t64x64\tnote\n"
        good = "heddle-tuning 1\n" + entry
        for text, words in [
            (None, "does not exist"),
            (entry, "is not a tuning file"),
            ("heddle-tuning 2\n" + entry, "version '2'"),
            (good.replace("\t", " "), "1 damaged line"),
            (good.replace("H100", "H200"), "no entry for the GPU"),
            (good.replace("\t64x64\t", "\t63x64\t"), "that calls ignore"),
        ]:
            with self.subTest(words):
                if text is not None:
                    self.file.write_text(text)
                done = self.run_heddle("gemm 64x64x64 --explain")
                self.assertRegex(done.stderr, f"^heddle: .*tuning.tsv.*{words}.*\n$")
                self.assertNotIn("chosen by", done.stdout)
        self.file.write_text(good)
        done = self.run_heddle("gemm 64x64x64 --explain")
        self.assertEqual((done.stderr, "chosen by" in done.stdout), ("", True))

    def test_precompile_takes_a_range_in_a_shape_a_suite_or_an_operation(self) -> None:
        options = "--kernel ampere --reduce none --bias"
        whole = self.run_json(f"precompile 1-8x16x64 {options}")
        self.assertEqual(whole["problems"], 8)
        (self.folder / "suite.txt").write_text("type m n k a b\nbf16 1-7 16 64 row col\nbf16 8 16 64 row col\n")
        for form in "suite.txt", "gemm 1-8x16x64":
            again = self.run_json(f"precompile {form} {options}")
            self.assertEqual([again[key] for key in ("problems", "kernels", "compiled")], [8, whole["kernels"], 0])
        self.assertEqual(self.run_json(f"precompile 5x16x64 {options}")["compiled"], 0)
        self.assert_refused("tune suite.txt", "only `heddle precompile` takes")
        self.assert_refused("bench 1-8x16x64 --list", "only `heddle precompile` takes")
        self.assert_refused("precompile 8-1x16x64", "must rise")
        self.assert_refused("precompile conv 0-2x4x4x16 16x1x1x16", "must rise")
        self.assert_refused("precompile chain 1-9999999x16x16x16", "more than 262144 sizes")

    def test_precompile_compiles_what_a_call_would_with_no_gpu(self) -> None:
        self.environment["HEDDLE_CACHE_DIR"] = str(self.folder / "cache")
        first = self.run_json("precompile 16x16x64 --reduce none --arch sm_120")
        self.assertEqual(first["kernels"], first["compiled"])
        self.assertEqual(self.run_json("precompile 16x16x64 --reduce none --arch sm_120")["compiled"], 0)
        entries = list((self.folder / "cache").glob("*/*.kernel"))
        self.assertEqual([b"-arch=sm_120a\0" in entry.read_bytes() for entry in entries], [True] * first["kernels"])

    @needs_mock
    def test_a_gpu_finds_the_precompiled_kernels(self) -> None:
        self.environment |= {"HEDDLE_CACHE_DIR": str(self.folder / "cache"), "HEDDLE_NVRTC_OPTIONS": "-lineinfo"}
        self.run_heddle("precompile 16x16x64 --reduce none --sms 4 --bandwidth 3200")
        self.environment |= MOCK_GPU
        result = self.run_json("precompile 16x16x64 --reduce none")
        self.assertEqual((result["device"], result["compiled"]), ("Mock GPU 0", 0))

    def test_bad_input(self) -> None:
        self.assert_refused("tune 8x8x8", "needs a GPU")
        self.assert_refused("tune 8x8", "not a shape")
        self.assert_refused("tune 8x8x8 --sum-order batch-invariant", "never tuned")
        self.assert_refused("tune suite.tsv --type f16", "a suite has its own")
        self.assert_refused("precompile 8x8x8 --type f64 --kernel hopper", "8x8x8 f64")
        self.assert_refused("precompile 8x8x8 --bias --beta 1", "--bias takes the place of --beta")
        self.assert_refused("precompile 8x8x8 --sms 0", "--sms")
        self.environment["HEDDLE_CACHE_MB"] = "0"
        self.assert_refused("precompile 8x8x8", "HEDDLE_CACHE_MB")


if __name__ == "__main__":
    unittest.main()
