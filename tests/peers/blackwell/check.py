"""Runs a program of CUTLASS's on the emulator, and then broken copies of it, each of which must get its fault.

Usage: check.py ARCH PROGRAM [ARGUMENTS...]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from forms import check_forms
from ptx_edits import with_flipped_bit, without, without_mbarrier_waits

PTX = rb"\.version \d[^\0]*\.entry[^\0]*"
# A name, the instructions that the program must have, the edit, and words that one of the faults must hold.
BREAKAGES = [
    ("no mbarrier waits", "mbarrier.try_wait", without_mbarrier_waits(), "races with|is of .* nothing has written"),
    ("no commit", "tcgen05.commit", without("tcgen05.commit"), "still lacks"),
    ("no wait::ld", "clusterlaunchcontrol tcgen05.wait::ld", without("tcgen05.wait::ld"), "must run tcgen05.wait::ld"),
    ("no copy of scales or metadata", "tcgen05.cp", without("tcgen05.cp"), "nothing has written|sparse metadata"),
    ("no dealloc", "tcgen05.dealloc", without("tcgen05.dealloc"), "leaked"),
    ("a descriptor of wgmma's", "tcgen05.mma", with_flipped_bit("A", 46), "bits 46 to 48"),
    ("a reserved bit", "tcgen05.mma", with_flipped_bit("B", 55), "bits 53 to 60"),
    ("another M", "tcgen05.mma", with_flipped_bit("instruction", 24), "instruction descriptor"),
]


def edited(program, edit):
    """The executable holds its PTX as text. An edit gets the room that it needs from the directives of line numbers."""

    def replace(match):
        ptx = edit(match[0].decode()).encode()
        return re.sub(rb"\.loc\s.*\n", b"", ptx).ljust(len(match[0]))

    changed = re.sub(PTX, replace, program)
    assert changed != program and len(changed) == len(program)
    return changed


def run(arch, command, folder):
    """Gives the status, the output and the messages of the faults."""
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    variables = {"HEDDLE_CHECK_ARCH": arch, "HEDDLE_CHECK_REPORT": str(report)}
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr, [f["message"] for f in json.loads(report.read_text())["faults"]]


def main(arch, program, *arguments):
    with tempfile.TemporaryDirectory() as name:
        folder, original = Path(name), Path(program).read_bytes()
        status, output, faults = run(arch, [program, *arguments], folder)
        # The tutorials end with status 0 whatever they find, and call only an exact result successful.
        exact = re.search(r": right$|^Execution is successful", output, re.MULTILINE)
        assert status == 0 and exact and not faults, "\n".join([output, *faults])
        print("exact, with no fault")
        ptx = b"".join(re.findall(PTX, original)).decode()
        check_forms(Path(program).name.removeprefix("peer_"), ptx)
        broken = folder / "broken"
        broken.touch(0o700)
        for what, instructions, edit, words in BREAKAGES:
            if not all(instruction.encode() in original for instruction in instructions.split()):
                continue
            broken.write_bytes(edited(original, edit))
            _, output, faults = run(arch, [broken, *arguments], folder)
            assert any(re.search(words, fault) for fault in faults), "\n".join([f"{what}: not caught", output, *faults])
            print(f"{what}: caught")


if __name__ == "__main__":
    main(*sys.argv[1:])
