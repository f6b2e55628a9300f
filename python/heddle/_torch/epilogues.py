"""Operators with an epilogue. A schema has no mappings, so its values travel as lists, after their names."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from heddle import _core
from heddle._arrays import with_dtype_names
from heddle._torch import routes
from heddle._torch.autocast import cast_operands
from heddle._torch.definition import (
    Compute,
    Operator,
    define,
    flags_of,
    options_of,
    requires_gradient,
    without_gradient,
)
from heddle._torch.epilogue_backward import ADDEND
from heddle._torch.epilogue_gradients import Broadcasting, Expression, apply_epilogue, unread
from heddle._torch.tensors import LIBRARY, dtype_of, holds_number, mark_changed

# The parameters that several schemas end with.
RESULT_FLAGS = 'ScalarType? out_dtype=None, str family="auto"'
SUM_FLAGS = f'{RESULT_FLAGS}, bool? tf32=None, bool fast_fp8=False, str reduce="auto", str sum_order="repeatable"'


def shape_after(epilogue: str | None, shape: Sequence[int]) -> list[int]:
    """A gated epilogue halves the columns."""
    if not epilogue or not _core.is_gated(epilogue):
        return list(shape)
    torch._check_value(bool(shape) and shape[-1] % 2 == 0, lambda: "a gated epilogue needs an even number of columns")
    return [*shape[:-1], shape[-1] // 2]


@dataclasses.dataclass(frozen=True)
class FusedCall:
    """A call that needs a gradient, of an operator that `define_fused` has made."""

    plain: Operator
    operands: Sequence[Any]
    arrays: dict[str, Tensor]
    numbers: dict[str, float]
    outputs: dict[str, Tensor]
    flags: dict[str, Any]

    def run(self, saved: Mapping[str, Tensor]) -> list[Tensor]:
        """Gives the result and the further outputs as new tensors, and also writes the outputs in `saved`."""
        outputs = {name: x.new_empty(x.shape) for name, x in self.outputs.items()}
        options = {**self.flags, "inputs": {**self.arrays, **self.numbers}, "outputs": {**outputs, **saved}}
        return [call_fused(self.plain.name, self.operands, options), *outputs.values()]

    def deliver(self, outputs: Sequence[Tensor]) -> None:
        """The copies are what puts the caller's tensors into autograd's graph."""
        for tensor, values in zip(self.outputs.values(), outputs, strict=True):
            tensor.copy_(values)


def with_gradient(call: FusedCall, broadcasting: Broadcasting | None = None) -> Tensor:
    """Runs a product and its epilogue, and lets the product's own autograd function do its part."""
    plain, operands, arrays = call.plain, list(call.operands), dict(call.arrays)
    if any(name.startswith(".") for name in (*arrays, *call.outputs)):
        raise NotImplementedError(
            "heddle has no gradient for an epilogue beside out_scale, or a tensor as alpha or beta"
        )
    flags = {keyword: x for keyword, x in call.flags.items() if keyword != "epilogue"}
    like = plain.fake(*operands, **flags)
    dtype = like.dtype if like.dtype.is_floating_point and like.dtype.itemsize > 1 else operands[0].dtype
    form = like.shape, dtype if dtype.itemsize > 1 else torch.float32, like.device
    del like
    # The backward epilogue can add up a bias's gradient as it goes.
    c = operands[2] if plain.has_addend and broadcasting is None and flags.get("beta", 1.0) == 1 else None
    if c is not None and c.dim() == 1 and c.requires_grad:
        arrays[ADDEND], operands[2] = c, None
    product = plain.autograd(lambda: unread(*form), *operands, **flags)  # type: ignore[misc]
    expression = Expression(call.flags.get("epilogue", ""), *form[:2], list(arrays), call.numbers, list(call.outputs))
    result, _, *outputs = apply_epilogue(
        call.run, expression, broadcasting or Broadcasting(), product, *arrays.values()
    )
    call.deliver(outputs)
    return result


