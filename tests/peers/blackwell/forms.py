"""Holds forms.txt to the peers: each instruction that it credits to a kernel must be in that kernel's PTX."""

import re
from pathlib import Path


def form_of(instruction):
    """Its words in any order, without counts of registers, a tensor's rank, defaults, hints or the choice of fp8."""
    words = instruction.replace("e5m2", "e4m3").split(".")
    return tuple(sorted(word for word in words if not re.fullmatch(r"x\d+|\dd|tile|block32|L2::cache_hint", word)))


def check_forms(peer, ptx):
    lines = (line.split() for line in Path(__file__).with_suffix(".txt").read_text().splitlines())
    present = {form_of(instruction) for instruction in set(re.findall(r"[a-z]\w+(?:\.[\w:]+)+", ptx))}
    missing = [words[1] for words in lines if words[:1] == [peer] and form_of(words[1]) not in present]
    assert not missing, f"forms.txt credits {peer} with {missing}"
