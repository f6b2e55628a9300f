"""Loads a quantised checkpoint of transformers' onto packed layers.

`folder` reads the files, `formats` makes a PackedWeight of a layer's tensors, `plan` finds where in the model each
tensor goes, and `load` builds the model. Only the last two import transformers.
"""

from __future__ import annotations

import os
from typing import Any

import torch

from heddle import _warm_up
from heddle._torch.accelerate import why_not_transformers


def load_quantized(
    folder: str | os.PathLike[str],
    *,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
    model_class: Any = None,
    attn_implementation: str | None = None,
    progress: _warm_up.Progress = True,
) -> Any:
    """The accelerated model of a transformers folder of safetensors, with its quantised weights packed, in eval mode.

    The format is GPTQ, AWQ, compressed-tensors, MXFP4 or fp8, or what `save_pretrained` wrote for a packed model. One
    layer is read at a time. Activations stay in `dtype`, whatever the checkpoint says of them. A checkpoint that is
    damaged or unsupported raises ValueError, which names the file and the tensor. No code in the folder is run.

    device        By default the current GPU, or else the CPU.
    dtype         torch.float16 or torch.bfloat16. By default the checkpoint's if it is one of those, or else bfloat16.
    model_class   A model of transformers' or an Auto class. By default, the architecture that config.json names.
    progress      Whether to report on standard error, or a function to be told how many layers are done, of how many.
    """
    if dtype not in (None, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype is {dtype!r}, but must be torch.float16, torch.bfloat16 or None")
    place = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if place.type not in ("cuda", "cpu"):
        raise ValueError(f"device is {place}, but must be a GPU or the CPU")
    import transformers  # noqa: F401  It is optional, and slow to import.

    if reason := why_not_transformers():
        raise ImportError(reason)
    from heddle._torch.checkpoint.load import load

    report = _warm_up.reporter(progress, "loaded", "layers")
    return load(folder, place, dtype, model_class, attn_implementation, report)
