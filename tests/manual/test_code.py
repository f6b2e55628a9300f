"""The manual's C++, CUDA and CMake, and the errors that it quotes. NVCC and CXX name the compilers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from blocks import CHECKOUT, Block, blocks, blocks_of, shows

sys.path.append(str(CHECKOUT / "tests/errors"))
from test_errors import compiled, dealt_out, read_cases

PROGRAMS = [*CHECKOUT.glob("examples/*.cu"), *CHECKOUT.glob("examples/cute/*"), *CHECKOUT.glob("tests/peers/*.cu")]
DECLARATION = re.compile(r"(\s*//.*\n)*\s*(constexpr|static_assert|using|struct|template|void|__global__|__device__)\b")


def is_excerpt(block: Block, source: Path) -> bool:
    """Whether each paragraph is a run of the file's lines, but for comments and indentation."""

    def code(text: str) -> str:
        lines = [re.sub("# .*" if block.language == "cmake" else "//.*", "", line).strip() for line in text.split("\n")]
        return "\n" + "".join(f"{line}\n" for line in lines if line)

    whole = code(source.read_text())
    return all(code(paragraph) in whole for paragraph in block.text.split("\n\n"))


def translation_unit(snippets: list[Block]) -> str:
    """Each page is a namespace. A block's paragraphs stand there if they declare something, or else in a function."""
    includes, body = ['#include "given.hpp"'], []
    for block in snippets:
        declarations, statements, line = [], [], block.line
        includes += re.findall(r"(?m)^#include.*", block.text)
        for paragraph in re.split(r"(?<=\n\n)(?=\S)", re.sub(r"(?m)^#include.*", "", block.text)):
            place = declarations if DECLARATION.match(paragraph) else statements
            place.append(f'#line {line} "{block.page}"\n{paragraph}')
            line += paragraph.count("\n")
        name = re.sub(r"\W", "_", block.page.name)
        body += [f"namespace {name} {{", *declarations, f"void at_line_{block.line}() {{", *statements, "}}"]
    return "\n".join([*includes, *body, ""])


@pytest.mark.parametrize("cuda", [False, True], ids=["host", "cuda"])
def test_what_is_no_excerpt_compiles(cuda: bool, tmp_path: Path) -> None:
    def needs_nvcc(block: Block) -> bool:
        return bool(re.search("__global__|__device__|__shared__|blockIdx", block.text))

    snippets = [block for block in blocks("cpp") if not any(is_excerpt(block, program) for program in PROGRAMS)]
    source = tmp_path / ("manual.cu" if cuda else "manual.cpp")
    source.write_text(translation_unit([block for block in snippets if needs_nvcc(block) == cuda]))
    nvcc = [os.environ["NVCC"], "-gencode=arch=compute_90a,code=sm_90a", "-Werror=all-warnings", "-c"]
    host = [os.environ["CXX"], "-Wall", "-Werror", "-fsyntax-only"]
    folders = [f"-I{CHECKOUT / folder}" for folder in ("include", "src", "tests/manual")]
    assert subprocess.run([*(nvcc if cuda else host), "-std=c++20", *folders, source], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("block", blocks("cmake"), ids=str)
def test_cmake_is_from_the_consumer(block: Block) -> None:
    assert is_excerpt(block, CHECKOUT / "tests/packaging/consumer/CMakeLists.txt")


def test_quoted_errors_are_the_compilers() -> None:
    quotes = [block for block in blocks("text") if block.mark]
    outputs: dict[str, str] = {}
    for file in CHECKOUT.glob("tests/errors/*.cu"):
        common, cases = read_cases(file)
        if quoted := [case for case in cases if any(block.mark == f"error={case.name}" for block in quotes)]:
            outputs |= dealt_out(compiled(os.environ["NVCC"], None, common, quoted))
    for block in quotes:
        output = outputs[block.mark.removeprefix("error=")]
        assert shows(output, f"...\n{block.text}..."), f"{block}: the compiler says\n{output}"


def test_the_readmes_chart_has_the_present_figures() -> None:
    drawn = subprocess.run([sys.executable, CHECKOUT / "bench/chart.py"], capture_output=True, text=True, check=True)
    assert drawn.stdout == (CHECKOUT / "docs/images/headline.svg").read_text(), "run bench/chart.py as it says"


@pytest.mark.parametrize(
    "page", ["```\nx\n```\n", "- a\n  ~~~rust\n  x\n  ~~~\n", "```sh skip\nx\n```\n", "a\n\n    f();\n"]
)
def test_a_block_that_nothing_covers_is_refused(page: str, tmp_path: Path) -> None:
    (tmp_path / "page.md").write_text(page)
    with pytest.raises(ValueError, match=r"no test covers|without a fence"):
        blocks_of(tmp_path / "page.md")
