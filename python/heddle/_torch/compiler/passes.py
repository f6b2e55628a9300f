"""heddle's passes as Inductor takes them: after any of the user's, and with a key for its cache."""

from __future__ import annotations

import functools
import hashlib
import pathlib
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph

from heddle import _core, _operations
from heddle._torch.compiler import attention, convolutions, fusion, lowering, warm_up  # noqa: F401  For its lowering

_ON_CPU = "heddle_on_cpu"


def settings_for(mode: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Inductor's settings for this mode and these options, with heddle's passes among them."""
    on_cpu = options.get(_ON_CPU, False)
    if not isinstance(on_cpu, bool):
        raise TypeError(f"the option {_ON_CPU} is {on_cpu!r}, but must be True or False")
    others = {name: value for name, value in options.items() if name != _ON_CPU}
    settings: dict[str, Any] = torch._TorchCompileInductorWrapper(mode, others, None).config
    for hook, run in (
        ("joint_custom_post_pass", _run_on_joint_graph),
        ("post_grad_custom_post_pass", _run_on_each_graph),
    ):
        settings[hook] = _Pass(run, on_cpu, settings.get(hook, getattr(config, hook)))
    return settings


def _run_on_joint_graph(graph: Graph, on_cpu: bool) -> None:
    attention.run(graph, on_cpu)
    convolutions.save_images_once(graph)


def _run_on_each_graph(graph: Graph, on_cpu: bool) -> None:
    fusion.run(graph, on_cpu)
    warm_up.start(*warm_up.calls_of(graph))


class _Pass(CustomGraphPass):  # type: ignore[misc]
    def __init__(self, run: Callable[[Graph, bool], None], on_cpu: bool, users_passes: Any) -> None:
        self.run, self.on_cpu = run, on_cpu
        self.earlier = (
            list(users_passes) if isinstance(users_passes, (list, tuple)) else [users_passes] * bool(users_passes)
        )

    def __call__(self, graph: Graph) -> None:
        for earlier in self.earlier:
            earlier(graph)
        self.run(graph, self.on_cpu)

    def uuid(self) -> tuple[Any, ...] | None:
        """None keeps the graph out of the cache, as a user's pass without a key would have done."""
        keys = [earlier.uuid() if isinstance(earlier, CustomGraphPass) else None for earlier in self.earlier]
        return (_digest_of_sources(), self.on_cpu, _operations.emulated_arch, *keys) if all(keys) else None


@functools.cache
def _digest_of_sources() -> str:
    """Cached code calls into these files, and what they chose is in it."""
    digest = hashlib.sha256(_core.version.encode())
    for path in sorted(pathlib.Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
