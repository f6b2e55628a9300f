"""Layouts and their algebra. Every answer comes from the C++ functions that kernels use at compile time."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

from heddle import _core

IntTuple: TypeAlias = "int | Sequence[IntTuple]"
Coordinate: TypeAlias = "int | Sequence[Coordinate] | None"
LayoutLike: TypeAlias = "Layout | str | IntTuple"
Tiler: TypeAlias = "Layout | str | int | Sequence[Tiler] | None"

_MAX_DEPTH = 32
_MAX_NOTEBOOK_CELLS = 4096


def _svg(subject: Layout | Swizzle) -> str | None:
    from heddle._query import notebook_svg  # It imports this module.

    return notebook_svg(str(subject))


@dataclass(frozen=True)
class Swizzle:
    """XORs `bits` bits of an offset, from bit `base + shift` up, into those from bit `base` up."""

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        to_value(self)

    def __call__(self, offset: int) -> int:
        result: int = call("at", self, offset)
        return result

    def __str__(self) -> str:
        return f"Sw<{self.bits},{self.base},{self.shift}>"

    def _repr_svg_(self) -> str | None:
        return _svg(self) if 2 ** (self.bits + self.base + abs(self.shift)) <= _MAX_NOTEBOOK_CELLS else None


class Layout:
    """A map from coordinates to offsets. It cannot be changed, and draws itself in a notebook.

    Layout((4, 8), (8, 1)) has a shape and a stride, Layout((4, 8)) is packed with its first mode fastest, and
    Layout("Sw<3,3,3>o(8,64):(64,1)") reads whatever `heddle eval` does. `==` compares the spelling.
    """

    __slots__ = ("_value",)
    _value: _core.Value

    def __init__(self, shape: LayoutLike, stride: IntTuple | None = None) -> None:
        value = to_value(shape)
        if value.kind != "layout" or stride is not None:
            if value.kind not in ("integer", "tuple"):
                raise ValueError(f"expected a shape, but got the {value.kind} {value}")
            value = _core.call("make_layout", [value] if stride is None else [value, to_value(stride)])
        self._value = value

    @property
    def shape(self) -> Any:
        """An integer, or nested tuples of them."""
        return call("shape", self)

    @property
    def stride(self) -> Any:
        return call("stride", self)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return int(call("size", self))

    @property
    def cosize(self) -> int:
        """The length of an array that holds offset 0 and all the others."""
        return int(call("cosize", self))

    @property
    def rank(self) -> int:
        """The number of top-level modes."""
        return int(call("rank", self))

    @property
    def depth(self) -> int:
        return int(call("depth", self))

    @property
    def swizzle(self) -> Swizzle | None:
        swizzle, _ = self._value.contents()
        return Swizzle(*swizzle) if swizzle[0] else None

    @property
    def origin(self) -> int:
        """What is added to every offset, before the swizzle."""
        return int(self._value.contents()[1])

    def unswizzled(self) -> Layout:
        return _layout("unswizzled", self)

    def offsets(self) -> list[int]:
        """The offset of each index in turn."""
        return self._value.offsets()

    def slice(self, *coordinate: Coordinate) -> Layout:
        """Keeps the modes whose entry is None, and fixes the others."""
        return _layout("slice", self, coordinate[0] if len(coordinate) == 1 else coordinate)

    def __call__(self, *coordinate: IntTuple) -> int:
        """The offset of an index, or of a coordinate with one entry for each mode."""
        return int(call("at", self, coordinate[0] if len(coordinate) == 1 else coordinate))

    def __len__(self) -> int:
        return self.rank

    def __getitem__(self, mode: int) -> Layout:
        if not -self.rank <= operator.index(mode) < self.rank:
            raise IndexError(f"a layout of rank {self.rank} has no mode {mode}")
        return _layout("mode", self, mode % self.rank)

    def __iter__(self) -> Iterator[Layout]:
        return (self[mode] for mode in range(self.rank))

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, Layout) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[type[Layout], tuple[str]]:
        return Layout, (str(self),)

    def __str__(self) -> str:
        return str(self._value)

    def __repr__(self) -> str:
        return f"Layout('{self}')"

    def _repr_svg_(self) -> str | None:
        return _svg(self) if self.size <= _MAX_NOTEBOOK_CELLS else None


def to_value(item: object, depth: int = 0) -> _core.Value:
    if isinstance(item, Layout):
        return item._value
    if item is None or isinstance(item, str | Swizzle):
        return _core.evaluate("_" if item is None else str(item), ())
    if isinstance(item, tuple | list):
        if not item or depth == _MAX_DEPTH:
            raise ValueError(f"a tuple needs at least one mode, and nests at most {_MAX_DEPTH} deep")
        return _core.join([to_value(entry, depth + 1) for entry in item])
    if not hasattr(item, "__index__"):
        raise TypeError(f"expected a layout, an integer or a tuple, but got a {type(item).__name__}")
    if abs(number := operator.index(item)) >= 2**63:
        raise ValueError(f"{number} does not fit 64 bits")
    return _core.integer(number)


def _from_value(value: _core.Value) -> Any:
    if value.kind == "layout":
        layout = object.__new__(Layout)
        layout._value = value
        return layout
    return Swizzle(*value.contents()) if value.kind == "swizzle" else value.contents()


def call(function: str, *arguments: object) -> Any:
    return _from_value(_core.call(function, [to_value(argument) for argument in arguments]))


def _layout(function: str, *arguments: object) -> Layout:
    result: Layout = call(function, *arguments)
    return result


def evaluate(expression: str, integers: Sequence[int] = ()) -> Any:
    """The value of what `heddle eval` reads. `integers` stand in for the run-time ints of a pasted CuTe type."""
    return _from_value(_core.evaluate(expression, integers))


def row_major(*extents: IntTuple) -> Layout:
    """Packed, with the last mode fastest."""
    return _layout("row_major", *extents)


def col_major(*extents: IntTuple) -> Layout:
    """Packed, with the first mode fastest."""
    return _layout("col_major", *extents)


def make_layout(*parts: LayoutLike) -> Layout:
    """The tuple of these layouts, or the layout of a shape and perhaps a stride."""
    return _layout("make_layout", *parts)


def append(layout: LayoutLike, last: LayoutLike) -> Layout:
    """The layout's modes, and then one more."""
    return _layout("append", layout, last)


