"""Holds the public names of C++, Python and the command line to the list in public_names.txt.

Usage: public_names.py HEDDLE [--add]. A released name must stay, and a new one must be meant: --add lists it.
"""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIST = Path(__file__).with_suffix(".txt")


def declared_name(line):
    """Of a declaration that starts in the first column."""
    line = re.sub(r"\[\[\w+\]\] |alignas\(\w+\) |^template <.*?> (?=[a-zH])", "", line)
    if line.startswith(("template", "static_assert")):
        return None
    found = (
        re.match(r"using ptx::(\w+)", line)
        or re.match(r"(?:struct|class|enum class|using|concept) (\w+)", line)
        or re.match(r"HEDDLE_(?:OF_|LIFTED)\w*\((\w+)", line)
        or re.match(r'[^=({]*operator""\s*(\w+)', line)
        or re.match(r"(?!.*operator)[^=({]*?\b(?!HEDDLE_)(\w+)(?:\(| =|\{)", line)
    )
    return found and found[1]


def cpp_names():
    for path in (ROOT / "include").rglob("*.*"):
        spaces = []
        # A declaration too long for one line may have its name on the second.
        for line in re.sub(r">\n    (\w+ = )", r"> \1", path.read_text()).splitlines():
            if opened := re.match(r"(?:inline )?namespace ([\w:]+) \{[^}]*$", line):
                spaces.append(opened[1])
            elif line.startswith("}  // namespace"):
                spaces.pop()
            elif (
                spaces in (["heddle"], ["heddle", "literals"])
                and re.match(r"[\w\[]", line)
                and (name := declared_name(line))
            ):
                yield "c++", name


def python_names():
    for module, file in ("heddle", "__init__.py"), ("heddle.torch", "torch.py"):
        for node in ast.parse((ROOT / "python/heddle" / file).read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                yield from ((f"python {module}", name) for name in ast.literal_eval(node.value))


def command_names(program):
    def help_of(*command):
        return subprocess.run([program, *command, "--help"], capture_output=True, text=True, check=True).stdout

    for command in re.findall(r"^  ([a-z]+) +[A-Z]", help_of(), re.MULTILINE):
        for option in re.findall(r"^  (-[\w,-]+)", help_of(command), re.MULTILINE):
            yield from ((f"heddle {command}", name) for name in option.split(","))


def main(program, add=None):
    found = {f"{scope}: {name}" for scope, name in (*cpp_names(), *python_names(), *command_names(program))}
    listed = set(LIST.read_text().splitlines())
    if add == "--add":
        listed |= found
        LIST.write_text("".join(f"{line}\n" for line in sorted(listed)))
    for line in sorted(listed - found):
        print(f"{line} is gone, and programs may use it")
    for line in sorted(found - listed):
        print(f"{line} is new: move it to detail, or document it and run this with --add")
    return found != listed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
