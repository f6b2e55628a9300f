"""Runs one example on the emulator, as a user would. Usage: check_example.py HEDDLE NVCC SOURCE [OPTION...]."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_LINES = 120
LONGER = {"attention.cu": 200}


def problems(heddle: str, nvcc: str, source: Path, options: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.json"
        process = subprocess.run(
            [heddle, "check", source, "--report", path, *options],
            env=os.environ | {"HEDDLE_NVCC": nvcc},
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        print(process.stdout, end="")
        if process.returncode != 0:
            return [f"heddle check ended with status {process.returncode}"]
        report = json.loads(path.read_text())

    text = source.read_text()
    found = [f"line {fault['line']}: {fault['message']}" for fault in report["faults"] + report["warnings"]]
    found += [
        f"line {line['line']}: {line['wavefronts']} wavefronts where {line['ideal']} would do"
        for line in report["shared"]
        if line["wavefronts"] != line["ideal"]
    ]
    if "elements are right" not in process.stdout:
        found.append("the program checked no result")
    if bool(report["shared"]) != any(word in text for word in ("__shared__", "dynamic_shared", "launch_gemm")):
        found.append("the report's shared accesses do not agree with the source")
    if len(text.splitlines()) >= (most := LONGER.get(source.name, MOST_LINES)):
        found.append(f"this example must have under {most} lines")
    print(sum(line["wavefronts"] for line in report["shared"]), "shared wavefronts in all")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems(sys.argv[1], sys.argv[2], Path(sys.argv[3]), sys.argv[4:])) or None)
