"""What `accelerate` does to the models of Hugging Face's transformers. Importing this fills that library's registries.

A config says which registered function its modules call, and models may share a config. So a function runs heddle only
for a module that carries its mark, and gives every other call to the implementation that the config named before.
Pickled models name the classes of those marks, which is how loading one fills the registries: they must not move.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch

from heddle._torch.hf import attention, batching, conv1d, experts  # noqa: F401  `batching` installs itself.
from heddle._torch.hf.configs import modules_by_config


def accelerate(model: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, str]]:
    """Yields the modules that it had to leave, each with the reason."""
    yield from conv1d.accelerate(model)
    for config, modules in modules_by_config(model):
        yield from attention.accelerate(config, modules)
        yield from experts.accelerate(config, modules)


def restore(model: torch.nn.Module) -> None:
    conv1d.restore(model)
    for config, modules in modules_by_config(model):
        attention.restore(config, modules)
        experts.restore(config, modules)