def prepend(layout: LayoutLike, first: LayoutLike) -> Layout:
    """One more mode, and then the layout's."""
    return _layout("prepend", layout, first)


def group(layout: LayoutLike, first: int, end: int) -> Layout:
    """Brackets the modes from `first` up to `end` as one."""
    return _layout("group", layout, first, end)


def flatten(layout: LayoutLike) -> Layout:
    """Without inner parentheses."""
    return _layout("flatten", layout)


def coalesce(layout: LayoutLike) -> Layout:
    """The same offsets in the fewest modes."""
    return _layout("coalesce", layout)


def coalesce_modes(layout: LayoutLike) -> Layout:
    """Coalesces each top-level mode."""
    return _layout("coalesce_modes", layout)


def filter(layout: LayoutLike) -> Layout:
    """Coalesced, without the modes of stride 0."""
    return _layout("filter", layout)


def composition(outer: LayoutLike | Swizzle, inner: Tiler) -> Layout:
    """R with R(c) = outer(inner(c)). A tuple works mode by mode."""
    return _layout("composition", outer if isinstance(outer, Swizzle | str) else Layout(outer), inner)


def complement(layout: LayoutLike, bound: IntTuple | None = None) -> Layout:
    """Where copies of the layout fit without meeting, up to the bound."""
    return _layout("complement", layout) if bound is None else _layout("complement", layout, bound)


def right_inverse(layout: LayoutLike) -> Layout:
    """R with layout(R(i)) = i."""
    return _layout("right_inverse", layout)


def left_inverse(layout: LayoutLike) -> Layout:
    """R with R(layout(i)) = i."""
    return _layout("left_inverse", layout)