def define_fused(plain: Operator, differentiate: Callable[[FusedCall], Tensor] = with_gradient) -> None:
    """Defines an operator with an epilogue's inputs, and a `_saving` form of it that also has outputs.

    `plain` describes it without those. Its kernel gets them as the mappings `inputs` and `outputs`. Its autograd
    function must not look at the result's values.
    """
    operands, flags = plain.parameters.split(", *, ")
    count = len(operands.split(","))

    def kernel(*arguments: Any, **keywords: Any) -> Tensor:
        names, arrays, numbers, *written = arguments[count:]
        values = [*(x.item() if holds_number(x) else x for x in arrays), *numbers]
        inputs, outputs = _named(names, values, *written)
        result = plain.kernel(*arguments[:count], **keywords, inputs=inputs, outputs=outputs)
        mark_changed(outputs.values())
        return result

    def autograd(compute: Compute, *arguments: Any, **keywords: Any) -> Tensor:
        names, arrays, numbers, *outputs = arguments[count:]
        if plain.autograd is not None and not names and not keywords.get("epilogue"):
            return plain.autograd(compute, *arguments[:count], **keywords)
        if not requires_gradient(arguments) or (plain.autograd is None and differentiate is with_gradient):
            return without_gradient("an epilogue", compute, *arguments)
        inputs, written = _named(names, [*arrays, *numbers], *outputs)
        named = list(inputs.items())
        call = FusedCall(
            plain, arguments[:count], dict(named[: len(arrays)]), dict(named[len(arrays) :]), written, keywords
        )
        if any(type(x).__name__ == "DTensor" for x in (*call.operands, *arrays)):
            from heddle._torch.sharding.gradients import run_locally  # DTensor is slow to import.

            return run_locally(call)
        return differentiate(call)

    fused = dataclasses.replace(
        plain,
        kernel=kernel,
        autograd=autograd,
        fake=lambda *arguments, **keywords: plain.fake(*arguments[:count], **keywords),
        flops=lambda *arguments, **keywords: plain.flops(*arguments[:count], **keywords),
    )
    values = f"{operands}, str names, Tensor[] inputs, float[] numbers"
    define(dataclasses.replace(fused, parameters=f"{values}, *, {flags}"))
    # This is an operator of its own, since Inductor fails on an empty list of tensors to write.
    saving = f"{values}, Tensor(a!)[] outputs, *, {flags}"
    define(dataclasses.replace(fused, name=f"{plain.name}_saving", parameters=saving))


def _named(
    names: str, values: Sequence[Any], outputs: Sequence[Tensor] = ()
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    words = names.split(",") if names else []
    if len(words) != len(values) + len(outputs):
        raise ValueError(f"'{names}' does not have one name for each input, number and output")
    inputs = dict(zip(words, values, strict=False))
    written = dict(zip(words[len(values) :], outputs, strict=True))
    if len(inputs) + len(written) != len(words):
        raise ValueError(f"'{names}' gives two inputs, or two outputs, the same name")
    return inputs, written


def with_traced_scalars(options: dict[str, Any]) -> dict[str, Any]:
    """torch.compile sees a NumPy scalar as an array whose value it does not know, so that has to travel as a tensor."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not options:
        return options

    def is_scalar(value: Any) -> bool:
        return isinstance(value, numpy.ndarray) and value.ndim == 0

    def traced(value: Any) -> Any:
        return torch.as_tensor(value).double() if is_scalar(value) else value

    changed = {key: traced(x) if key in ("alpha", "beta", "a_scale", "b_scale") else x for key, x in options.items()}
    if "inputs" in options:
        changed["inputs"] = {name: traced(value) for name, value in options["inputs"].items()}
    for scale in "a_scale", "b_scale":
        if is_scalar(options.get(scale)):
            changed["alpha"] = changed.get("alpha", 1.0) * changed.pop(scale)
    return changed


def typed_flags(options: dict[str, Any]) -> dict[str, Any]:
    return flags_of({key: dtype_of(x) if key in ("out_dtype", "intermediate") else x for key, x in options.items()})


def call_fused(name: str, operands: Sequence[Tensor | None], options: dict[str, Any]) -> Tensor:
    flags = dict(options)
    inputs, outputs = flags.pop("inputs", {}), flags.pop("outputs", {})
    arrays = {word: x for word, x in inputs.items() if isinstance(x, Tensor)}
    numbers = {word: x for word, x in inputs.items() if not isinstance(x, Tensor)}
    values = ",".join([*arrays, *numbers, *outputs]), list(arrays.values()), list(numbers.values())
    if outputs:
        saving = getattr(torch.ops.heddle, f"{name}_saving").default
        return saving(*operands, *values, list(outputs.values()), **typed_flags(flags))
    return getattr(torch.ops.heddle, name).default(*operands, *values, **typed_flags(flags))


def kernel_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An operator's kernel, for a function of the extension whose operands are all factors."""
    return lambda *factors, **flags: function(LIBRARY, *factors, None, with_dtype_names(options_of(flags)))


def run_fused(name: str, factors: Sequence[Tensor], out: Tensor | None, options: dict[str, Any]) -> Tensor:
    """Runs an operation whose operator and function in the extension both have this name."""
    if is_dynamo_compiling():
        options = with_traced_scalars(options)
    tensors = routes.tensors_in(factors, out, options)
    if routes.route_for(tensors) is routes.DIRECT:
        factors = cast_operands(factors)[0] if out is None else factors
        result = getattr(_core, name)(LIBRARY, *factors, out, with_dtype_names(options))
        mark_changed((out, *options.get("outputs", {}).values()))
        return result
    if routes.is_symbolic(tensors):
        return routes.record(run_fused, tensors, name, factors, out, options)
    routes.check_operands(tensors, out, options)
    if out is None:
        return call_fused(name, factors, options)
    routes.refuse_gradient(f"{name} with out=", tensors)
    return routes.deliver(call_fused, (name, factors), out, options)
