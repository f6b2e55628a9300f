"""Tests `heddle check` on one kernel of PTX, with suppressions and SARIF. Usage: test_reports.py HEDDLE."""

import json
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

# It has, in this order, a use of unwritten memory, a race, a warning and, if `offset` is large, an overrun.
PTX = """\
.version 8.0
.target sm_80
.address_size 64
.entry _Z6faultyILi2EEvPiif(.param .u64 data, .param .u32 offset, .param .f32 value) {
  .reg .b64 %data, %mine; .reg .b32 %t, %r, %offset; .reg .f32 %value; .reg .pred %p; .shared .b32 cell;
  ld.param.u64 %data, [data]; ld.param.u32 %offset, [offset]; ld.param.f32 %value, [value];
  mov.u32 %t, %tid.x; mad.wide.u32 %mine, %t, 4, %data;
  ld.global.u32 %r, [%data + 508]; setp.eq.u32 %p, %r, 13; @%p trap; setp.eq.f32 %p, %value, 0f40200000; @%p trap;
  .loc 1 70 1
  .loc 1 10 1, function_name f, inlined_at 1 70 1
  .loc 3 5 1, function_name f, inlined_at 1 10 1
  ld.shared.u32 %r, [cell]; st.global.u32 [%mine], %r;
  .loc 2 20 1
  st.global.u32 [%data + 256], %t;
  .loc 1 30 1
  st.global.u32 [%data + 260], 7; bar.sync 0;
  .loc 1 40 1
  mad.wide.s32 %mine, %offset, 4, %mine; ld.global.u32 %r, [%mine];
}
.file 1 "src/main.cu"
.file 3 "src/helper.cuh"
.file 2 "/third party/{lib}#1.cuh"
"""
ALL = [("out-of-bounds", 40), ("race", 20), ("uninitialized", 10)]


