"""The rules of docs/architecture.md for what may include what."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADER_ROOMS = ["layout", "atom", "solve", "ptx", "tile", "kernel"]
SOURCE_ROOMS = ["emulator", "runtime", "checker", "ops", "harness", "draw", "analysis", "cli"]
HOST_ROOMS = HEADER_ROOMS[:3]
KERNEL_ROOMS = ["schedule", "load", "mainloop", "epilogue", "store", "gemm", "chain", "conv", "attention"]
OPS_ROOMS = ["core", "expression", "gemm", "chain", "conv", "grouped", "attention"]

# These stand in for the standard library, which NVRTC lacks, or read the table of types. None makes a kernel faster.
PLAIN_HELPERS = {
    *("Either", "Mutable", "Unsigned", "same"),
    *("floor_log2", "gcd", "greater", "is_power_of_two", "lesser"),
    *("bytes_of", "elements_in", "is_fp8", "opposite"),
}


def sources(folder):
    found = sorted(path for path in (ROOT / folder).rglob("*") if path.suffix in {".hpp", ".cpp", ".cuh", ".cu"})
    assert found, f"{folder} has no sources"
    return found


def includes(folder):
    """Pairs of a file and a path that it includes in quotes."""
    for path in sources(folder):
        for included in re.findall(r'^\s*#\s*include "(.+?)"', path.read_text(), re.MULTILINE):
            yield str(path.relative_to(ROOT)), included


def code_of(path):
    """The text without comments, strings and directives."""
    return re.sub(
        r"""//.*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'\\?.'|^#(?:.*\\\n)*.*""", "", path.read_text(), flags=re.MULTILINE
    )


def namespace_members(code):
    """Pairs of a name that a namespace declares, and whether that namespace is a `detail`."""
    scopes = []  # The name of each open namespace, or None for any other brace.
    for statement, end in re.findall(r"([^{};]*)([{};])", code):
        opened = re.search(r"\bnamespace ([\w:]+)\s*$", statement) if end == "{" else None
        if not opened and None not in scopes:
            head, count = statement, 1
            while count:
                head, count = re.subn(r"<[^<>]*>|\b(?:requires|decltype|alignas)\s*\([^()]*\)", " ", head)
            named = re.search(
                r"\b(?:struct|class|concept|using|enum(?: class)?) (\w+)|\b([^\W\d]\w*)\s*(?:[(=\[]|$)", head
            )
            if named and named[2] not in {"requires", "decltype", "static_assert"}:
                yield named[1] or named[2], any("detail" in scope for scope in scopes)
        if end == "{":
            scopes.append(opened and opened[1])
        elif end == "}":
            scopes.pop()


def foreign_names(code):
    """The names that the code uses, other than as members, and does not declare. A declared name follows a type."""
    declared = re.findall(r"(?<![\w:])(\w+)(?:<[^;{}]*?>|::\w+)*[&*]? (?=(\w+))", code)
    no_types = {"return", "const", "constexpr", "else", "inline", "static", "typename", "HEDDLE_DEVICE", "template"}
    own = {name for before, name in declared if before not in no_types}
    return set(re.findall(r"(?<![.\w])(?<!->)(?:(?<=detail::)|(?<!::)(?<!template ))\w+", code)) - own


