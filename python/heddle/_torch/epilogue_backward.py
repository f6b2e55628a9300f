"""heddle::_epilogue_backward, which takes the gradient of an epilogue's result back to `acc` and the inputs.

It is one kernel, and a small one for each sum. The gradient is either given, or is `gradient @ factor`, whose own
epilogue then does the work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from heddle import _core
from heddle._torch.definition import Compute, Operator, define, options_of, without_gradient
from heddle._torch.derivatives import BackwardEpilogue, derivative_of
from heddle._torch.tensors import LIBRARY, holds_number

# An input of this name stands for something that was added to `acc`, and so has acc's gradient.
ADDEND = ".c"


def _fake(
    gradient: Tensor,
    factor: Tensor | None,
    pre: Tensor | None,
    names: str,
    inputs: Sequence[Tensor],
    numbers: Sequence[float],
    seeds: Sequence[Tensor],
    wanted: Sequence[bool],
    *,
    epilogue: str,
    dtype: torch.dtype,
    with_value: bool = False,
    **flags: Any,
) -> list[Tensor]:
    """The gradient of `acc`, those of the wanted inputs, and perhaps the epilogue's own result again."""
    shape = [*gradient.shape] if factor is None else [*gradient.shape[:-1], factor.shape[-1]]
    results = [gradient.new_empty([*shape[:-1], 2 * shape[-1]] if _core.is_gated(epilogue) else shape, dtype=dtype)]
    results += [gradient.new_empty(x.shape, dtype=x.dtype) for x, wants in zip(inputs, wanted, strict=True) if wants]
    return [*results, gradient.new_empty(shape)] if with_value else results


def _choose_view(tensors: Sequence[Tensor], shape: Sequence[int], has_batch: bool) -> Callable[[Tensor], Tensor]:
    """Gives every tensor the same rank. That is 2 if it can be, so that a sum over all the rows is a single one."""
    if len(shape) <= 2 or not (has_batch or any(1 < math.prod(x.shape[:-1]) < math.prod(shape[:-1]) for x in tensors)):
        return lambda x: x.reshape(-1, x.shape[-1] if x.dim() else 1)
    return lambda x: x[(None,) * (len(shape) - x.dim())]


def _kernel(
    gradient: Tensor,
    factor: Tensor | None,
    pre: Tensor | None,
    names: str,
    inputs: Sequence[Tensor],
    numbers: Sequence[float],
    seeds: Sequence[Tensor],
    wanted: Sequence[bool],
    *,
    epilogue: str,
    dtype: torch.dtype,
    with_value: bool = False,
    **flags: Any,
) -> list[Tensor]:
    operands = gradient, factor, pre, names, inputs, numbers, seeds, wanted
    results = _fake(*operands, epilogue=epilogue, dtype=dtype, with_value=with_value)
    if results[0].numel() == 0:
        return [result.zero_() for result in results]
    view = _choose_view([*inputs, *seeds], results[0].shape, factor is not None and factor.dim() > 2)
    of_acc, *others = (view(result) for result in results)
    cols, words = of_acc.shape[-1], names.split(",") if names else []
    values = dict(zip(words, [*(x.item() if holds_number(x) else view(x) for x in inputs), *numbers], strict=False))
    derivative = derivative_of(epilogue, cols, values, words[len(values) :])
    backward = BackwardEpilogue(derivative, cols)
    for index, value in enumerate(values.values()):
        backward.read(f"x{index}", value)
    if pre is not None:
        backward.read("pre", view(pre))

    def run_alone(out: Tensor, terms: Sequence[str], acc: Tensor | None = None) -> None:
        result, options = backward.take_options(out, terms)
        nothing = result.new_empty(*result.shape[:-1], 0, dtype=torch.float16)
        added = {} if acc is None else {"c": acc, "beta": 1.0}
        _core.matmul(LIBRARY, nothing, nothing.new_empty(0, result.shape[-1]), False, result, {**options, **added})

    real = torch.float64 if torch.float64 in (gradient.dtype, *(x.dtype for x in results)) else torch.float32
    for index, (seed, (_, maximum_of)) in enumerate(zip(seeds, derivative.outputs, strict=True)):
        if maximum_of:
            scratch = torch.empty_like(backward.halves(of_acc)[0], dtype=real)
            _share_among_maxima(backward, index, view(seed), maximum_of, scratch, run_alone)
        else:
            backward.read(f"g{index}", view(seed))

    partial_sums = []
    indices = [index for index, wants in enumerate(wanted) if wants]
    for index, target in zip(indices, others, strict=False):
        terms = derivative.of_acc if words[index] == ADDEND else derivative.of_inputs[index]
        is_summed = target.shape[:-1] != of_acc.shape[:-1] or target.shape[-1] == 1
        # The kernel reduces each matrix of a batch, and to no type of 8 bits.
        if is_summed and (target.shape[:-2] != of_acc.shape[:-2] or target.dtype.itemsize == 1):
            partial_sums.append((target, target.new_empty(*of_acc.shape[:-2], *target.shape[-2:], dtype=real)))
            target = partial_sums[-1][1]
        backward.write(target, terms, "sum" if is_summed else "")
    if with_value:
        backward.write(others[-1], [derivative.value])

    if factor is None:
        run_alone(of_acc, derivative.of_acc, view(gradient))
    else:
        result, options = backward.take_options(of_acc, derivative.of_acc)
        _core.matmul(LIBRARY, view(gradient), factor, False, result, {**options_of(flags), **options})
    for target, terms_of_matrices in partial_sums:
        target.copy_(terms_of_matrices.sum_to_size(target.shape))
    return results


def _share_among_maxima(
    backward: BackwardEpilogue,
    index: int,
    seed: Tensor,
    terms: Sequence[str],
    scratch: Tensor,
    run_alone: Callable[[Tensor, Sequence[str]], None],
) -> None:
    """Equal maxima share the gradient, as in torch.amax. They are found again, since the saved values are rounded."""
    maxima, counts = scratch.new_empty(seed.shape), scratch.new_empty(seed.shape)
    halves = ("_gate", "_up") if len(terms) == 2 else ("",)
    backward.write(maxima, terms, "max")
    run_alone(scratch, [""])
    backward.read(f"m{index}", maxima)
    is_maximum = [f"({term}==m{index}{half})" for term, half in zip(terms, halves, strict=True)]
    backward.write(counts, is_maximum, "sum")
    run_alone(scratch, [""])
    backward.read(f"s{index}", seed / counts)
    for half, condition in zip(halves, is_maximum, strict=True):
        backward.steps[f"g{index}{half}"] = f"where({condition},s{index}{half},0)"


def _flops(gradient: Sequence[int], factor: Sequence[int] | None, *others: Any, **flags: Any) -> int:
    return 0 if factor is None else 2 * math.prod(gradient) * factor[-1]


def _autograd(compute: Compute, *operands: Any, **flags: Any) -> Any:
    return list(without_gradient("the gradient of an epilogue", lambda: tuple(compute()), *operands))


EPILOGUE_BACKWARD = define(
    Operator(
        name="_epilogue_backward",
        parameters="Tensor gradient, Tensor? factor, Tensor? pre, str names, Tensor[] inputs, float[] numbers, "
        "Tensor[] seeds, bool[] wanted, *, str epilogue, ScalarType dtype, bool with_value=False, "
        'str family="auto"',
        kernel=_kernel,
        fake=_fake,
        flops=_flops,
        factors=0,
        autograd=_autograd,
        results="Tensor[]",
    )
)
