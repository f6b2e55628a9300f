"""The layer that holds a packed weight, and the plain tensors that it is saved as."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from heddle import _checkpoints, _core
from heddle._operations import linear
from heddle._packed import Form, PackedWeight
from heddle._torch.packed import run_pack, unpack

# Users keep state dicts, so every later release must read this version of them.
_VERSION = 1
# A model of transformers' says with this that it saves such tensors.
QUANTIZATION_CONFIG = {"quant_method": "heddle", "version": _VERSION}
PARTS = "values", "scales", "zeros", "factors", "group_indices"
_BY_ROW = PARTS[:4]

_DTYPES = {kind: getattr(torch, name) for name, kind in _checkpoints.TYPE_OF_DTYPE.items()}
# Not every release of PyTorch or of safetensors has e8m0.
_DTYPES.update(f32=torch.float32, e8m0=torch.uint8)


def plain_tensors(weight: PackedWeight) -> dict[str, Tensor]:
    """The weight in the order of its rows and columns, with no trace of a kernel. docs/quantized.md has the format."""
    data, form = weight.data, Form(*weight.form)
    if data.dim() == 2:
        each = [plain_tensors(PackedWeight(one, weight.form)) for one in data]
        return {
            name: x if name == "format" else torch.stack([one[name] for one in each]) for name, x in each[0].items()
        }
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
    source.update({name: (prefix + name, saved[name]) for name in PARTS if name in saved})
    if "values" not in saved or bool(source["group"]) != ("scales" in saved):
        raise ValueError(f"{prefix}{'scales' if 'values' in saved else 'values'} is missing, or has no groups to serve")
    if "group_indices" in saved:
        source["group_indices"] = prefix + "group_indices", torch.atleast_2d(saved["group_indices"]).flatten(0, -2).T
    return PackedWeight(*run_pack({**source, "sparse": bool(source["sparse"]), "packing": _checkpoints.ALONG_K}))


def check_alike(one: PackedWeight, other: PackedWeight) -> None:
    if one.form != other.form:
        raise ValueError(f"it is a {other}, but must be like the {one} that it goes with")


def stacked(weights: Sequence[PackedWeight]) -> PackedWeight:
    """The weights are all alike."""
    return PackedWeight(torch.stack([weight.data for weight in weights]), weights[0].form)


def joined(weights: Sequence[PackedWeight]) -> PackedWeight:
    """One weight with the rows of all."""
    if len(weights) == 1:
        return weights[0]
    for weight in weights:
        check_alike(weights[0], weight)
    first, *_ = each = [plain_tensors(weight) for weight in weights]
    if "group_indices" in first and not all(torch.equal(x["group_indices"], first["group_indices"]) for x in each):
        raise ValueError("its columns are in another order than those of the weight that it is joined to")
    saved = {**first, **{name: torch.cat([x[name] for x in each]) for name in _BY_ROW if name in first}}
    saved["format"][1] *= len(weights)
    return from_plain_tensors(saved, "")


def with_rows(weight: PackedWeight, reorder: Callable[[Tensor], Tensor]) -> PackedWeight:
    saved = plain_tensors(weight)
    return from_plain_tensors({name: reorder(x) if name in _BY_ROW else x for name, x in saved.items()}, "")


def is_conv1d(module: torch.nn.Module) -> bool:
    """Whether it is GPT-2's linear layer, as transformers has it or as `accelerate` leaves it."""
    homes = "transformers.pytorch_utils", "heddle._torch.hf.conv1d"
    return type(module).__name__ == "Conv1D" and type(module).__module__ in homes


def become(module: torch.nn.Module, new: torch.nn.Module) -> None:
    """Makes the module what `new` is, in place, so that its parents, its hooks and its mode stay."""
    kept = vars(torch.nn.Module()).keys() - {"_parameters", "_buffers", "_non_persistent_buffers_set", "_modules"}
    state = {**vars(new.train(module.training)), **{name: vars(module)[name] for name in kept}}
    vars(module).clear()
    vars(module).update(state)
    module.__class__ = type(new)


class PackedLinear(torch.nn.Module):  # type: ignore[misc]
    """A linear layer whose weight is a PackedWeight. Its input and its bias get gradients, and the weight is frozen.

    It moves, copies and compiles as any module does, and a change of dtype reaches only the bias. Its state dict holds
    plain tensors with a version, which load into a PackedLinear of the same shape in any format and on any GPU.
    """

    __module__ = "heddle.torch"  # Pickled models then name the public module.

    _RANK = 2

    packed: Tensor

    def __init__(self, weight: PackedWeight, bias: Tensor | None = None) -> None:
        super().__init__()
        is_packed = isinstance(weight, PackedWeight) and isinstance(weight.data, Tensor)
        if not is_packed or len(weight.shape) != self._RANK:
            kind = "one PackedWeight" if self._RANK == 2 else "a stack of packed weights"
            raise TypeError(f"weight must be {kind} that was made from PyTorch's tensors")
        self.out_features, self.in_features = weight.shape[-2:]
        if bias is not None and bias.shape != weight.shape[:-1]:
            raise ValueError(f"bias has the shape {tuple(bias.shape)}, but must have {weight.shape[:-1]}")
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
        self.packed = state["_weight_for_pickle"].data  # Older bytes have been brought up to date there.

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
        saved = {name: state_dict[own + name] for name in ("format", *PARTS) if own + name in state_dict}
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