class Includes(unittest.TestCase):
    def assert_only(self, folder, allowed):
        wrong = [f"{file} includes {included}" for file, included in includes(folder) if not allowed(included)]
        self.assertEqual(wrong, [])

    def test_every_folder_is_a_room(self):
        for parent, rooms in ("include/heddle", HEADER_ROOMS), ("src", SOURCE_ROOMS):
            self.assertCountEqual([path.name for path in (ROOT / parent).iterdir() if path.is_dir()], rooms)

    def test_headers_use_only_the_rooms_before_theirs(self):
        for count, room in enumerate(HEADER_ROOMS, 1):
            before = tuple(f"heddle/{earlier}/" for earlier in HEADER_ROOMS[:count])
            self.assert_only(f"include/heddle/{room}", lambda path, before=before: path.startswith(before))

    def test_sources_use_only_the_rooms_before_theirs(self):
        for count, room in enumerate(SOURCE_ROOMS, 1):
            later = tuple(f"{name}/" for name in SOURCE_ROOMS[count:])
            self.assert_only(f"src/{room}", lambda path, later=later: not path.startswith(later) and ".." not in path)

    def test_the_rooms_within_the_kernels_and_the_operations_keep_their_order(self):
        for folder, prefix, rooms in ("include/", "heddle/kernel", KERNEL_ROOMS), ("src/", "ops", OPS_ROOMS):
            self.assertCountEqual([path.name for path in (ROOT / folder / prefix).iterdir() if path.is_dir()], rooms)
            for count, room in enumerate(rooms, 1):
                later = tuple(f"{prefix}/{name}/" for name in rooms[count:])
                self.assert_only(f"{folder}{prefix}/{room}", lambda path, later=later: not path.startswith(later))

    def test_what_the_kernels_rooms_share_uses_none_of_them(self):
        """A header beside the rooms that does include one only keeps a released path, and no room may include it."""
        pairs = list(includes("include/heddle/kernel"))
        old_paths = {file for file, included in pairs if file.count("/") == 3 and included.count("/") == 3}
        self.assertEqual([pair for pair in pairs if f"include/{pair[1]}" in old_paths], [])

    def test_kernels_take_only_plain_helpers_from_the_detail_below_them(self):
        below = [path for room in HEADER_ROOMS[:-1] for path in sources(f"include/heddle/{room}")]
        kernels = [*sources("include/heddle/kernel"), ROOT / "include/heddle/launch_gemm.cuh"]
        members = {member for path in below for member in namespace_members(code_of(path))}
        private = {name for name, in_detail in members if in_detail and (name, False) not in members}
        private -= {name for path in kernels for name, _ in namespace_members(code_of(path))}
        taken = {name: path.name for path in kernels for name in foreign_names(code_of(path)) & private}
        self.assertEqual({name: file for name, file in taken.items() if name not in PLAIN_HELPERS}, {})
        self.assertGreater(len(taken), len(PLAIN_HELPERS) // 2, "the helpers that are in use were not found")

    def test_analysis_needs_no_gpu_prints_nothing_and_knows_no_option(self):
        self.assert_only("src/analysis", lambda path: not path.startswith(("emulator/", "ops/", "harness/")))
        for path in sources("src/analysis"):
            self.assertNotRegex(
                path.read_text(), r'\b(printf|puts|fputs|print|cout|cerr)\b[( ]+["<s]|"[^"\n]*--[a-z]', path
            )

    def test_python_reaches_the_commands_only_to_run_the_program(self):
        found = [pair for pair in includes("python/src") if pair[1].startswith("cli/")]
        self.assertEqual(found, [("python/src/module.cpp", "cli/program.hpp")])

    def test_installed_headers_use_nothing_that_is_not_installed(self):
        self.assert_only("include", lambda path: (ROOT / "include" / path).is_file())

    def test_the_emulator_is_independent_of_the_headers_that_it_checks(self):
        self.assert_only("src/emulator", lambda path: not path.startswith("heddle/"))

    def test_inline_ptx_knows_nothing_of_atoms_or_the_solver(self):
        self.assert_only("include/heddle/ptx", lambda path: not path.startswith(("heddle/atom/", "heddle/solve/")))

    def test_host_code_includes_no_device_code(self):
        for folder in "include", "src", "python/src":
            for file, included in includes(folder):
                self.assertFalse(file.endswith("pp") and included.endswith(".cuh"), f"{file} includes {included}")
        for room in HOST_ROOMS:
            self.assertEqual({path.suffix for path in sources(f"include/heddle/{room}")}, {".hpp"})

    def test_inline_ptx_is_in_one_room(self):
        for path in sources("include") + sources("examples"):
            self.assertTrue(
                path.parent.name == "ptx" or not re.search(r"\basm\b( volatile)?\(", path.read_text()), path
            )

    def test_kernels_and_examples_use_the_tile_api_and_not_what_is_under_it(self):
        for path in sources("include/heddle/kernel") + sources("examples"):
            self.assertNotIn("ptx::", path.read_text(), path)
        for path in sources("examples"):
            self.assertNotIn("detail::", path.read_text(), path)


if __name__ == "__main__":
    unittest.main()
