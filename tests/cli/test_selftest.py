"""heddle selftest, on the emulator and on a mock GPU whose kernels can be made to fail, and what its record changes."""

import json
import os
import select
import shlex
import shutil
import subprocess
import time
import unittest
from pathlib import Path
from typing import Any

from program import CHECKOUT, MOCK_GPU, ProgramTest, needs_mock

ARCHS = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121"]
CHAIN = "selftest --family chain"
TIMED = "selftest --family hopper --case time-decode --size 64"
is_long = unittest.skipUnless(os.environ.get("HEDDLE_LONG_TESTS"), "HEDDLE_LONG_TESTS asks for none")


def verdicts(report: dict[str, Any]) -> dict[str, list[str]]:
    return {family["name"]: [case["verdict"] for case in family["cases"]] for family in report["families"]}


def first_case(report: dict[str, Any]) -> Any:
    return report["families"][0]["cases"][0]


class SelftestTest(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        self.record = self.folder / "record.tsv"
        self.report = self.folder / "heddle-selftest.json"
        self.environment["HEDDLE_SELFTEST"] = str(self.record)
        self.kernels = self.run_json("selftest --list")["heddle"]

    def write_record(self, *entries: str) -> None:
        self.record.write_text("heddle-selftest 1\n" + "".join(f"{entry}\t-\n" for entry in entries))

    def recorded(self) -> list[list[str]]:
        return [line.split("\t")[:3] for line in self.record.read_text().splitlines()[1:]]


class WithoutAGpu(SelftestTest):
    def test_every_case_has_a_plan_of_its_family_on_every_gpu(self) -> None:
        for arch in ARCHS:
            cases = self.run_json(f"selftest --list --arch {arch}")["cases"]
            own = {"sm_9": {"hopper", "blackwell", "attention"}, "sm_1": {"blackwell"}}.get(arch[:4], set())
            self.assertEqual({case["family"] for case in cases}, {"ampere", "chain", "conv", "moe"} | own)
            for case in cases:
                line = " ".join(shlex.split(case["command"])[1:])
                plan = self.run_json(f"{line} --explain --arch {arch}")
                if case["family"] in ("ampere", "hopper", "blackwell"):
                    self.assertEqual(plan["kernel"], case["family"], f"{line} on {arch}")

    def test_the_emulator_gives_a_report_and_no_record(self) -> None:
        printed = self.run_heddle(f"{CHAIN} --case shared-memory --device emulator --arch sm_89").stdout
        self.assertIn("passed: 1 of 1 cases passed, and --case left out others", printed)
        report = json.loads(self.report.read_text())
        self.assertEqual([report[key] for key in ("arch", "emulated", "driver")], ["sm_89", True, None])
        self.assertEqual(verdicts(report), {"chain": ["passed"]})
        self.assertIn(first_case(report)["plan"], printed)
        self.assertLessEqual(first_case(report)["worst_error"], 1)
        self.assertIsNone(first_case(report)["us"])
        self.assertFalse(self.record.exists())

    @is_long
    def test_every_family_passes_on_the_emulator(self) -> None:
        for arch in "sm_80", "sm_90", "sm_100", "sm_120":
            self.run_heddle(f"selftest --device emulator --arch {arch}")
        self.assertFalse(self.record.exists())

    def test_bad_input_is_refused_before_any_case_runs(self) -> None:
        for options, words in (
            ("", "there is no GPU"),
            ("--family volta", "'volta' is not one of ampere"),
            ("--family hopper --device emulator --arch sm_80", "is sm_80, which cannot run the family hopper"),
            ("--family chain --case split-k --device emulator", "no chosen family has a case 'split-k'"),
            ("--size 100", "--size must be a multiple of 16"),
            ("--time-limit 0", "--time-limit must be at least 1"),
            ("--device emulator -o missing/report.json", "cannot write missing/report.json"),
        ):
            self.assert_refused(f"selftest {options}", words)


@needs_mock
class OnTheMock(SelftestTest):
    def setUp(self) -> None:
        super().setUp()
        self.environment |= MOCK_GPU
        self.chain = ["sm_90 Mock GPU 0", f"chain {self.kernels}"]

    def test_only_a_whole_family_earns_a_pass(self) -> None:
        self.run_heddle(f"{CHAIN} --case shared-memory")
        self.assertFalse(self.record.exists())
        report = self.run_json(CHAIN)
        self.assertEqual(report, json.loads(self.report.read_text()))
        self.assertEqual(verdicts(report), {"chain": ["passed", "passed"]})
        self.assertEqual([report[key] for key in ("device", "sms", "emulated")], ["Mock GPU 0", 4, False])
        self.assertEqual(round(first_case(report)["us"]), 50)
        self.assertEqual(self.recorded(), [[*self.chain, "passed"]])

    def test_a_product_is_timed_beside_cublaslt_if_that_is_there(self) -> None:
        report = self.run_json(TIMED)
        # A launch takes 50 µs, and one of a foreign kernel comes before each call. The mock's best product takes 60.
        self.assertEqual([round(first_case(report)[key]) for key in ("us", "peer_us")], [100, 110])
        self.assertEqual(report["peer"], "cuBLASLt 13.1.2")
        self.environment["HEDDLE_CUBLASLT"] = "/nonexistent/libcublasLt.so"
        report = self.run_json(TIMED)
        self.assertEqual([report["peer"], first_case(report)["peer_us"]], [None, None])
        self.assertEqual(round(first_case(report)["us"]), 100)

    def test_a_failure_is_named_and_withdraws_the_pass_and_the_rest_go_on(self) -> None:
        line = f"{CHAIN} --case shared-memory --family ampere --case split-k"
        ampere = ["sm_90 Mock GPU 0", f"ampere {self.kernels}"]
        for how, verdict, words in (
            ("skip", "wrong", "but should be"),
            ("trap", "fault", "a kernel failed on the GPU"),
            ("crash", "crashed", "signal 9"),
        ):
            self.write_record("\t".join([*self.chain, "passed"]), "\t".join([*ampere, "passed"]))
            self.environment["MOCK_SPOIL"] = f"{how}:ampere_gemm"
            report = self.run_json(line, status=1)
            self.assertEqual(verdicts(report), {"ampere": [verdict], "chain": ["passed"]})
            self.assertEqual(report["families"][0]["verdict"], verdict)
            self.assertIn(words, first_case(report)["error"])
            self.assertRegex(first_case(report)["plan"], r"^\d+x\d+,")
            self.assertIsNone(first_case(report)["us"])
            self.assertEqual(self.recorded(), [[*self.chain, "passed"], [*ampere, "failed"]])

    def test_the_ordinary_kernels_are_verified_too(self) -> None:
        self.environment |= {"MOCK_SPOIL": "skip:hopper", "MOCK_SPOIL_ORDINARY": "1"}
        for line in f"{CHAIN} --case shared-memory", TIMED:
            case = first_case(self.run_json(line, status=1))
            self.assertEqual((case["verdict"], case["us"]), ("wrong", None))
            self.assertIn("after a pass with bounded waits", case["error"])

    def test_a_child_that_hangs_is_killed_and_its_family_ends(self) -> None:
        self.environment["MOCK_SPOIL"] = "hang:"
        report = self.run_json(f"{CHAIN} --family moe --time-limit 2", status=1)
        self.assertEqual(verdicts(report), {"chain": ["hung", "skipped"], "moe": ["hung"]})

    def test_a_killed_test_leaves_no_child_and_keeps_the_old_report(self) -> None:
        self.report.write_text("an earlier one")
        self.environment["MOCK_SPOIL"] = "hang:"
        command = [self.program, *f"{CHAIN} --json".split()]
        with subprocess.Popen(command, cwd=self.folder, env=self.environment, stderr=subprocess.PIPE) as test:
            assert test.stderr is not None
            self.assertEqual(test.stderr.readline(), b"chain registers\n")
            while not (children := Path(f"/proc/{test.pid}/task/{test.pid}/children").read_text().split()):
                time.sleep(0.01)
            child = os.pidfd_open(int(children[0]))
            self.addCleanup(os.close, child)
            test.kill()
        self.assertEqual(select.select([child], [], [], 60)[0], [child])
        self.assertEqual(self.report.read_text(), "an earlier one")

    def test_a_case_that_cannot_run_has_status_2_and_its_paths_stay_out_of_the_report(self) -> None:
        self.environment["HEDDLE_NVRTC_OPTIONS"] = "--no-such-option=/home/ada/secret"
        printed = self.run_heddle(f"{CHAIN} --case registers", status=2).stdout
        self.assertIn("/home/ada/secret", printed)
        case = first_case(json.loads(self.report.read_text()))
        self.assertEqual(case["verdict"], "error")
        self.assertIn("[path]", case["error"])
        self.assertNotRegex(self.report.read_text(), "ada|secret|/")

    def test_a_record_that_it_could_not_update_is_refused_first(self) -> None:
        for contents, words in ("precious", "is not a record of the self-test"), ("heddle-selftest 2", "version '2'"):
            self.record.write_text(contents)
            self.assert_refused(CHAIN, words)
        self.environment["HEDDLE_SELFTEST"] = str(self.folder / "missing/record.tsv")
        self.assert_refused(CHAIN, "name another record in HEDDLE_SELFTEST")


@needs_mock
class TheGate(SelftestTest):
    """A call that names no family takes Blackwell's kernels only after they have passed on that model of GPU."""

    def setUp(self) -> None:
        super().setUp()
        self.environment |= MOCK_GPU | {"MOCK_ARCH": "100"}
        self.passed = f"sm_100 Mock GPU 0\tblackwell {self.kernels}\tpassed"

    def kernel(self, options: str = "") -> Any:
        return self.run_json(f"gemm 256x256x256 --explain {options}")["kernel"]

    def test_a_pass_opens_it_only_on_blackwell(self) -> None:
        for arch, before in (89, "ampere"), (90, "hopper"), *((arch, "ampere") for arch in (100, 103, 120, 121)):
            self.environment["MOCK_ARCH"] = str(arch)
            self.write_record()
            self.assertEqual(self.kernel(), before)
            self.write_record(self.passed.replace("sm_100", f"sm_{arch}"))
            self.assertEqual(self.kernel(), "blackwell" if arch >= 100 else before)
            self.assertEqual(self.kernel("--kernel ampere"), "ampere")
            self.assertEqual(self.kernel("--type f64"), "ampere")

    def test_nothing_else_opens_it(self) -> None:
        failed = self.passed.replace("passed", "failed")
        for entries in (
            [self.passed.replace("GPU 0", "GPU 1")],
            [self.passed.replace("sm_100", "sm_103")],
            [self.passed.replace("blackwell", "ampere")],
            [self.passed.replace(self.kernels, "0.2.0+0123456789abcdef")],
            [self.passed, failed],
        ):
            self.write_record(*entries)
            self.assertEqual(self.kernel(), "ampere", entries)
            self.assertEqual(self.kernel("--kernel blackwell"), "blackwell")
        self.write_record(failed, self.passed)
        self.assertEqual(self.kernel(), "blackwell")
        self.environment["HEDDLE_SELFTEST"] = "off"
        self.assertEqual(self.kernel(), "ampere")

    def test_a_pass_does_not_outlive_a_change_to_the_kernels(self) -> None:
        self.write_record(self.passed)
        self.environment["HEDDLE_INCLUDE_DIR"] = str(shutil.copytree(CHECKOUT / "include", self.folder / "include"))
        self.assertEqual(self.kernel(), "blackwell")
        with (self.folder / "include/heddle/tile/barrier.cuh").open("a") as header:
            header.write("// Changed\n")
        self.assertEqual(self.kernel(), "ampere")

    def test_a_record_that_is_damaged_is_named_once(self) -> None:
        for contents, words, kernel in (
            (f"heddle-selftest 1\n{self.passed}", "has 1 damaged line", "ampere"),
            (f"heddle-selftest 1\nrubbish\n{self.passed}\t-", "has 1 damaged line", "blackwell"),
            (f"heddle-selftest 2\n{self.passed}\t-", "of version '2'", "ampere"),
        ):
            self.record.write_text(contents)
            done = self.run_heddle("gemm 256x256x256 --explain --json")
            self.assertEqual((done.stderr.count(words), json.loads(done.stdout)["kernel"]), (1, kernel))

    def test_a_tuned_plan_needs_the_pass_unless_the_call_asks_for_its_family(self) -> None:
        key = "sm_100 4 SMs Mock GPU 0\t256x256x256 A=bf16,row B=bf16,col D=bf16,row"
        tuning = self.folder / "tuning.tsv"
        tuning.write_text(f"heddle-tuning 1\n{key}\t128x32,blackwell\t-\n{key} kernel=blackwell\t128x32,blackwell\t-\n")
        self.environment["HEDDLE_TUNING"] = str(tuning)
        self.write_record(self.passed)
        self.assertTrue(self.run_json("gemm 256x256x256 --explain")["tuned"])
        self.write_record()
        done = self.run_heddle("gemm 256x256x256 --explain --json")
        self.assertEqual(json.loads(done.stdout)["kernel"], "ampere")
        self.assertIn("`heddle selftest` has not passed them", done.stderr)
        self.assertTrue(self.run_json("gemm 256x256x256 --explain --kernel blackwell")["tuned"])

    @is_long
    def test_precompiling_for_a_flagship_serves_its_gpus_before_and_after_their_pass(self) -> None:
        line = "precompile 64x64x64 --reduce none --arch sm_100"
        self.write_record()
        apart = [self.run_json(f"{line} --kernel {family}")["kernels"] for family in ("auto", "blackwell")]
        self.write_record(self.passed)
        both = self.run_json(line)
        self.assertEqual(both["compiled"], 0)
        self.assertGreater(both["kernels"], max(apart))

    @is_long
    def test_the_self_test_opens_it_and_a_later_failure_shuts_it(self) -> None:
        for arch in "100", "120":
            self.environment["MOCK_ARCH"] = arch
            self.run_heddle("selftest --family blackwell --size 64")
            self.assertEqual(self.kernel(), "blackwell")
            self.environment["MOCK_SPOIL"] = "skip:gemm"
            self.run_heddle("selftest --family blackwell --case few-rows", status=1)
            del self.environment["MOCK_SPOIL"]
            self.assertEqual(self.kernel(), "ampere")


if __name__ == "__main__":
    unittest.main()
