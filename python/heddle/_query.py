"""Asks the code behind the commands, in this process, so that Python and the command line never disagree."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from heddle import _core
from heddle._algebra import to_value
from heddle._arrays import dtype_name

# Where a keyword differs from its option by more than its dashes.
_OPTIONS = {"global_order": "global", "accesses": "access", "loads": "load", "stores": "store", "dtype": "type"}
_KEYWORDS = {option: keyword for keyword, option in _OPTIONS.items()}


def _texts(keyword: str, value: Any) -> list[str]:
    """The keyword's value as the option takes it, once for each time that the option is given."""
    if keyword == "accesses":
        return [each if isinstance(each, str) else f"{each[0]}={to_value(each[1])}" for each in _listed(value)]
    if keyword in ("loads", "stores", "only"):
        return [_texts("", each)[0] for each in _listed(value)]
    if keyword == "dtype":
        return [dtype_name(value)]
    if not isinstance(value, tuple | list):
        return [str(value)]
    if keyword in ("tile", "addresses"):
        return [",".join(map(str, value))]
    return [str(to_value(value))]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _in_keywords(message: str) -> str:
    def keyword(match: re.Match[str]) -> str:
        return _KEYWORDS.get(match[1], match[1].replace("-", "_"))

    message = re.sub(r" \(see heddle \w+ --help\)", "", message).replace("`heddle atom`", "heddle.atoms()")
    return re.sub(r"(?<![\w'-])--([a-z][a-z-]*)", keyword, message)


def query(command: str, options: Mapping[str, Any], subject: str | None = None) -> dict[str, Any]:
    words = []
    for keyword, value in options.items():
        option = "--" + _OPTIONS.get(keyword, keyword.replace("_", "-"))
        if value is True:
            words.append(option)
        elif value is not None and value is not False:
            texts = _texts(keyword, value)
            if "" in texts:
                raise ValueError(f"{keyword} is empty")
            words += [f"{option}={text}" for text in texts]
    try:
        answer: dict[str, Any] = json.loads(_core.query(command, words if subject is None else [*words, "--", subject]))
    except ValueError as error:
        raise ValueError(_in_keywords(str(error))) from None
    return answer


def require_known(function: str, options: Mapping[str, Any], known: frozenset[str]) -> None:
    for keyword in options:
        if keyword not in known:
            raise TypeError(f"{function}() got an unexpected keyword argument '{keyword}'")


def notebook_svg(subject: str | None = None, **options: object) -> str | None:
    """None for what is too large to draw, so that a notebook shows the text alone."""
    try:
        return str(query("draw", {**options, "format": "svg"}, subject)["picture"])
    except ValueError:
        return None
