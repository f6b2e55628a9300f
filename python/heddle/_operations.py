"""The operations on arrays. torch.compile traces this file, so it keeps to plain Python and has no state."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from heddle import _core
from heddle._backends import backend_for
from heddle._packed import PackedWeight

if TYPE_CHECKING:
    from typing_extensions import Unpack

Array = TypeVar("Array")


class Options(TypedDict, total=False):
    """The keywords of `matmul`, which describes them."""

    out_dtype: Any
    alpha: Any
    beta: Any
    c: Any
    a_scale: Any
    b_scale: Any
    out_scale: Any
    epilogue: str | None
    inputs: Mapping[str, Any] | None
    outputs: Mapping[str, Any] | None
    tf32: bool | None
    fast_fp8: bool
    reduce: Literal["auto", "none", "sliced", "split", "stream"]
    sum_order: Literal["repeatable", "batch_invariant", "atomic"]
    kernel: Literal["auto", "ampere", "hopper", "blackwell"]


_KEYWORDS = tuple(Options.__annotations__)


def is_number(value: object) -> bool:
    return isinstance(value, (float, int, numbers.Real))


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is None, and with an epilogue's numbers as floats."""
    given = {keyword: value for keyword, value in options.items() if value is not None}
    if "inputs" in given:
        given["inputs"] = {name: float(x) if is_number(x) else x for name, x in given["inputs"].items()}
    for switch in "tf32", "fast_fp8":
        if switch in given:
            given[switch] = bool(given[switch])
    if "outputs" in given:
        given["outputs"] = dict(given["outputs"])
    return given


def _known(function: str, options: Mapping[str, Any], keywords: Sequence[str]) -> dict[str, Any]:
    for keyword in options:
        if keyword not in keywords:
            raise TypeError(f"{function}() got an unexpected keyword argument '{keyword}'")
    return given_options(options)


def settled_options(function: str, options: Mapping[str, Any], out: object) -> dict[str, Any]:
    """With `beta` wherever there is a `c`, and with scales that are numbers in `alpha`."""
    settled = _known(function, options, _KEYWORDS)
    if "c" in settled:
        settled["beta"] = settled.get("beta", 1.0)
    elif "beta" in settled:
        beta = settled.pop("beta")
        if out is not None and not (is_number(beta) and beta == 0):
            settled.update(c=out, beta=beta)
        elif beta != 0:
            raise ValueError("beta needs c, or out with its old values")
    if "out_scale" in settled:  # Every route knows how to write outputs, and no expression can spell this name.
        settled["outputs"] = {**settled.get("outputs", {}), ".scale": settled.pop("out_scale")}
    for scale in ("a_scale", "b_scale"):
        if scale in settled and is_number(settled[scale]):
            settled["alpha"] = settled.get("alpha", 1.0) * float(settled.pop(scale))
    return settled


