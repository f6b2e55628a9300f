"""Ways to break a correct kernel's PTX. Each function gives an edit, which fails if it finds nothing to change."""

import re

GUARD = r"(?:@!?[%\w]+\s+)?"


def replacing(pattern, replacement):
    def edit(ptx):
        edited, count = re.subn(pattern, replacement, ptx)
        assert count > 0, f"the PTX has no {pattern}"
        return edited

    return edit


def without(instruction):
    return replacing(GUARD + re.escape(instruction) + "[^;]*;", "")


def without_mbarrier_waits():
    return replacing(r"mbarrier\.(?:try|test)_wait\S*\s+([%\w]+)[^;]*;", r"setp.eq.u32 \1, 0, 0;")


def with_flipped_bit(descriptor, bit):
    """Flips a bit of the descriptor "A", "B" or "instruction" in every tcgen05.mma."""

    def flip(match):
        operands = match[2].split(",")
        position = {"A": 1, "B": 2, "instruction": 4 if ".sp." in match[1] else 3}[descriptor]
        width = 32 if descriptor == "instruction" else 64
        change = f".reg .b{width} flipped; xor.b{width} flipped, {operands[position]}, {1 << bit};"
        operands[position] = "flipped"
        return f"{{ {change} {match[1]}{','.join(operands)}; }}"

    return replacing(rf"({GUARD}tcgen05\.mma\S+\s)([^;]+);", flip)
