"""Tests `heddle check` as a user runs it. Usage: test_command.py HEDDLE NVCC."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).parent / "programs" / "ordinary.cu"


def marks(program: Path) -> dict[str, int]:
    lines = enumerate(program.read_text().splitlines(), 1)
    return {line.split("// mark: ")[1]: number for number, line in lines if "mark:" in line}


LINES = marks(PROGRAM)


def greetings(arch: int) -> str:
    return "".join(f"thread {thread} of sm_{arch}0: hello  2.50 1099511627776%\n" for thread in range(2))


def costs(lines: list[dict[str, Any]], cost: str) -> dict[int, tuple[int, int]]:
    return {line["line"]: (line[cost], line["ideal"]) for line in lines}


class Command(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="a folder ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.temporary = Path(tempfile.mkdtemp())
        self.addCleanup(self.temporary.rmdir)  # fails if the command leaves anything behind
        self.heddle = sys.argv[1]
        shutil.copy(PROGRAM, self.folder)

    def check(self, status: int, *arguments: str, nvcc: str = sys.argv[2]) -> subprocess.CompletedProcess[str]:
        process = subprocess.run(
            [self.heddle, "check", "--report", "report.json", *arguments],
            cwd=self.folder,
            env=os.environ | {"HEDDLE_NVCC": nvcc, "TMPDIR": str(self.temporary)},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(process.returncode, status, process.stderr)
        self.assertEqual((self.folder / "report.json").exists(), status != 2)
        return process

    def check_source(self, status: int, source: str) -> subprocess.CompletedProcess[str]:
        (self.folder / "small.cu").write_text(source)
        return self.check(status, "small.cu")

    def report(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "report.json").read_text()))

    def test_a_copied_binary_runs_and_profiles_a_program(self) -> None:
        self.heddle = shutil.copy(self.heddle, str(self.folder))
        process = self.check(0, "ordinary.cu", "--arg", "run", "--arg", "two words", "--arg=--flag")
        self.assertEqual(process.stdout, "[two words]\n[--flag]\n" + greetings(90))
        report = self.report()
        self.assertEqual((report["version"], report["faults"], report["launches"]), (1, [], 2))
        self.assertEqual(costs(report["shared"], "wavefronts"), {LINES["row"]: (32, 32), LINES["column"]: (1024, 32)})
        self.assertEqual(
            costs(report["global"], "sectors"), {LINES["coalesced"]: (128, 128), LINES["strided"]: (1024, 128)}
        )
        self.assertIn(f"ordinary.cu:{LINES['column']}: 1024 wavefronts, where 32 would do", process.stderr)
        self.assertIn("tile[threadIdx.x][threadIdx.y];", process.stderr)
        self.assertIn("no faults in 2 kernel launches on an emulated sm_90", process.stderr)

    def test_the_usual_flags_of_a_build_work(self) -> None:
        flags = "-O2 -std=c++17 -G -gencode arch=compute_80,code=sm_80 -gencode=arch=compute_100a,code=sm_100a"
        flags += " -DPADDING=1 -lcuda -lcudart -cudart static -rdc=true -Xcompiler -Wall -o elsewhere"
        process = self.check(1, "ordinary.cu", "--json", "--arg", "fail", "--", *flags.split())
        report = json.loads(process.stdout)
        self.assertEqual(report, self.report())
        self.assertIn(greetings(80), process.stderr)
        self.assertEqual((report["arch"], report["faults"], report["exit_status"]), ("sm_80", [], 3))
        self.assertEqual(costs(report["shared"], "wavefronts")[LINES["column"]], (32, 32))
        self.assertFalse((self.folder / "elsewhere").exists())

    def test_a_blackwell_target_gets_its_checks(self) -> None:
        (self.folder / "leak.cu").write_text(
            '__global__ void k() { __shared__ int at; asm("tcgen05.alloc.cta_group::1.sync.aligned.b32 [%0], 32;" '
            ':: "l"(&at)); }\nint main() { k<<<1, 32>>>(); }\n'
        )
        self.assertIn("leaked", self.check(1, "leak.cu", "--arch", "sm_100a").stderr)
        self.assertEqual(self.report()["arch"], "sm_100")

    def test_faults_survive_a_crash(self) -> None:
        process = self.check(1, "ordinary.cu", "--arg", "crash")
        report = self.report()
        self.assertEqual(report["signal"], 9)
        race = next(fault for fault in report["faults"] if fault["kind"] == "race")
        self.assertEqual({race["line"], race["other"]["line"]}, {LINES["row"], LINES["column"]})
        self.assertEqual((Path(race["file"]).name, race["kernel"]), ("ordinary.cu", "transpose"))
        self.assertIn("ended by a signal", process.stderr)

    def test_misused_runtime_calls_are_faults_at_their_lines(self) -> None:
        process = self.check(1, "ordinary.cu", "--arg", "misuse")
        self.assertEqual(
            [(fault["kind"], fault["line"]) for fault in self.report()["faults"]],
            [("illegal", LINES["launch"]), ("out-of-bounds", LINES["copy"]), ("illegal", LINES["free"])],
        )
        self.assertTrue(process.stdout.endswith("0 1\n"))
        self.assertRegex(self.report()["warnings"][0]["message"], "cuTensorMapEncodeTiled refused: .*257")

    def test_races_with_copies_and_the_host_name_the_hosts_lines(self) -> None:
        program = PROGRAM.with_name("streams.cu")
        line = marks(program)
        races = [(line["fill"], line["kernel"]), (line["use"], line["download"]), (line["upload"], None)]
        per_thread = [*races, (line["default"], line["kernel"])]
        for flags, expected in [([], races), (["--default-stream", "per-thread"], per_thread)]:
            process = self.check(1, str(program), "--", *flags)
            report = self.report()
            faults = report["faults"]
            self.assertEqual([(fault["line"], fault.get("other", {}).get("line")) for fault in faults], expected)
            self.assertEqual({(fault["kind"], fault["file"]) for fault in faults}, {("race", str(program))})
            self.assertEqual(faults[0]["other"]["kernel"], "set")
            self.assertIn(f"the write by a copy at {program}:{line['download']} in stream 1", faults[1]["message"])
            self.assertEqual((report["version"], report["exit_status"]), (1, 0))
            self.assertNotIn("<call", json.dumps(report) + process.stderr)
        self.check(0, str(program), "--no-races")

    def test_a_crash_is_still_a_crash_while_a_download_is_watched(self) -> None:
        self.check_source(
            1,
            "int main() { int *a, *b; cudaMalloc(&a, 4); cudaMallocHost(&b, 4);"
            "cudaMemcpyAsync(b, a, 4, cudaMemcpyDefault); a = nullptr; return *(volatile int*)a; }",
        )
        self.assertEqual((self.report()["signal"], self.report()["faults"]), (11, []))

    def test_an_unsupported_instruction_is_named_with_its_line(self) -> None:
        message = self.check(2, "ordinary.cu", "--arg", "unknown").stderr
        self.assertIn("vmad", message)
        self.assertIn(f"ordinary.cu:{LINES['unknown']}", message)

    def test_an_unsupported_runtime_call_is_named(self) -> None:
        process = self.check_source(2, "int main() { return cudaIpcCloseMemHandle(nullptr); }")
        self.assertRegex(process.stderr, r"\Aheddle: error: the program calls cudaIpcCloseMemHandle, which .*\n\Z")

    def test_a_compile_error_is_shown(self) -> None:
        self.assertIn("undeclared_name", self.check_source(2, "int main() { return undeclared_name; }").stderr)

    def test_an_undefined_function_is_shown_though_a_missing_call_is_not(self) -> None:
        source = "void absent(); int main(int n, char**) { if (n > 1) cudaIpcCloseMemHandle(nullptr), absent(); }"
        message = self.check_source(2, source).stderr
        self.assertIn("undefined reference to `absent()'", message)
        self.assertNotIn("cudaIpcCloseMemHandle", message)

    def test_heddles_headers_and_cpp20_are_at_hand(self) -> None:
        self.check_source(
            0, "#include <heddle/layout/layout.hpp>\nconstinit int zero = 0;\nint main() { return zero; }"
        )
        self.assertEqual(self.report()["launches"], 0)

    def test_bad_input_gets_one_message(self) -> None:
        shutil.copy(PROGRAM, self.folder / "$(name).cu")
        for arguments, cause in [
            (["absent.cu"], "absent.cu: No such file"),
            (["."], "not a file"),
            (["$(name).cu"], "holds '$'"),
            (["ordinary.cu", "--", "-arch=sm_110a"], "not sm_110a"),
            (["ordinary.cu", "--", "-arch"], "needs a value"),
            (["ordinary.cu", "--", "-ptx"], "no program"),
            (["ordinary.cu", "--sm-count", "0"], "--sm-count"),
        ]:
            with self.subTest(cause):
                message = self.check(2, *arguments).stderr
                self.assertIn(cause, message)
                self.assertEqual(message.count("\n"), 1)
        self.assertIn("HEDDLE_NVCC", self.check(2, "ordinary.cu", nvcc="absent").stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
