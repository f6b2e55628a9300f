"""Pictures of layouts, atoms, ownerships and shared tiles."""

from __future__ import annotations

import os
from typing import Any

from heddle._algebra import Layout, LayoutLike, Swizzle
from heddle._atoms import CopyAtom, MmaAtom
from heddle._query import notebook_svg, query, require_known
from heddle._solver import Uses

_KEYWORDS = Uses.__optional_keys__ | {
    *("title", "only", "colour", "color", "warp", "step"),
    *("tv", "thread_layout", "value_layout", "copy", "op", "addresses", "stride"),
}


class Picture:
    """What `draw` gives. A notebook shows it, and `print` writes it as text."""

    def __init__(self, subject: str | None, options: dict[str, Any]) -> None:
        self._subject = subject
        self._options = options
        self._text = self._render("text")

    def _render(self, form: str) -> str:
        return str(query("draw", {**self._options, "format": form}, self._subject)["picture"])

    def svg(self) -> str:
        return self._render("svg")

    def html(self) -> str:
        """One interactive page that loads nothing."""
        return self._render("html")

    def latex(self) -> str:
        return self._render("tex")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .svg, .html, .tex or .txt file, whole or not at all."""
        query("draw", {**self._options, "output": os.fspath(path)}, self._subject)

    def __repr__(self) -> str:
        return self._text

    def _repr_svg_(self) -> str | None:
        return notebook_svg(self._subject, **self._options)


def draw(subject: LayoutLike | Swizzle | MmaAtom | CopyAtom | None = None, **options: Any) -> Picture:
    """A picture of a layout, a swizzle or an atom, or of a tile and its uses as they are given to `solve`.

    The other options of `heddle draw` are keywords too: `dtype="f16"` colours a layout by bank, and there are `title`,
    `only`, `colour`, `warp`, `step`, `tv`, `thread_layout`, `value_layout`, `copy`, `op`, `addresses` and `stride`.
    """
    require_known("draw", options, _KEYWORDS)
    if not isinstance(subject, str | Swizzle | MmaAtom | CopyAtom | None):
        subject = Layout(subject)
    return Picture(None if subject is None else str(subject), options)
