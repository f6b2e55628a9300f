"""The manual's shell commands, run with no GPU beside the files that they name. HEDDLE is the program in a build."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from blocks import CHECKOUT, Block, blocks, blocks_of, shows

PROGRAM = Path(os.environ["HEDDLE"]).resolve()
HEDDLE = re.compile(r"^(ssh \S+ )?(\S+/)?heddle ")
NO_DRIVER = "/nonexistent/libcuda.so.1"

MATRICES = {"A": (8, 16), "B": (16, 8), "C": (8, 8), "X": (8, 16), "W": (16, 8), "W0": (16, 16), "W1": (16, 8)}
VECTORS = {"S": (8,), "bias": (8,), "b0": (16,), "b1": (8,)}
IMAGES = {"X": (1, 4, 4, 8), "W": (8, 3, 3, 8), "DY": (1, 4, 4, 8), "voxels": (16, 8)}
SHIPPED = {"gpu-tests/run": "scripts/run-gpu-tests", "gpu-tests/suite.tsv": "bench/suite.tsv"}
SHIPPED["gpu-tests/measure"] = "scripts/measure"


def furnish(folder: Path, block: Block) -> None:
    for name, shape in (MATRICES | VECTORS | (IMAGES if "heddle conv" in block.text else {})).items():
        np.save(folder / name, np.ones(shape, np.float16))
    np.save(folder / "grid", np.arange(16, dtype=np.int32).reshape(1, 4, 4))
    (folder / "shapes.csv").write_text("group,type,m,n,k,a,b\nsmall,bf16,64,64,64,row,col\n")
    (folder / "program.cu").write_text("__global__ void idle() {}\nint main() { idle<<<1, 32>>>(); }\n")
    (folder / "reverse.cu").write_text(blocks_of(CHECKOUT / "docs/checker.md")[0].text)
    (folder / "scale.cu").write_text(
        "__global__ void scale(const short* x, float* y, float a) {\n"
        "  const int i = blockIdx.x * blockDim.x + threadIdx.x;\n  y[i] = a * x[i];\n}\n"
    )
    (folder / "scale.ptx").write_text(
        ".version 8.0\n.target sm_80\n.address_size 64\n"
        ".entry scale(.param .u64 x, .param .u64 y, .param .f32 a) { ret; }\n"
    )
    for name in ("bench", "examples", "scripts", ".ci"):
        (folder / name).symlink_to(CHECKOUT / name)
    (folder / "docs/images").mkdir(parents=True)
    (folder / "build").symlink_to(PROGRAM.parents[1])
    (folder / "gpu-tests").mkdir()
    for name, source in SHIPPED.items():
        (folder / name).symlink_to(CHECKOUT / source)


def check_words(words: list[str], folder: Path) -> None:
    """For a command that is not run: its program, targets, presets, extras and options must exist."""
    while re.match(r"\w+=", words[0]):
        words = words[1:]
    program, *arguments = words[2:] if words[0] == "ssh" else words
    options = [word.split("=")[0] for word in arguments if word.startswith("--")]
    if program == "make":
        targets = re.findall(r"(?m)^([\w-]+):", (CHECKOUT / "Makefile").read_text())
        assert {word for word in arguments if "=" not in word} <= set(targets)
    elif program == "pip":
        for extra in re.findall(r"\[(\w+)\]", " ".join(arguments)):
            assert f"\n{extra} = [" in (CHECKOUT / "pyproject.toml").read_text()
    elif program in ("cmake", "ctest", "cpack"):
        mode = [word for word in arguments[:1] if word in ("--build", "--install")]
        usage = subprocess.run([program, *(mode or ["--help"])], capture_output=True, text=True)
        assert all(option in usage.stdout + usage.stderr for option in options)
        if "--preset" in arguments:
            kind = "test" if program == "ctest" else "build" if mode else "configure"
            presets = json.loads((CHECKOUT / "CMakePresets.json").read_text())[f"{kind}Presets"]
            assert arguments[arguments.index("--preset") + 1] in [preset["name"] for preset in presets]
    elif program not in ("cd", "scp", "git"):
        path = Path(shutil.which(program) or folder / program)
        text = path.read_bytes() + b"".join((folder / word).read_bytes() for word in arguments if word.endswith(".py"))
        verbs = [word for word in arguments[:1] if word.isalpha() and program.startswith("build/")]
        assert all(word.encode() in text for word in options + verbs)


class Shell:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.exports = ""
        self.unwritten: list[str] = []  # The files that commands would have made on a GPU.
        self.environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}", "HEDDLE_DRIVER": NO_DRIVER}

    def run(self, line: str) -> subprocess.CompletedProcess[str]:
        command = ["bash", "-o", "pipefail", "-c", self.exports + HEDDLE.sub("heddle ", line)]
        return subprocess.run(
            command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def try_out(self, line: str, mark: str) -> str:
        """Gives what the line prints."""
        words = shlex.split(line, comments=True)
        if words[0] == "export":
            self.exports += line + "\n"
        elif words[1:2] == ["check"] and len(words) == 3 and words[2].startswith("examples/"):
            assert (CHECKOUT / words[2]).is_file()  # The example's own test is this command.
        elif mark and not HEDDLE.match(line):
            for command in re.split("&&", shlex.join(words).replace("'&&'", "&&")):
                check_words([word.strip("()") for word in shlex.split(command)], self.folder)
        else:
            done = self.run(line)
            # heddle looks for a GPU, or opens its input, only once it has accepted all its options.
            excused = mark == "gpu" and any(cause in done.stdout for cause in (NO_DRIVER, *self.unwritten))
            assert done.returncode == 0 or (done.returncode == 2 and excused), f"{line}\n{done.stdout}"
            if done.returncode != 0:
                self.unwritten += re.findall(r"(?:>|--csv) (\S+)", line)
            return done.stdout
        return ""


def lines_of(block: Block) -> list[str]:
    return [line for line in block.text.replace("\\\n", "").splitlines() if line and not line.startswith("#")]


@pytest.mark.parametrize("block", blocks("sh"), ids=str)
def test_commands_succeed(block: Block, tmp_path: Path) -> None:
    furnish(tmp_path, block)
    shell = Shell(tmp_path)
    for line in lines_of(block):
        shell.try_out(line, block.mark)


@pytest.mark.parametrize("block", blocks("console"), ids=str)
def test_sessions_print_what_is_shown(block: Block, tmp_path: Path) -> None:
    furnish(tmp_path, block)
    before, *commands = re.split(r"(?m)^\$ ", block.text)
    assert commands and not before
    for command in commands:
        line, _, shown = command.partition("\n")
        output = Shell(tmp_path).run(line).stdout
        assert shows(output, shown), f"{line}\n{output}"


@pytest.mark.parametrize("block", [block for block in blocks("text") if not block.mark], ids=str)
def test_text_is_from_the_command_before(block: Block, tmp_path: Path) -> None:
    command = [other for other in blocks("sh") if other.page == block.page and other.line < block.line][-1]
    furnish(tmp_path, command)
    output = Shell(tmp_path).try_out(lines_of(command)[-1], command.mark)
    assert shows(output, f"...\n{block.text}..."), output


@pytest.mark.parametrize(
    "line",
    [
        "heddle bench 64x64x64 --fastest",
        "heddle tune 64x64x64 --type f17",
        "make tset",
        "cmake --preset fast",
        "pip install '.[gpu]'",
        "ssh box gpu-tests/run --quick",
    ],
)
def test_a_mark_excuses_no_wrong_option(line: str, tmp_path: Path) -> None:
    furnish(tmp_path, blocks("sh")[0])
    with pytest.raises(AssertionError):
        Shell(tmp_path).try_out(line, "gpu")
