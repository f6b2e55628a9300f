"""Runs the heddle program that $HEDDLE names."""

import json
import os
import shlex
import subprocess
from pathlib import Path

RELEASE = Path(__file__).resolve().parent / "0.1.0"
FILES = RELEASE / "files"
ADDED_FILES = RELEASE.parent / "added" / "files"


def heddle(line, folder=None, gpu=False, tuning="off", record="off"):
    """Runs one command line, with the mock GPU or with none."""
    driver = os.environ["MOCK_GPU"] if gpu else "/nonexistent/libcuda.so.1"
    environment = {"HEDDLE_DRIVER": driver, "HEDDLE_CUBLASLT": driver, "HEDDLE_TUNING": str(tuning)}
    environment["HEDDLE_SELFTEST"] = str(record)
    if gpu:
        environment["HEDDLE_NVRTC_OPTIONS"] = "-lineinfo"  # The mock runs the PTX that this leaves in a cubin.
    command = [os.environ["HEDDLE"], *shlex.split(line)]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def heddle_json(line, status=0, **settings):
    done = heddle(f"{line} --json", **settings)
    assert done.returncode == status, f"heddle {line}\n{done.stdout}{done.stderr}"
    return json.loads(done.stdout)
