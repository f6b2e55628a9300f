"""The layer that holds a packed weight, and the plain tensors that it is saved as."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from heddle import _checkpoints, _core
from heddle._operations import linear
from heddle._packed import Form, PackedWeight
from heddle._torch.packed import run_pack, unpack

# Users keep state dicts, so every later release must read this version of them.
_VERSION = 1
_PARTS = "values", "scales", "zeros", "factors", "group_indices"

_DTYPES = {kind: getattr(torch, name) for name, kind in _checkpoints.TYPE_OF_DTYPE.items()}
# Not every release of PyTorch or of safetensors has e8m0.
_DTYPES.update(f32=torch.float32, e8m0=torch.uint8)


def plain_tensors(weight: PackedWeight) -> dict[str, Tensor]:
    """The weight in the order of its rows and columns, with no trace of a kernel. docs/quantized.md has the format."""
    data, form = weight.data, Form(*weight.form)
    kind = _checkpoints.TYPES[form.values]
    saved = {
        "format": torch.tensor([_VERSION, form.n, form.k, form.values, form.sparse, form.group], device=data.device)
    }
    values = unpack(data, form, _DTYPES[kind] if form.sparse else torch.uint8, as_stored=True)
    if kind in ("u4", "e2m1"):
        values = torch.nn.functional.pad(values, (0, form.k % 2))
        values = values[..., ::2] | values[..., 1::2] << 4
    saved["values"] = values.view(_DTYPES.get(kind, torch.uint8))

    def part(index: int, dtype: torch.dtype) -> Tensor:
        start, rows, cols = _core.packed_parts(form)[index]
        return data[start : start + rows * cols * dtype.itemsize].view(dtype).view(rows, cols)

    if form.group:
        saved["scales"] = part(0, _DTYPES[_checkpoints.TYPES[form.scales]])[:, : form.n].T
    if form.zeros:
        saved["zeros"] = part(1, torch.uint8)[:, : form.n].T
    if form.factors:
        saved["factors"] = part(2, torch.float32).T
    if form.permuted:
        saved["group_indices"] = (part(3, torch.int32)[0].argsort() // form.group).int()
    return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in saved.items()}


def from_plain_tensors(saved: dict[str, Tensor], prefix: str) -> PackedWeight:
    version, *numbers = saved["format"].reshape(-1).tolist() or [None]
    if version != _VERSION or len(numbers) != 5:
        raise ValueError(f"{prefix}format has version {version}, but this heddle reads version {_VERSION}")
    source: dict[str, Any] = dict(zip(("n", "k", "type", "sparse", "group"), numbers, strict=True))
    source.update({name: (prefix + name, saved[name]) for name in _PARTS if name in saved})
    if "values" not in saved or bool(source["group"]) != ("scales" in saved):
        raise ValueError(f"{prefix}{'scales' if 'values' in saved else 'values'} is missing, or has no groups to serve")
    if "group_indices" in saved:
        source["group_indices"] = prefix + "group_indices", saved["group_indices"].reshape(-1, 1)
    return PackedWeight(*run_pack({**source, "sparse": bool(source["sparse"]), "packing": _checkpoints.ALONG_K}))


class PackedLinear(torch.nn.Module):  # type: ignore[misc]
    """A linear layer whose weight is a PackedWeight. Its input and its bias get gradients, and the weight is frozen.

    It moves, copies and compiles as any module does, and a change of dtype reaches only the bias. Its state dict holds
    plain tensors with a version, which load into a PackedLinear of the same shape in any format and on any GPU.
    """

    __module__ = "heddle.torch"  # Pickled models then name the public module.

    packed: Tensor

    def __init__(self, weight: PackedWeight, bias: Tensor | None = None) -> None:
        super().__init__()
        if not isinstance(weight, PackedWeight) or not isinstance(weight.data, Tensor) or len(weight.shape) != 2:
            raise TypeError("weight must be one PackedWeight that was made from PyTorch's tensors")
        self.out_features, self.in_features = weight.shape
        if bias is not None and bias.shape != (self.out_features,):
            raise ValueError(f"bias has the shape {tuple(bias.shape)}, but must have ({self.out_features},)")
        self.register_buffer("packed", weight.data, persistent=False)
        self.form = weight.form
        self.bias = bias if bias is None or isinstance(bias, torch.nn.Parameter) else torch.nn.Parameter(bias)

    @property
    def weight(self) -> PackedWeight:
        """The packed weight, on the layer's device."""
        return PackedWeight(self.packed, self.form)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, PackedWeight(self.packed, self.form), self.bias)

    def extra_repr(self) -> str:
        return f"{self.weight}, bias={self.bias is not None}"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_weight_for_pickle": self.weight}  # It carries the version of the bytes.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: x for key, x in state.items() if key != "_weight_for_pickle"})

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.packed.is_meta:
            raise ValueError(f"{prefix}weight is on meta, where it has no values to save")
        destination.update({f"{prefix}weight.{name}": x for name, x in plain_tensors(self.weight).items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = f"{prefix}weight."
        saved = {name: state_dict[own + name] for name in ("format", *_PARTS) if own + name in state_dict}
        if "format" not in saved:
            missing_keys.append(own + "format")
        else:
            keeps_device = self.packed.is_meta or local_metadata.get("assign_to_params_buffers", False)
            try:
                weight = from_plain_tensors(
                    {key: x if keeps_device else x.to(self.packed.device) for key, x in saved.items()}, own
                )
                if weight.shape != self.weight.shape:
                    raise ValueError(
                        f"{prefix}weight has the shape {weight.shape}, but the layer's is {self.weight.shape}"
                    )
            except (TypeError, ValueError) as error:
                error_msgs.append(str(error))
                return
            # A captured graph keeps the address of the bytes, so they stay where they are if they can.
            self.packed = weight.data if keeps_device or weight.form != self.form else self.packed.copy_(weight.data)
            self.form = weight.form
        rest = {
            key: x for key, x in state_dict.items() if key.removeprefix(own) not in saved or not key.startswith(own)
        }
        super()._load_from_state_dict(rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