class Reports(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="a folder ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        (self.folder / "k.ptx").write_text(PTX)

    def run_command(self, status: int, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.argv[1], "check", "k.ptx", *arguments]
        process = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(process.returncode, status, process.stderr)
        return process

    def check(self, status: int, *options: str, values: str = "s32:2x64 999 1e3") -> subprocess.CompletedProcess[str]:
        return self.run_command(status, "--grid=1", "--block=64", *(f"--arg={x}" for x in values.split()), *options)

    def suppress(self, status: int, text: str | bytes, *options: str) -> subprocess.CompletedProcess[str]:
        (self.folder / "known.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        return self.check(status, "--suppressions=known.txt", *options)

    def left_by(self, text: str | bytes) -> list[tuple[str, int]]:
        return [
            (fault["kind"], fault["line"]) for fault in json.loads(self.suppress(1, text, "--json").stdout)["faults"]
        ]

    def test_faults_come_first_and_in_order_of_urgency(self) -> None:
        lines = self.check(1).stderr.splitlines()
        self.assertEqual([line.split(": ")[1] for line in lines[:4]], [kind for kind, _ in ALL] + ["warning"])
        self.assertEqual(lines[-1], "heddle check: 3 faults and 1 warning in 1 kernel launch on an emulated sm_90")
        self.assertEqual(self.left_by(""), ALL)

    def test_arguments_reach_the_kernel(self) -> None:
        header = repr({"descr": "<i4", "fortran_order": False, "shape": (128,)}).encode().ljust(117) + b"\n"
        (self.folder / "x.npy").write_bytes(b"\x93NUMPY\1\0\x76\0" + header + struct.pack("<128i", *[0] * 127, 13))
        self.check(0, "--no-races", "--entry=faulty", "--arch=sm_80", values="f16:256 64 -2")
        for values, found in [
            ("x.npy 0 1", "trap"),
            ("u8:512 0 2.5", "trap"),
            ("u8:512 -1 1", "byte -4 of argument 1"),
        ]:
            self.assertIn(found, self.check(1, "--no-races", values=values).stderr)

    def test_bad_input_gets_one_message(self) -> None:
        self.assertIn("needs --grid", self.run_command(2).stderr)
        self.assertIn("--grid 1x: ", self.run_command(2, "--grid=1x").stderr)
        for values, options, cause in [
            ("", [], "takes 3 arguments (a pointer or 64-bit integer, a 32-bit integer, a 32-bit float)"),
            ("f32:128 1.5 1", [], "argument 2 is the float 1.5"),
            ("float:128 1 1", [], "--arg float:128: the types are"),
            ("f32:999999x999999 1 1", [], "past the limit"),
            ("absent.npy 1 1", [], "absent.npy"),
            ("data 1 1", [], "--arg data: expected a number"),
            ("f32:128 1 1", ["--entry=other"], "only faulty<2>"),
            ("f32:128 1 1", ["--sarif=k.ptx"], "would overwrite"),
            ("f32:128 1 1", ["--sarif=out", "--report=./out"], "the same file"),
        ]:
            with self.subTest(cause):
                message = self.check(2, *options, values=values).stderr
                self.assertIn(cause, message)
                self.assertEqual(message.count("\n"), 1)

    def test_a_suppression_covers_its_kind_file_lines_and_kernel(self) -> None:
        for line, gone in [
            ("uninitialized main.cu", [10]),
            ("uninitialized ./src/main.cu:10 faulty", [10]),
            ("uninitialized main.cu:70", [10]),
            ("uninitialized helper.cuh", [10]),
            ("uninitialized *.cu:5-15 faulty<2>", [10]),
            ('race "third party/*"', [20]),
            ("* *", [10, 20]),
            ("out-of-bounds * f*", [40]),
            ("uninitialized ain.cu", []),
            ("uninitialized main.cu:11-69", []),
            ("uninitialized main.cu faulty<3>", []),
            ("race main.cu", []),
        ]:
            with self.subTest(line):
                self.assertEqual(self.left_by(f"version 1\n{line}"), [fault for fault in ALL if fault[1] not in gone])

    def test_the_status_is_zero_once_all_is_suppressed_and_the_summary_says_so(self) -> None:
        summary = self.suppress(0, "version 1\n* *\nout-of-bounds *").stderr
        self.assertIn("no faults in 1 kernel launch on an emulated sm_90; 4 suppressed", summary)

    def test_ordinary_variants_of_the_file_mean_the_same(self) -> None:
        text = "# Known.\n\n Version\t1 \n\tRACE\t*.cuh:20\t#\ttheirs\nuninitialized  main.cu \n"
        for form in text, text.replace("\n", "\r\n"), text.replace("\n", "\r"), "\ufeff" + text, text.encode("utf-16"):
            self.assertEqual(self.left_by(form), ALL[:1])
        self.assertEqual(self.left_by(text.replace(" ", "\u00a0")), ALL[:1])

    def test_a_bad_file_is_refused_with_its_line(self) -> None:
        for text, cause in [
            ("race *", "known.txt:1: a file of suppressions starts with the line 'version 1'"),
            ("version 2\nrace *", "known.txt:1: the version is '2'"),
            ("version 1\r\n\r\nraces *", "known.txt:3: 'races' is not a kind"),
            ("version 1\nrace", "known.txt:2: expected a kind, a file"),
            ("version 1\nrace a.cu k because of this", "a # before the reason"),
            ("version 1\nrace a.cu:x", "'x' is not a line number"),
            ("version 1\nrace a.cu:9-3", "before the first"),
            ('version 1\nrace "a b', "not closed"),
            ("version 1\n" + "#" * 2**20, "known.txt"),
        ]:
            with self.subTest(cause):
                self.assertIn(cause, self.suppress(2, text).stderr)

    def test_sarif_has_every_finding_at_its_place(self) -> None:
        self.suppress(1, "version 1\nuninitialized * # It is padding.", "--sarif=out.sarif")
        log = json.loads((self.folder / "out.sarif").read_text())
        [run] = log["runs"]
        self.assertEqual(log["version"], "2.1.0")
        self.assertEqual(run["originalUriBaseIds"]["SRCROOT"]["uri"], self.folder.as_uri() + "/")

        def row(result: dict[str, Any]) -> tuple[object, ...]:
            self.assertEqual(run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"], result["ruleId"])
            place = result["locations"][0]["physicalLocation"]
            reasons = [suppression["justification"] for suppression in result["suppressions"]]
            return result["ruleId"], result["level"], place["artifactLocation"], place["region"]["startLine"], reasons

        own = {"uri": "src/main.cu", "uriBaseId": "SRCROOT"}
        self.assertEqual(
            [row(result) for result in run["results"]],
            [
                ("out-of-bounds", "error", own, 40, []),
                ("race", "error", {"uri": Path("/third party/{lib}#1.cuh").as_uri()}, 20, []),
                ("race", "warning", own, 30, []),
                ("uninitialized", "error", own, 10, ["It is padding."]),
            ],
        )
        self.assertIn("{{lib}}", run["results"][1]["message"]["text"])
        self.assertEqual(run["results"][1]["relatedLocations"][0]["physicalLocation"]["region"], {"startLine": 20})


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