def matmul(a: Array, b: Array, *, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """alpha * a_scale * b_scale * (a @ b) + beta * c, with vectors and batches as in torch.matmul.

    The arrays come from one library, and may be any views. On a GPU the work is queued on the library's current stream.
    On the CPU the same kernels run on the emulator. The first call of each kind compiles, in about a second.

    out        Where to write. By default a new dense array.
    out_dtype  By default that of `out`, or of a. 8-bit integers give int32, or float32 when an array scales them.
    alpha      A number, 1 by default. It and beta may be tensors of one element, which get gradients.
    c, beta    An array that broadcasts to the result, and its factor: 1 by default. With beta alone, c is `out`.
    a_scale    A number, or an array with one value or one for each row of a. With fp8 it may be M x ceil(K / 128).
    b_scale    The same for the columns of b. With fp8 it may be ceil(K / 128) by N, or by ceil(N / 128).
               On Blackwell both may be microscales, M x ceil(K / 32) and ceil(K / 32) x N of float8_e8m0fnu. Factors of
               float4_e2m1fn_x2 need those, or a float8_e4m3fn for each 16, and give bfloat16 by default.
    out_scale  An array of M x ceil(N / 128). The result is then quantised as by `quantize`, and this gets its scales.
    epilogue   An expression of `acc`, which is the sum above, such as "gelu(acc + bias)" or "swiglu(acc)".
    inputs     Its other names: numbers, and arrays that broadcast to the result.
    outputs    Arrays that receive the values which it names, as in "pre = acc + bias; gelu(pre)". One that is given
               `sum(x)` or `max(x)` broadcasts to the result, and gets the reduction over the axes that it lacks.
    tf32       Lets float32 inputs be rounded to tf32. For PyTorch's CUDA tensors the default is PyTorch's setting.
    fast_fp8   Leaves all of K to the tensor cores, whose fp8 sums keep 14 bits.
    sum_order  "repeatable" (the default), "batch_invariant" or "atomic": what is promised of the last bits.
    reduce     Who shares K: "auto", "none", "sliced", "split" or "stream".
    kernel     "auto", "ampere", "hopper" or "blackwell".
    """
    if isinstance(b, PackedWeight):
        raise TypeError("a PackedWeight is N x K, so it goes to linear(), grouped_matmul() or moe()")
    result: Array = backend_for(a).run_matmul(
        a, b, False, out, settled_options("matmul", options, out) if options else {}
    )
    return result


def _as_for_matmul(b_scale: Any, weight: Any) -> Any:
    """A linear layer's scales are laid out as its weight is. A single row has always meant one for each output."""
    if getattr(b_scale, "ndim", 0) < 2 or getattr(weight, "shape", ())[-2:-1] == ():
        return b_scale
    is_row = b_scale.shape[-2] == 1 and b_scale.shape[-1] in (1, weight.shape[-2])
    return b_scale if is_row else b_scale.swapaxes(-1, -2)


def linear(
    x: Array,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    out: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """x @ weight.T + bias, as torch.nn.functional.linear has it. The weight may be a PackedWeight.

    The bias is `matmul`'s c. `b_scale` is laid out as the weight is: N x 1, or with fp8 blocks ceil(N / 128) or N by
    ceil(K / 128), or with microscales N by the blocks of K. The rest is as for `matmul`.
    """
    if not options:
        settled = {} if bias is None else {"c": bias, "beta": 1.0}
    elif "c" in options or "beta" in options:
        raise TypeError("linear() takes bias in the place of c and beta; an epilogue can add a residual")
    else:
        settled = settled_options("linear", {**options, "c": bias}, out)
        if "b_scale" in settled:
            settled["b_scale"] = _as_for_matmul(settled["b_scale"], weight)
    result: Array
    if isinstance(weight, PackedWeight):
        result = backend_for(x).run_packed_product(x, weight.data, out, {**settled, "form": weight.form})
    else:
        result = backend_for(x).run_matmul(x, weight, True, out, settled)
    return result


def _with_bias(name: str, bias: object, inputs: dict[str, Any]) -> str:
    """The expression of the sum and its bias, which joins the inputs under a name that the caller has not taken."""
    if bias is None:
        return "acc"
    while name in inputs:
        name += "_"
    inputs[name] = bias
    return f"acc + {name}"


def chain(
    x: Array,
    w0: Array,
    w1: Array,
    *,
    activation: str | None = None,
    b0: Array | None = None,
    b1: Array | None = None,
    first: str | None = None,
    second: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Array] | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    intermediate: Any = None,
    route: Literal["auto", "registers", "shared_memory", "two_gemms"] = "auto",
    kernel: Literal["auto", "ampere", "hopper", "blackwell"] = "auto",
) -> Array:
    """activation(x @ w0 + b0) @ w1 + b1, in one kernel wherever that is faster than two.

    `activation` is a function of the epilogues, such as "gelu" or "swiglu". Or give whole expressions as `first` and
    `second`; each gets the `inputs` and `outputs` that it names. `intermediate` is the dtype that the first result is
    rounded to, by default x's, and `route` is where it waits. The rest is as for `matmul`.
    """
    if first is not None and (activation is not None or b0 is not None):
        raise TypeError("chain() takes first in the place of activation and b0")
    if second is not None and b1 is not None:
        raise TypeError("chain() takes second in the place of b1")
    if activation is not None and not activation.isidentifier():
        raise ValueError(f"activation is {activation!r}, but must be a function's name; first takes an expression")
    named = dict(inputs or {})
    if activation is not None or b0 is not None:
        first = f"{activation or ''}({_with_bias('b0', b0, named)})"
    if b1 is not None:
        second = _with_bias("b1", b1, named)
    options = {
        "first": first,
        "second": second,
        "inputs": named,
        "outputs": outputs,
        "out_dtype": out_dtype,
        "intermediate": intermediate,
        "route": route,
        "kernel": kernel,
    }
    result: Array = backend_for(x).run_chain(x, w0, w1, out, given_options(options))
    return result


def _per_axis(numbers: int | Sequence[int]) -> list[int]:
    listed: Sequence[Any] = numbers if isinstance(numbers, (tuple, list)) else [numbers]
    # An operator's schema takes no NumPy integer, which torch.compile sees as an array.
    return [operator.index(x) if hasattr(x, "dtype") else x for x in listed]


class ConvOptions(TypedDict, total=False):
    """Keywords that the gradients of `conv` share with it."""

    out_dtype: Any
    tf32: bool
    fast_fp8: bool
    reduce: Literal["auto", "none", "sliced", "split", "stream"]
    sum_order: Literal["repeatable", "batch_invariant", "atomic"]
    kernel: Literal["auto", "ampere", "hopper", "blackwell"]


class FusedConvOptions(ConvOptions, total=False):
    epilogue: str | None
    inputs: Mapping[str, Any] | None
    outputs: Mapping[str, Any] | None


_CONV_KEYWORDS = tuple(ConvOptions.__annotations__)
_FUSED_CONV_KEYWORDS = tuple(FusedConvOptions.__annotations__)


def _windows(
    stride: int | Sequence[int], padding: int | Sequence[int], dilation: int | Sequence[int], groups: int
) -> dict[str, Any]:
    return {
        "stride": _per_axis(stride),
        "padding": _per_axis(padding),
        "dilation": _per_axis(dilation),
        "groups": operator.index(groups) if hasattr(groups, "dtype") else groups,
    }


def conv(
    x: Array,
    w: Array,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    epilogue: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Array] | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    tf32: bool = False,
    fast_fp8: bool = False,
    reduce: Literal["auto", "none", "sliced", "split", "stream"] = "auto",
    sum_order: Literal["repeatable", "batch_invariant", "atomic"] = "repeatable",
    kernel: Literal["auto", "ampere", "hopper", "blackwell"] = "auto",
    groups: int = 1,
    gather: Array | None = None,
    scatter: Array | None = None,
    output_rows: int | None = None,
) -> Array:
    """Convolution with 1 to 3 spatial axes, channels last.

    In 2D, x is N x H x W x C, w is K x R x S x C/groups and the result is N x P x Q x K. A view whose channels are not
    side by side is copied first. `stride`, `padding` and `dilation` have one number, or one for each spatial axis. The
    other keywords are as for `matmul`, but for those of sparse data, with which there is no gradient:

    gather        An int32 grid N x H x W, with each pixel's row of x, which is then a table of rows x C. A pixel whose
                  index names no row is zeros.
    scatter       The same for the result, which is then a table of `output_rows` x K. Rows that no index names
                  are zeros.
    """
    if output_rows is not None and scatter is None:
        raise TypeError("output_rows goes with scatter")
    if output_rows is None and scatter is not None and out is not None:
        output_rows = out.shape[0]  # type: ignore[attr-defined]
    options = {
        **_windows(stride, padding, dilation, groups),
        "epilogue": epilogue,
        "inputs": inputs,
        "outputs": outputs,
        "out_dtype": out_dtype,
        "tf32": tf32,
        "fast_fp8": fast_fp8,
        "reduce": reduce,
        "sum_order": sum_order,
        "kernel": kernel,
        "gather": gather,
        "scatter": scatter,
        "output_rows": output_rows,
    }
    result: Array = backend_for(x).run_conv("conv", x, w, out, given_options(options))
    return result


