"""Grouped products, and the layer that is made of them. torch.compile traces this file, so it keeps to plain Python."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from heddle._backends import backend_for
from heddle._operations import Array, Options, given_options, is_number, matmul, settled_options
from heddle._packed import PackedWeight

if TYPE_CHECKING:
    from typing_extensions import Unpack


def grouped_matmul(
    a: Array,
    b: Array | PackedWeight,
    offsets: Array | None = None,
    *,
    counts: Array | None = None,
    bias: Array | None = None,
    a_rows: Array | None = None,
    d_rows: Array | None = None,
    keep_rest: bool = False,
    expected_size: int | None = None,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """A product for each of G groups, in one launch, as torch.nn.functional.grouped_mm has it.

    `offsets` is int32 or int64, on the arrays' device, and says where each group ends. The host never reads it.

    M x K by G x K x N       gives M x N, and the groups divide the rows.
    G x M x K by K x N       gives M x N, and the groups divide the columns.
    M x K by K x N           gives G x M x N, and the groups divide K.
    G x M x K by G x K x N   gives G x M x N. With `counts`, only so many rows of each matrix are used.

    b may also be a stack of packed weights, each of which is N x K and stands for its transpose.

    What belongs to no group is zeros. `matmul` describes the other keywords, and c, a scale or an input of the epilogue
    with three dimensions has a matrix for each group.

    bias           G x N, with a row for each group. It takes the place of c.
    a_rows         Contiguous int32. Row i of the product is made of this row of a, or of zeros if there is none.
    d_rows         The same. Row i of the product goes to this row of `out`, or nowhere.
    keep_rest      Leaves what belongs to no group as `out` has it, which saves writing it.
    expected_size  About how large a group is, if the groups leave much unused. It only guides the choice of a kernel.
    """
    first: Any = a
    both_batches = getattr(first, "ndim", None) == 3 and (isinstance(b, PackedWeight) or getattr(b, "ndim", None) == 3)
    if both_batches and offsets is not None:
        raise ValueError("a and b both have a matrix for each group, so they take counts and not offsets")
    if not both_batches and (offsets is None or counts is not None):
        raise ValueError("grouped_matmul() needs offsets, unless a and b both have three dimensions")
    if out is None and (d_rows is not None or keep_rest):
        raise ValueError("d_rows and keep_rest leave rows unwritten, so they need out")
    if bias is not None:
        if options.get("c") is not None or options.get("beta") is not None:
            raise TypeError("grouped_matmul() takes bias in the place of c and beta")
        rows: Any = bias
        options["c"] = rows.reshape(rows.shape[0], 1, rows.shape[1]) if rows.ndim == 2 else rows
    if offsets is None and counts is None and a_rows is None and d_rows is None:
        if isinstance(b, PackedWeight):
            raise ValueError("with a stack of packed weights, grouped_matmul() needs offsets or counts")
        return matmul(a, b, out=out, **options)
    settled = settled_options("grouped_matmul", options, out)
    for keyword in "alpha", "beta":
        if not is_number(settled.get(keyword, 1)):
            raise TypeError(f"{keyword} must be a number; for one on the device, use a_scale or an epilogue")
    settled.update(given_options({"a_rows": a_rows, "d_rows": d_rows, "expected_size": expected_size}))
    if keep_rest:
        settled["keep_rest"] = True
    ends = counts if both_batches else offsets
    result: Array
    if isinstance(b, PackedWeight):
        result = backend_for(a).run_packed_product(a, b.data, out, {**settled, "form": b.form, "offsets": ends})
    else:
        result = backend_for(a).run_grouped_matmul(a, b, ends, out, settled)
    return result


def moe(
    x: Array,
    gate_up: Array | PackedWeight,
    down: Array | PackedWeight,
    experts: Array,
    weights: Array,
    *,
    activation: str = "swiglu",
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    transposed: bool = False,
    interleaved: bool = False,
    out: Array | None = None,
    out_dtype: Any = None,
    sum_order: Literal["repeatable", "batch_invariant"] = "repeatable",
    kernel: Literal["auto", "ampere", "hopper", "blackwell"] = "auto",
) -> Array:
    """A mixture-of-experts layer, from the router's choices to the weighted sum.

    Row t is the sum over j of weights[t, j] * activation(x[t] @ gate_up[e].T) @ down[e].T, where e is experts[t, j].
    An e that is not from 0 to E - 1 adds nothing. x is T x H, gate_up is E x 2I x H with the gate half first, down is
    E x H x I, and the last two are T x top. `experts` is int32 or int64. The two weights may be stacks of packed ones.

    activation     A function of the epilogues, such as "geglu" or "relu", or an expression of `acc`. Unless it is
                   gated, gate_up is E x I x H.
    gate_up_bias   E x 2I, added before the activation.
    down_bias      E x H, added before the routing weight.
    transposed     Takes gate_up as E x H x 2I and down as E x I x H.
    interleaved    Takes the gate as the even columns of the first product, and the up half as the odd ones.
    sum_order      With "batch_invariant", the bits of a token's result do not depend on the other tokens.
    """
    if not isinstance(activation, str):
        raise TypeError(f"activation is a {type(activation).__name__}, but must be a name or an expression")
    options = {
        "activation": f"{activation}(acc)" if activation.isidentifier() and activation != "acc" else activation,
        "gate_up_bias": gate_up_bias,
        "down_bias": down_bias,
        "transposed": bool(transposed),
        "interleaved": bool(interleaved),
        "out_dtype": out_dtype,
        "sum_order": sum_order,
        "kernel": kernel,
    }
    result: Array
    if isinstance(gate_up, PackedWeight) and isinstance(down, PackedWeight) and not transposed:
        forms = {**given_options(options), "gate_up_form": gate_up.form, "down_form": down.form}
        result = backend_for(x).run_packed_moe((x, gate_up.data, down.data, experts, weights), out, forms)
    elif isinstance(gate_up, PackedWeight) or isinstance(down, PackedWeight):
        raise TypeError("gate_up and down are both packed or neither is, and packed weights are never transposed")
    else:
        result = backend_for(x).run_moe((x, gate_up, down, experts, weights), out, given_options(options))
    return result
