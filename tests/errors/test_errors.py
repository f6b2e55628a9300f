"""Compiles each wrong kernel of a file by itself. Usage: test_errors.py NVCC nvcc|nvrtc FILE.cu [CASE...].

A case is a function with comments above it, and what comes before the first case is common to all. It must give one
error, in under 20 lines, with every phrase that follows a `// says:`. `// arch:` and `// only:` give an architecture
other than sm_90a, and the one compiler that the case is for.
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
MOST_LINES = 20
SKIP = 77


@dataclass
class Case:
    name: str
    source: str

    def notes(self, kind: str) -> list[str]:
        return re.findall(rf"^// {kind}: (.*)$", self.source, re.MULTILINE)


def read_cases(path: Path) -> list[Case]:
    common, *parts = re.split(r"\n\n(?=// (?:says|arch|only):)", path.read_text())
    return [Case(re.findall(r"void (\w+)\(", part)[0], f"{common}\n\n{part}\n") for part in parts]


def run_nvrtc(library: str, arch: str, source: str) -> int:
    """This runs in a process of its own, because NVRTC prints the computed sentence rather than logging it."""
    nvrtc = ctypes.CDLL(library)
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), Path(source).read_bytes(), b"case.cu", 0, None, None)
    options = [b"--std=c++20", f"-arch={arch}".encode(), f"-I{INCLUDE}".encode()]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    size = ctypes.c_size_t()
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    sys.stdout.write(log.value.decode())
    return int(status != 0)


def problems(case: Case, process: subprocess.CompletedProcess[str]) -> list[str]:
    output = process.stdout
    found = [f"it does not say '{phrase}'" for phrase in case.notes("says") if phrase not in output]
    if process.returncode != 1 and process.returncode != 2:
        found.append(f"the compiler ended with status {process.returncode}")
    if (count := len(re.findall(r": (?:error|warning)\b", output))) != 1:
        found.append(f"there are {count} errors and warnings")
    if (lines := len(output.splitlines())) >= MOST_LINES:
        found.append(f"it takes {lines} lines")
    return found


def main(nvcc: str, compiler: str, file: str, *names: str) -> int:
    libraries = sorted(Path(nvcc).resolve().parents[1].glob("lib*/libnvrtc.so.*"))
    if compiler == "nvrtc" and not libraries:
        print("there is no NVRTC beside", nvcc)
        return SKIP
    cases = [case for case in read_cases(Path(file)) if case.notes("only") in ([], [compiler])]
    cases = [case for case in cases if case.name in names or not names]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            Path(folder, "case.cu").write_text(case.source)
            arch = (case.notes("arch") or ["sm_90a"])[0]
            command = [nvcc, "-std=c++20", f"-arch={arch}", f"-I{INCLUDE}", "-cubin", "case.cu"]
            if compiler == "nvrtc":
                command = [sys.executable, str(Path(__file__).resolve()), "--child", str(libraries[0]), arch, "case.cu"]
            process = subprocess.run(
                command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
            )
            found = problems(case, process)
            print("FAILED" if found else "ok", case.name, f"({len(process.stdout.splitlines())} lines)", *found)
            if found or names:
                print(process.stdout)
            failures += bool(found)
    return int(failures > 0 or not cases)


if __name__ == "__main__":
    sys.exit(run_nvrtc(*sys.argv[2:]) if sys.argv[1] == "--child" else main(*sys.argv[1:]))
