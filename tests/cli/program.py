"""Running the heddle program from a test."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("HEDDLE", str(CHECKOUT / "build/bin/heddle"))
MOCK = os.environ.get("MOCK_GPU", "")

NO_GPU = {"HEDDLE_DRIVER": "/nonexistent/libcuda.so.1"}
MOCK_GPU = {"HEDDLE_DRIVER": MOCK, "HEDDLE_CUBLASLT": MOCK, "HEDDLE_NVRTC_OPTIONS": "-lineinfo"}
needs_mock = unittest.skipUnless(MOCK, "the mock driver is built only where there are CUDA headers")


class ProgramTest(unittest.TestCase):
    """Each test has a folder of its own, and no GPU unless it asks for the mock."""

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.program = PROGRAM
        self.prefix: list[str] = []
        self.environment = {**os.environ, **NO_GPU}

    def run_heddle(self, line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        command = [*self.prefix, self.program, *line.split()]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        self.assertEqual(done.returncode, status, f"heddle {line}\n{done.stdout}{done.stderr}")
        return done

    def run_json(self, line: str, status: int = 0) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(self.run_heddle(line + " --json", status).stdout)
        return result

    def assert_refused(self, line: str, words: str) -> None:
        """Status 2, one line that has these words, and nothing written."""
        before = {path: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}
        done = self.run_heddle(line, status=2)
        self.assertEqual(done.stdout, "")
        self.assertEqual(done.stderr.count("\n"), 1, done.stderr)
        self.assertIn(words, done.stderr)
        self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}, before)