def logical_divide(layout: LayoutLike, tiler: Tiler) -> Layout:
    """Cuts into tiles, as ((TM,RM),(TN,RN),L). A tuple divides mode by mode, and None leaves a mode alone."""
    return _layout("logical_divide", layout, tiler)


def zipped_divide(layout: LayoutLike, tiler: Tiler) -> Layout:
    """Cuts into tiles, as ((TM,TN),(RM,RN,L))."""
    return _layout("zipped_divide", layout, tiler)


def tiled_divide(layout: LayoutLike, tiler: Tiler) -> Layout:
    """Cuts into tiles, as ((TM,TN),RM,RN,L)."""
    return _layout("tiled_divide", layout, tiler)


def flat_divide(layout: LayoutLike, tiler: Tiler) -> Layout:
    """Cuts into tiles, as (TM,TN,RM,RN,L)."""
    return _layout("flat_divide", layout, tiler)


def logical_product(block: LayoutLike, tiler: Tiler) -> Layout:
    """Repeats a block, as (block, copies) in each mode."""
    return _layout("logical_product", block, tiler)


def zipped_product(block: LayoutLike, tiler: Tiler) -> Layout:
    """Repeats a block, with the modes arranged as by `zipped_divide`."""
    return _layout("zipped_product", block, tiler)


def tiled_product(block: LayoutLike, tiler: Tiler) -> Layout:
    """Repeats a block, with the modes arranged as by `tiled_divide`."""
    return _layout("tiled_product", block, tiler)


def flat_product(block: LayoutLike, tiler: Tiler) -> Layout:
    """Repeats a block, with the modes arranged as by `flat_divide`."""
    return _layout("flat_product", block, tiler)


def blocked_product(block: LayoutLike, copies: LayoutLike) -> Layout:
    """Blocks side by side."""
    return _layout("blocked_product", block, copies)


def raked_product(block: LayoutLike, copies: LayoutLike) -> Layout:
    """Blocks interleaved."""
    return _layout("raked_product", block, copies)


def tile_to_shape(block: LayoutLike, shape: IntTuple, order: IntTuple | None = None) -> Layout:
    """Blocks that fill a shape, with the first mode fastest unless an order is given."""
    return _layout("tile_to_shape", block, shape, *(() if order is None else (order,)))


@overload
def upcast(layout: Swizzle, factor: int) -> Swizzle: ...
@overload
def upcast(layout: LayoutLike, factor: int) -> Layout: ...
def upcast(layout: LayoutLike | Swizzle, factor: int) -> Any:
    """For elements `factor` times as wide."""
    return call("upcast", layout, factor)


@overload
def downcast(layout: Swizzle, factor: int) -> Swizzle: ...
@overload
def downcast(layout: LayoutLike, factor: int) -> Layout: ...
def downcast(layout: LayoutLike | Swizzle, factor: int) -> Any:
    """For elements `factor` times narrower."""
    return call("downcast", layout, factor)


def idx2crd(index: int, shape: IntTuple) -> Any:
    """The coordinate of an index, nested like the shape."""
    return call("idx2crd", index, shape)


def crd2idx(coordinate: IntTuple, shape: IntTuple, stride: IntTuple | None = None) -> int:
    """The index of a coordinate, or with a stride its offset."""
    return Layout(shape, stride)(coordinate)


def is_injective(layout: LayoutLike) -> bool:
    """Whether all offsets differ."""
    return bool(call("is_injective", layout))


def same_function(first: LayoutLike, second: LayoutLike) -> bool:
    """Whether every index has the same offset in both, whatever the nesting."""
    return bool(call("same_function", first, second))


def max_common_vector(first: LayoutLike, second: LayoutLike) -> int:
    """How many consecutive offsets lie at the same indices in both."""
    return int(call("max_common_vector", first, second))


def to_cute_source(layout: LayoutLike) -> str:
    """The layout as a CuTe type."""
    return str(call("to_cute_source", layout))
