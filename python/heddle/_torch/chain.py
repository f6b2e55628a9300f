"""heddle::chain, two products in one kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from heddle import _core
from heddle._torch.definition import Operator, options_of, single_level
from heddle._torch.epilogue_gradients import PRE_ACTIVATION, Expression, Gradients, save, saved, zero_if_none
from heddle._torch.epilogues import RESULT_FLAGS, FusedCall, define_fused, kernel_of, run_fused, shape_after
from heddle._torch.matmul import factors_of, gradients_of_factors, product_flops, product_shape
from heddle._torch.tensors import DTYPES, factor_dtype_name


def run_chain(x: Tensor, w0: Tensor, w1: Tensor, out: Tensor | None, options: dict[str, Any]) -> Tensor:
    return run_fused("chain", (x, w0, w1), out, options)


def _hidden_shape(x: Sequence[int], w0: Sequence[int], first: str | None) -> list[int]:
    """A vector's product is one row, even where the weights' batch gives it more dimensions."""
    return shape_after(first, product_shape((1, *x) if len(x) == 1 else x, w0))


def _fake(x: Tensor, w0: Tensor, w1: Tensor, **flags: Any) -> Tensor:
    if w0.dim() < 2 or w1.dim() < 2:
        raise ValueError("w0 and w1 need at least two dimensions")
    dtypes = x.dtype, w0.dtype, flags.get("intermediate") or x.dtype, w1.dtype
    dtype = flags.get("out_dtype") or DTYPES[_core.chain_dtype(*map(factor_dtype_name, dtypes))]
    hidden = _hidden_shape(x.shape, w0.shape, flags.get("first"))
    shape = shape_after(flags.get("second"), product_shape(hidden, w1.shape))
    return x.new_empty(shape if x.dim() > 1 else [*shape[:-2], shape[-1]], dtype=dtype)


def _flops(x: Sequence[int], w0: Sequence[int], w1: Sequence[int], **flags: Any) -> int:
    return product_flops(x, w0) + product_flops(_hidden_shape(x, w0, flags.get("first")), w1)


class _Chain(torch.autograd.Function):  # type: ignore[misc]
    """Saves the pre-activations and not the intermediate, which the backward pass works out again.

    The product that gives the intermediate's gradient has the first epilogue's derivative as its own epilogue.
    """

    @staticmethod
    def forward(
        context: Any, call: FusedCall, both: Sequence[Expression], x: Tensor, w0: Tensor, w1: Tensor, *arrays: Tensor
    ) -> Gradients:
        _, needs_w0, needs_w1, *wanted = context.needs_input_grad[2:]
        needs = both[0].needs(arrays, wanted, with_value=needs_w1), both[1].needs(arrays, wanted)
        pre = [
            x.new_empty(each.shape, dtype=each.dtype) if needs_pre else None
            for each, (needs_pre, _) in zip(both, needs, strict=True)
        ]
        # An expression that is empty has no outputs.
        texts = {
            name: each.text for name, each, kept in zip(("first", "second"), both, pre, strict=True) if kept is not None
        }
        result, *outputs = dataclasses.replace(call, flags={**call.flags, **texts}).run(
            {f"{PRE_ACTIVATION}{index}": kept for index, kept in enumerate(pre) if kept is not None}
        )
        is_read = [one or other for one, other in zip(needs[0][1], needs[1][1], strict=True)]
        save(context, [x if needs_w0 else None, w0, w1, *pre], arrays, is_read)
        context.both, context.x_shape, context.family = both, x.shape, call.flags.get("family", "auto")
        context.result = result.shape, both[1].dtype, result.device
        return result, *pre, *outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor | None, *others: Tensor | None) -> Gradients:
        (x, w0, w1, *pre), arrays = saved(context)
        (first, second), seeds = context.both, others[2:]
        needs_x, _, needs_w1, *wanted = context.needs_input_grad[2:]
        options = options_of({"family": context.family, "tf32": False})
        (of_second,), by_second = second.backward(zero_if_none(gradient, context.result), pre[1], arrays, seeds, wanted)
        of_second = of_second.to(w1.dtype)
        (of_first, *hidden), by_first = first.backward(
            of_second, pre[0], arrays, seeds, wanted, w1.mT, with_value=needs_w1, family=context.family
        )
        of_w1 = None
        if needs_w1:
            factors = factors_of(hidden[0].shape, w1)
            of_w1 = gradients_of_factors(hidden.pop(), None, of_second, factors, options)[1]
        of_x, of_w0 = gradients_of_factors(
            x, w0 if needs_x else None, of_first, factors_of(context.x_shape, w0), options
        )
        of_arrays = [
            one
            if other is None
            else other
            if one is None
            else one.sum_to_size(array.shape) + other.sum_to_size(array.shape)
            for one, other, array in zip(by_first, by_second, arrays, strict=True)
        ]
        return None, None, of_x, of_w0, of_w1, *of_arrays

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> None:
        raise NotImplementedError("heddle has no forward-mode gradient for chain")


_apply_chain: Any = single_level(_Chain)


def _with_gradient(call: FusedCall) -> Tensor:
    x, w0, w1 = call.operands
    if min(w0.dtype.itemsize, w1.dtype.itemsize) == 1:
        raise NotImplementedError("heddle has no gradient for a chain of 8-bit inputs")
    if x.dim() == 1 and max(w0.dim(), w1.dim()) > 2:
        raise NotImplementedError("heddle has no gradient for a chain of a vector and a batch; make the vector one row")
    like = _fake(x, w0, w1, **call.flags)
    rows, dtype = like.shape[:-1], like.dtype if like.dtype.is_floating_point and like.dtype.itemsize > 1 else w1.dtype
    del like
    names = list(call.arrays), call.numbers, list(call.outputs)
    first = Expression(call.flags.get("first") or "acc", (*rows, w0.shape[-1]), w0.dtype, *names)
    second = Expression(call.flags.get("second") or "acc", (*rows, w1.shape[-1]), dtype, *names)
    result, _, _, *outputs = _apply_chain(call, (first, second), x, w0, w1, *call.arrays.values())
    call.deliver(outputs)
    return result


define_fused(
    Operator(
        name="chain",
        parameters='Tensor x, Tensor w0, Tensor w1, *, str first="", str second="", ScalarType? intermediate=None, '
        f'str route="auto", {RESULT_FLAGS}',
        kernel=kernel_of(_core.chain),
        fake=_fake,
        flops=_flops,
        factors=3,
    ),
    _with_gradient,
)