def conv_input_gradient(
    dy: Array,
    w: Array,
    size: Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    out: Array | None = None,
    **options: Unpack[FusedConvOptions],
) -> Array:
    """The gradient of `conv` for x, whose spatial extents are `size`, from the gradient of its result.

    The keywords are those of `conv`. An epilogue's inputs broadcast to the shape of x.
    """
    given = _known("conv_input_gradient", options, _FUSED_CONV_KEYWORDS)
    given.update(_windows(stride, padding, dilation, groups), size=_per_axis(size))
    result: Array = backend_for(dy).run_conv("conv_input_gradient", dy, w, out, given)
    return result


def conv_weight_gradient(
    x: Array,
    dy: Array,
    size: Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    out: Array | None = None,
    **options: Unpack[ConvOptions],
) -> Array:
    """The gradient of `conv` for w, whose spatial extents are `size`. It has `conv`'s keywords but no epilogue."""
    given = _known("conv_weight_gradient", options, _CONV_KEYWORDS)
    given.update(_windows(stride, padding, dilation, groups), size=_per_axis(size))
    result: Array = backend_for(x).run_conv("conv_weight_gradient", x, dy, out, given)
    return result


def conv_transpose(
    x: Array,
    w: Array,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    out: Array | None = None,
    **options: Unpack[FusedConvOptions],
) -> Array:
    """Transposed convolution, channels last. In 2D, x is N x H x W x C and w is C x R x S x K/groups.

    `output_padding`, which is less than the stride, adds pixels to the end of each axis. The rest is as for `conv`.
    """
    extents, taps = (tuple(each.shape[1:-1]) for each in (x, w))  # type: ignore[attr-defined]
    if len(extents) != len(taps):
        raise ValueError(f"x has {len(extents)} spatial axes, but w has {len(taps)}")
    axes = []
    for name, given in (
        ("stride", stride),
        ("padding", padding),
        ("dilation", dilation),
        ("output_padding", output_padding),
    ):
        listed = _per_axis(given)
        if len(listed) not in (1, len(extents)):
            raise ValueError(f"{name} has {len(listed)} numbers, but x has {len(extents)} spatial axes")
        axes.append(listed * len(extents) if len(listed) == 1 else listed)
    size = []
    for extent, count, step, cut, apart, extra in zip(extents, taps, *axes, strict=True):
        if not 0 <= extra < max(step, 1):
            raise ValueError(f"output_padding is {extra}, but must be from 0 to below the stride of {step}")
        size.append((extent - 1) * step - 2 * cut + (count - 1) * apart + extra + 1)
    _known("conv_transpose", options, _FUSED_CONV_KEYWORDS)
    return conv_input_gradient(
        x, w, size, stride=stride, padding=padding, dilation=dilation, groups=groups, out=out, **options
    )


emulated_arch = "sm_90"


def configure_emulator(
    arch: Literal["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"] = "sm_90", *, checks: bool = False
) -> None:
    """Sets the GPU that arrays on the CPU are run as. With `checks`, a race or an uninitialised read is an error."""
    if arch not in ("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"):
        raise ValueError(
            f"arch is {arch!r}, but must be one of 'sm_80', 'sm_86', 'sm_89', 'sm_90', 'sm_100' and 'sm_120'"
        )
    global emulated_arch
    _core.configure_emulator(int(arch[3:]), bool(checks))
    emulated_arch = arch
