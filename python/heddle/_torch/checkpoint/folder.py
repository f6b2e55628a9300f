"""The files of a checkpoint. Every error names the file, and the tensor if it is about one."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

_MOST_JSON_BYTES = 64 << 20
_MOST_JSON_DEPTH = 64
_INDEX = "model.safetensors.index.json"


def read_json(file: Path) -> dict[str, Any]:
    """The object that the file holds."""
    if not file.is_file():
        raise FileNotFoundError(f"{file}: there is no such file")
    if file.stat().st_size > _MOST_JSON_BYTES:
        raise ValueError(f"{file}: it is larger than {_MOST_JSON_BYTES >> 20} MiB")
    too_deep = f"{file}: it is nested more than {_MOST_JSON_DEPTH} deep"
    try:
        content = json.loads(file.read_bytes(), object_hook=_special_float)
    except RecursionError:
        raise ValueError(too_deep) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{file}: it is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{file}: it does not hold a JSON object")
    level: list[Any] = [content]
    for _ in range(_MOST_JSON_DEPTH):
        level = [x for each in level for x in (each.values() if isinstance(each, dict) else each) if _nests(x)]
    if level:
        raise ValueError(too_deep)
    return content


def _nests(value: Any) -> bool:
    return isinstance(value, (dict, list))


def _special_float(fields: dict[str, Any]) -> Any:
    """JSON has no infinity, so transformers writes one as {"__float__": "Infinity"}."""
    return float(fields["__float__"]) if list(fields) == ["__float__"] else fields


class Folder:
    """Opening one reads the headers of all its files of tensors, so a missing or truncated shard is found at once."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not self.path.is_dir():
            raise FileNotFoundError(
                f"{self.path}: there is no such folder; for a model on the Hub, huggingface_hub.snapshot_download "
                "gives one"
            )
        self.config_file = self.path / "config.json"
        self.config = read_json(self.config_file)
        self._opened: dict[Path, Any] = {}
        # The file that lists all the tensors, and the file of each.
        self.listing, self.files = self._find_tensors()

    def read(self, name: str) -> Tensor:
        try:
            return self._opened[self.files[name]].get_tensor(name)
        except (SafetensorError, RuntimeError, AttributeError) as error:  # The last is for a dtype that PyTorch lacks.
            raise self.error(name, f"it cannot be read: {error}") from None

    def error(self, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.files.get(name, self.listing)}: {name}: {problem}")

    def _find_tensors(self) -> tuple[Path, dict[str, Path]]:
        single, index = self.path / "model.safetensors", self.path / _INDEX
        if single.exists() or not index.exists():
            # Older tools named the one file after their settings.
            found = [single] if single.exists() else sorted(self.path.glob("[!.]*.safetensors"))
            if len(found) != 1:
                raise FileNotFoundError(f"{self.path}: there is neither model.safetensors nor {_INDEX}")
            return found[0], dict.fromkeys(self._open(found[0]), found[0])

        shard_of = read_json(index).get("weight_map")
        if not isinstance(shard_of, dict):
            raise ValueError(f"{index}: it has no weight_map from tensors to files")
        contents: dict[str, set[str]] = {}
        for name, shard in shard_of.items():
            if not isinstance(shard, str) or Path(shard).name != shard or shard in ("", "..") or "\0" in shard:
                raise ValueError(f"{index}: {name}: {shard!r} is not the name of a file in this folder")
            if shard not in contents:
                if not (self.path / shard).is_file():
                    raise FileNotFoundError(f"{self.path / shard}: {name}: there is no such file")
                contents[shard] = set(self._open(self.path / shard))
            if name not in contents[shard]:
                raise ValueError(f"{self.path / shard}: {name}: it is missing, though {_INDEX} places it here")
        # A tensor that the index has lost is still loaded, as transformers would load it.
        files = {name: self.path / shard for shard, names in contents.items() for name in sorted(names)}
        return index, {**files, **{name: self.path / shard for name, shard in shard_of.items()}}

    def _open(self, file: Path) -> list[str]:
        try:
            self._opened[file] = safe_open(file, "pt")
        except (SafetensorError, OSError) as error:
            raise ValueError(f"{file}: it is damaged, incomplete or not safetensors: {error}") from None
        return list(self._opened[file].keys())
