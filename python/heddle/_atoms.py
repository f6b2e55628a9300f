"""Instructions as layouts, and who holds what under a tiled MMA."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from heddle import _core
from heddle._algebra import Layout, LayoutLike, Tiler, from_core
from heddle._requests import notebook_svg, tile_request


@dataclass(frozen=True)
class MmaAtom:
    """One multiply. Each layout maps (thread, value) to row + rows*col, where A is MxK, B is NxK and C is MxN."""

    name: str
    shape_mnk: tuple[int, int, int]
    threads: int
    a: Layout
    b: Layout | None
    """None for wgmma and tcgen05.mma, which read B from shared memory."""
    c: Layout
    spelling: str
    """The name that was asked for, which may say more: CuTe's _SS puts a wgmma's A in shared memory."""
    e: Layout | None = None
    """The M x K/4 metadata of a sparse atom, whose `a` has only the M x K/2 that are kept."""

    def __str__(self) -> str:
        return self.spelling

    def _repr_svg_(self) -> str | None:
        return notebook_svg(self.spelling)


@dataclass(frozen=True)
class CopyAtom:
    """One load or store. Each layout maps (thread, bit) to 1024*matrix + 128*row + bit.

    The bits of tensor memory are counted along each lane in turn.
    """

    name: str
    threads: int
    src_bits: Layout
    dst_bits: Layout

    def __str__(self) -> str:
        return self.name

    def _repr_svg_(self) -> str | None:
        return notebook_svg(self.name)


def _with_layouts(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: from_core(value) if isinstance(value, _core.Layout) else value for name, value in fields.items()}


def atoms() -> list[str]:
    """The name of every instruction."""
    return _core.all_atom_names()


def atom(name: str) -> MmaAtom | CopyAtom:
    """An instruction, by heddle's name, its PTX spelling or CuTe's name."""
    found = _with_layouts(_core.atom(name))
    return CopyAtom(**found) if "src_bits" in found else MmaAtom(**found, spelling=name)


@dataclass(frozen=True)
class Partition:
    """Which thread holds each element of a tile."""

    tile: tuple[int, int]
    threads: int
    tv: Layout
    """(thread, value) -> row + rows*col."""
    terms: int
    """How many threads hold a term of each sum. Above 1, they have to be reduced."""

    def coords(self, thread: int) -> list[tuple[int, int]]:
        """The thread's (row, col) pairs, in the order of its values."""
        if not 0 <= thread < self.threads:
            raise IndexError(f"the threads are 0 to {self.threads - 1}, not {thread}")
        rows = self.tile[0]
        return [(index % rows, index // rows) for index in self.tv.slice(thread, None).offsets()]

    def _repr_svg_(self) -> str | None:
        return notebook_svg(tv=self.tv, tile=self.tile)


def partition(
    mma: MmaAtom | str,
    operand: Literal["A", "B", "C"],
    *,
    atoms: LayoutLike | None = None,
    permutation: Tiler = None,
    tile: Sequence[int] | str | None = None,
    source: str | None = None,
    define: Mapping[str, object] | None = None,
) -> Partition:
    """One operand under a tiled MMA.

    `atoms` is the grid of atoms, such as (2, 2, 1), and `permutation` has a layout or None for each of M, N and K.
    Without `tile`, it is the least that the tiled MMA covers. `mma` may also be a tiled MMA that `source` declares, as
    for `evaluate`.
    """
    tiling = {"mma": mma, "operand": operand, "atoms": atoms, "permutation": permutation, "tile": tile}
    request = tile_request({**tiling, "source": source, "define": define})
    return Partition(**_with_layouts(_core.partition(request)))
