"""Running `heddle draw` from a test, and reading its pictures back."""

import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
HEDDLE = os.environ.get("HEDDLE", str(CHECKOUT / "build/bin/heddle"))
F16_MMA = "mma.m16n8k16.f32.f16.f16.f32"
MARKUP = "</script><b id=\"x\">&amp; {{data}} \\input{x} $_^#%~ ]]> --> 'é' 漢"


class DrawingTest(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        self.addCleanup(self.scratch.cleanup)
        self.out = Path(self.scratch.name)

    def draw(self, line: str, *more: str | bytes, status: int = 0, columns: int = 100000) -> str:
        """Gives standard output, or the message if the status is 2."""
        words: list[str | bytes] = [HEDDLE, "draw", *shlex.split(line), *more]
        environment = {**os.environ, "COLUMNS": str(columns)}
        result = subprocess.run(words, cwd=self.out, env=environment, capture_output=True, encoding="utf-8")
        self.assertEqual(result.returncode, status, f"{line}\n{result.stderr}")
        return result.stderr if status == 2 else result.stdout

    def grid(self, line: str) -> list[list[str]]:
        """The labels of a picture of one view, without the rows' own."""
        rows = re.split(r"\n *(?:\w+\\\w+|bank) .*\n", self.draw(line))[-1]
        return [row.replace("phase ", "phase").split()[1:] for row in rows.splitlines()]
