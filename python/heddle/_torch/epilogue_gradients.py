"""Autograd through an epilogue: what the forward pass saves, and what the backward pass need not compute."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from heddle._torch.definition import single_level
from heddle._torch.derivatives import Derivative, derivative_of
from heddle._torch.epilogue_backward import ADDEND, EPILOGUE_BACKWARD

# A further output of this name gets `acc` with whatever is added to it before anything else uses it.
PRE_ACTIVATION = ".pre"

Gradients = Sequence["Tensor | None"]


def unread(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor that takes no memory, for where only a shape and a dtype matter."""
    return torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device)


@dataclasses.dataclass(frozen=True)
class Expression:
    """One epilogue of a call. The names are those of the whole call, which may have two."""

    text: str
    shape: Sequence[int]  # That of the product.
    dtype: torch.dtype  # That of the pre-activation, and of its gradient.
    arrays: Sequence[str]
    numbers: Mapping[str, float]
    outputs: Sequence[str]

    def _derivative(self, arrays: Sequence[Tensor], seeded: Sequence[str]) -> Derivative:
        inputs = {**dict(zip(self.arrays, arrays, strict=True)), **self.numbers}
        return derivative_of(self.text, self.shape[-1] if self.shape else 1, inputs, seeded)

    def needs(
        self, arrays: Sequence[Tensor], wanted: Sequence[bool], with_value: bool = False
    ) -> tuple[bool, list[bool]]:
        """Whether the backward pass may read the pre-activation, and each array."""
        derivative = self._derivative(arrays, self.outputs)
        names = [*derivative.of_acc, *(name for _, maximum_of in derivative.outputs for name in maximum_of)]
        names += [name for terms, wants in zip(derivative.of_inputs, wanted, strict=False) if wants for name in terms]
        read = derivative.reads([*names, derivative.value] if with_value else names)
        return "pre" in read, [f"x{index}" in read for index in range(len(arrays))]

    def backward(
        self,
        gradient: Tensor,
        pre: Tensor | None,
        arrays: Sequence[Tensor],
        seeds: Gradients,
        wanted: Sequence[bool],
        factor: Tensor | None = None,
        **flags: Any,
    ) -> tuple[list[Tensor], Gradients]:
        """Gives acc's gradient, followed by the result if `flags` ask for it, and then each array's gradient."""
        assigned = [halves > 0 for halves, _ in self._derivative(arrays, self.outputs).outputs]
        seeded = {
            name: seed
            for name, seed, is_own in zip(self.outputs, seeds, assigned, strict=True)
            if is_own and seed is not None
        }
        derivative = self._derivative(arrays, list(seeded))
        terms = [
            (derivative.of_acc if name == ADDEND else of_input) if wants else []
            for name, of_input, wants in zip(self.arrays, derivative.of_inputs, wanted, strict=False)
        ]
        # A gradient that is passed on unchanged needs no kernel. Autograd sums it over any axes that were broadcast.
        is_given = [factor is None and each == ["g"] for each in terms]
        is_of_acc = [
            each == derivative.of_acc and x.shape == tuple(self.shape) for each, x in zip(terms, arrays, strict=True)
        ]
        computed = [
            any(each) and not (one or other) for each, one, other in zip(terms, is_given, is_of_acc, strict=True)
        ]
        if factor is None and derivative.of_acc == ["g"] and not any(computed):
            results = [gradient.to(self.dtype)]
        else:
            names = ",".join([*self.arrays, *self.numbers, *seeded])
            values = list(arrays), list(self.numbers.values()), list(seeded.values())
            with torch._C._DisableAutocast():
                results = EPILOGUE_BACKWARD(
                    gradient, factor, pre, names, *values, computed, epilogue=self.text, dtype=self.dtype, **flags
                )
        of_arrays = [
            results.pop(1).to(x.device) if is_computed else gradient if given else results[0] if shared else None
            for x, is_computed, given, shared in zip(arrays, computed, is_given, is_of_acc, strict=True)
        ]
        return results, of_arrays


def save(context: Any, others: Gradients, arrays: Sequence[Tensor], is_read: Sequence[bool]) -> None:
    """Saves `others`, and of the arrays only those that the backward pass reads."""
    context.set_materialize_grads(False)
    context.save_for_backward(*others, *[x if reads else None for x, reads in zip(arrays, is_read, strict=True)])
    context.forms = [(x.shape, x.dtype, x.device) for x in arrays]


def saved(context: Any) -> tuple[Sequence[Any], list[Tensor]]:
    tensors = context.saved_tensors
    count = len(tensors) - len(context.forms)
    arrays = [unread(*form) if x is None else x for x, form in zip(tensors[count:], context.forms, strict=True)]
    return tensors[:count], arrays


def zero_if_none(gradient: Tensor | None, form: tuple[Sequence[int], torch.dtype, torch.device]) -> Tensor:
    """The result has no gradient if only further outputs were used."""
    shape, dtype, device = form
    return torch.zeros((), dtype=dtype, device=device).expand(shape) if gradient is None else gradient


class Broadcasting:
    """How an epilogue's arrays are laid over its product. A grouped product has a way of its own."""

    def spread(self, array: Tensor) -> Tensor:
        """An array that broadcasts as in NumPy."""
        return array

    def collect(self, gradient: Tensor, array: Tensor) -> Tensor:
        """The array's gradient, from that of what `spread` gave."""
        return gradient


# Runs the call with these further outputs beside new ones for the caller's, and gives its result and then those.
Run = Callable[[Mapping[str, Tensor]], Sequence[Tensor]]


class _Epilogue(torch.autograd.Function):  # type: ignore[misc]
    """Runs the whole call, but stands in the graph only for the epilogue.

    `product` has no values. It has come out of the plain product's own autograd function, which so gets acc's gradient.
    """

    @staticmethod
    def forward(
        context: Any, run: Run, expression: Expression, broadcasting: Broadcasting, product: Tensor, *arrays: Tensor
    ) -> tuple[Tensor | None, ...]:
        needs_pre, is_read = expression.needs(arrays, context.needs_input_grad[4:])
        pre = product.new_empty(product.shape) if needs_pre else None
        result, *outputs = run({} if pre is None else {PRE_ACTIVATION: pre})
        save(context, [pre], arrays, is_read)
        context.expression, context.broadcasting = expression, broadcasting
        context.result = result.shape, product.dtype, product.device
        # As an output, the pre-activation makes a second derivative an error, where it would otherwise be wrong.
        return result, pre, *outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor | None, _: None, *seeds: Tensor | None) -> Gradients:
        (pre,), arrays = saved(context)
        spread = [context.broadcasting.spread(x) for x in arrays]
        (of_acc,), of_spread = context.expression.backward(
            zero_if_none(gradient, context.result), pre, spread, seeds, context.needs_input_grad[4:]
        )
        pairs = zip(of_spread, arrays, strict=True)
        return None, None, None, of_acc, *[g if g is None else context.broadcasting.collect(g, x) for g, x in pairs]

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> None:
        raise NotImplementedError("heddle has no forward-mode gradient for an epilogue")


apply_epilogue: Callable[..., Any] = single_level(_Epilogue)
