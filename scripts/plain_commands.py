"""Prints a compile_commands.json for clang-tidy: a command for each file, and none of GCC's precompiled headers."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path


def plain(entry: dict[str, str]) -> Iterator[dict[str, str]]:
    command = re.sub(r' -include ([^ ]*|"[^"]*)cmake_pch\.hxx"?', "", entry["command"])
    unit = Path(entry["file"])
    together = unit.parent.name == "Unity"
    for file in re.findall(r'#include "(.*)"', unit.read_text()) if together else [entry["file"]]:
        yield {**entry, "command": command.replace(entry["file"], file), "file": file}


if __name__ == "__main__":
    entries = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps([each for entry in entries for each in plain(entry)], indent=1, ensure_ascii=False))
