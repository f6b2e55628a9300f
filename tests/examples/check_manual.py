"""Compiles the C++ of a page of the manual, with no warning allowed. Usage: check_manual.py NVCC PAGE.md."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"


def main(nvcc: str, page: str) -> int:
    blocks = re.findall(r"^```cpp\n(.*?)^```", Path(page).read_text(), re.DOTALL | re.MULTILINE)
    if not blocks:
        sys.exit(f"{page} has no code")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "page.cu").write_text(
            "\n".join(['#include "heddle/tile.cuh"', "using namespace heddle;", *blocks])
        )
        flags = ["-std=c++20", "-gencode=arch=compute_90a,code=sm_90a", "-Werror=all-warnings", f"-I{INCLUDE}"]
        return subprocess.run([nvcc, *flags, "-c", "page.cu"], cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
