"""Judges the error of each wrong kernel in a file. Usage: test_errors.py NVCC nvcc|nvrtc FILE.cu [CASE...].

A case is a function with comments above it, and what comes before the first case is common to all. It must give one
error, in under 20 lines, with every phrase that follows a `// says:`. `// arch:` and `// only:` give an architecture
other than sm_90a, and the one compiler that the case is for.

The cases of the commonest architecture are compiled together, and the errors dealt out by their last frame. A template
is instantiated only once, so a case that fails there is compiled again by itself, as are those that are named.
"""

from __future__ import annotations

import ctypes
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
MOST_LINES = 20
SKIP = 77
SENTENCE = re.compile(r"\n>> output from .*?\n>> end output .*?\n", re.DOTALL)


@dataclass
class Case:
    name: str
    source: str

    def notes(self, kind: str) -> list[str]:
        return re.findall(rf"^// {kind}: (.*)$", self.source, re.MULTILINE)

    @property
    def arch(self) -> str:
        return (self.notes("arch") or ["sm_90a"])[0]


def read_cases(path: Path) -> tuple[str, list[Case]]:
    common, *parts = re.split(r"\n\n(?=// (?:says|arch|only):)", path.read_text())
    return common, [Case(re.findall(r"void (\w+)\(", part)[0], part) for part in parts]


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


def compiled(nvcc: str, nvrtc: Path | None, common: str, cases: list[Case]) -> str:
    """What the compiler says. Each case seems to be a file of its own name."""
    arch = cases[0].arch
    command = [nvcc, "-std=c++20", f"-arch={arch}", f"-I{INCLUDE}", "-cubin", "case.cu"]
    if nvrtc:
        command = [sys.executable, str(Path(__file__).resolve()), "--child", str(nvrtc), arch, "case.cu"]
    with tempfile.TemporaryDirectory() as folder:
        sources = [f'#line 1 "{case.name}.cu"\n{case.source}\n' for case in cases]
        Path(folder, "case.cu").write_text("\n".join([common, *sources]))
        process = subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
    if process.returncode not in (1, 2):
        sys.exit(f"{process.stdout}the compiler ended with status {process.returncode}")
    return process.stdout


def dealt_out(output: str) -> dict[str, str]:
    """Each case's part of the output, with the two lines that would close it."""
    sentences = re.findall(SENTENCE, output)
    parts: dict[str, str] = {}
    for error in re.split(r"\n(?=\S+\(\d+\): (?:error|warning))", "\n" + re.sub(SENTENCE, "", output))[1:]:
        place = re.sub(r"(\S+)\((\d+)\).*", r"at line \2 of \1\n", error.splitlines()[0])
        sentence = sentences.pop(0) if sentences and place in sentences[0] else ""
        for name in re.findall(r"(\w+)\.cu\b", error.split("\n\n")[0])[-1:]:
            parts[name] = parts.get(name, "") + sentence + error.split("\n\n")[0] + "\n" * 3
    return parts


def problems(case: Case, output: str) -> list[str]:
    found = [f"it does not say '{phrase}'" for phrase in case.notes("says") if phrase not in output]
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
    nvrtc = libraries[0] if compiler == "nvrtc" else None
    common, cases = read_cases(Path(file))
    cases = [case for case in cases if case.notes("only") in ([], [compiler]) and (case.name in names or not names)]
    together = [] if names else [case for case in cases if case.arch == statistics.mode(each.arch for each in cases)]
    outputs = dealt_out(compiled(nvcc, nvrtc, common, together)) if together else {}
    failures = 0
    for case in cases:
        output = outputs.get(case.name, "")
        if alone := bool(problems(case, output)):
            output = compiled(nvcc, nvrtc, common, [case])
        found = problems(case, output)
        print("FAILED" if found else "ok", case.name, f"({len(output.splitlines())} lines{', alone' * alone})", *found)
        if found or names:
            print(output)
        failures += bool(found)
    return int(failures > 0 or not cases)


if __name__ == "__main__":
    sys.exit(run_nvrtc(*sys.argv[2:]) if sys.argv[1] == "--child" else main(*sys.argv[1:]))
