"""Holds the emulator's reports to the marks in the corpus. Usage: test_corpus.py CORPUS_PROGRAM."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Report = dict[str, Any]


@dataclass
class Scenario:
    name: str
    file: str
    kind: str = ""
    lines: set[int] = field(default_factory=set)


def scenarios() -> list[Scenario]:
    found: list[Scenario] = []
    for path in sorted(Path(__file__).parent.glob("*.cu")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if start := re.match(r"SCENARIO\((\w+)", line):
                found.append(Scenario(start[1], path.name))
            elif mark := re.search(r"// faulty: (\S+)$", line):
                found[-1].kind = mark[1]
                found[-1].lines.add(number)
    return found


def run(*arguments: str) -> tuple[subprocess.CompletedProcess[str], Report]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        environment = os.environ | {"HEDDLE_CHECK_REPORT": str(report)}
        process = subprocess.run(
            [sys.argv[1], *arguments], env=environment, capture_output=True, text=True, timeout=120, check=False
        )
        return process, json.loads(report.read_text())


class Corpus(unittest.TestCase):
    def test_correct_forms_give_right_results_and_no_report(self) -> None:
        for scenario in scenarios():
            with self.subTest(scenario.name):
                process, report = run(scenario.name)
                self.assertEqual([finding["message"] for finding in report["faults"] + report["warnings"]], [])
                self.assertEqual(process.returncode, 0, process.stdout + report.get("error", ""))

    def test_faulty_forms_are_reported_at_their_lines(self) -> None:
        for scenario in scenarios():
            if scenario.kind:
                with self.subTest(scenario.name):
                    self.check_faulty(scenario)

    def check_faulty(self, scenario: Scenario) -> None:
        _, report = run(scenario.name, "faulty")
        findings = report["warnings" if scenario.kind == "warning" else "faults"]
        self.assertTrue(findings, "nothing was reported")
        said = "\n".join(f"{finding['kind']}: {finding['message']}" for finding in findings)
        if scenario.kind == "warning":
            self.assertEqual(report["faults"], [])
        else:
            self.assertEqual({finding["kind"] for finding in findings}, {scenario.kind}, said)
        # An instruction in a helper is named by its own line and by the line that calls the helper.
        named = {int(line) for line in re.findall(rf"(?:{scenario.file}:|from line )(\d+)", said)}
        self.assertLessEqual(scenario.lines, named | {finding["line"] for finding in findings}, said)
        for finding in findings:
            self.assertIn(Path(finding["file"]).name, {scenario.file, "corpus.cuh"})
        self.assertLessEqual(len(findings), 3, "repeats were not folded:\n" + said)
        self.assertEqual(run(scenario.name, "faulty")[1], report, "a second run gave another report")

    def test_every_kind_of_fault_has_a_scenario(self) -> None:
        kinds = {"race", "out-of-bounds", "misaligned", "uninitialized", "deadlock", "illegal", "warning", ""}
        self.assertEqual({scenario.kind for scenario in scenarios()}, kinds)

    def test_a_program_run_by_itself_prints_its_faults_and_fails(self) -> None:
        process = subprocess.run(
            [sys.argv[1], "tma_store_without_proxy_fence", "faulty"], capture_output=True, text=True, check=False
        )
        self.assertEqual(process.returncode, 1)
        self.assertRegex(process.stderr, r"race: .*copies\.cu:\d+")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
