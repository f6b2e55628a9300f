"""The operations on arrays. torch.compile traces this file, so it keeps to plain Python and has no state."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from heddle import _arrays, _core

if TYPE_CHECKING:
    from typing_extensions import Unpack

Array = TypeVar("Array")


class Options(TypedDict, total=False):
    """The keywords of `matmul`, which describes them."""

    out_dtype: Any
    alpha: float
    beta: float
    c: Any
    a_scale: Any
    b_scale: Any
    epilogue: str | None
    inputs: Mapping[str, Any] | None
    outputs: Mapping[str, Any] | None
    tf32: bool | None
    fast_fp8: bool
    reduce: Literal["auto", "none", "sliced", "split", "stream"]
    order: Literal["repeatable", "batch_invariant", "atomic"]
    kernel: Literal["auto", "ampere", "hopper"]


_KEYWORDS = tuple(Options.__annotations__)


def _is_number(value: object) -> bool:
    return isinstance(value, (float, int)) or (not hasattr(value, "__dlpack__") and isinstance(value, numbers.Real))


def _settled(function: str, given: Mapping[str, Any], out: object) -> dict[str, Any]:
    """The options without those that are None, with `beta` wherever there is a `c`, and with numbers as floats."""
    options = {}
    for keyword, value in given.items():
        if keyword not in _KEYWORDS:
            raise TypeError(f"{function}() got an unexpected keyword argument '{keyword}'")
        if value is not None:
            options[keyword] = value
    if "c" in options:
        options["beta"] = options.get("beta", 1.0)
    elif options.get("beta", 0) != 0:
        if out is None:
            raise ValueError("beta needs c, or out with its old values")
        options["c"] = out
    for scale in ("a_scale", "b_scale"):
        if scale in options and _is_number(options[scale]):
            options["alpha"] = options.get("alpha", 1.0) * float(options.pop(scale))
    if "inputs" in options:
        options["inputs"] = {name: float(x) if _is_number(x) else x for name, x in options["inputs"].items()}
    if "outputs" in options:
        options["outputs"] = dict(options["outputs"])
    if "epilogue" in options and not isinstance(options["epilogue"], str):
        raise TypeError("epilogue must be a string, such as 'gelu(acc + bias)'")
    return options


def _multiply_for(array: object) -> Callable[[Any, Any, bool, Any, dict[str, Any]], Any]:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        import heddle._torch

        return heddle._torch.multiply
    return _arrays.multiply


def matmul(a: Array, b: Array, *, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """alpha * a_scale * b_scale * (a @ b) + beta * c, with vectors and batches as in torch.matmul.

    The arrays come from one library, and may be any views. On a GPU the work is queued on the library's current stream.
    On the CPU the same kernels run on the emulator. The first call of each kind compiles, in about a second.

    out        Where to write. By default a new dense array.
    out_dtype  By default that of `out`, or of a. 8-bit integers give int32, or float32 when an array scales them.
    alpha      A number, 1 by default.
    c, beta    An array that broadcasts to the result, and its factor: 1 by default. With beta alone, c is `out`.
    a_scale    A number, or float32 with one value or one for each row of a.
    b_scale    The same for the columns of b.
    epilogue   An expression of `acc`, which is the sum above, such as "gelu(acc + bias)" or "swiglu(acc)".
    inputs     Its other names: numbers, and arrays that broadcast to the result.
    outputs    Arrays that receive the values which it names, as in "pre = acc + bias; gelu(pre)".
    tf32       Lets float32 inputs be rounded to tf32. For PyTorch's CUDA tensors the default is PyTorch's setting.
    fast_fp8   Leaves all of K to the tensor cores, whose fp8 sums keep 14 bits.
    order      "repeatable" (the default), "batch_invariant" or "atomic": what is promised of the last bits.
    reduce     Who shares K: "auto", "none", "sliced", "split" or "stream".
    kernel     "auto", "ampere" or "hopper".
    """
    result: Array = _multiply_for(a)(a, b, False, out, _settled("matmul", options, out) if options else {})
    return result


def linear(
    x: Array, weight: Array, bias: Array | None = None, *, out: Array | None = None, **options: Unpack[Options]
) -> Array:
    """x @ weight.T + bias, as torch.nn.functional.linear has it. The bias is `matmul`'s c; the rest is as there."""
    if not options:
        settled = {} if bias is None else {"c": bias, "beta": 1.0}
    elif "c" in options or "beta" in options:
        raise TypeError("linear() takes bias in the place of c and beta; an epilogue can add a residual")
    else:
        settled = _settled("linear", {**options, "c": bias}, out)
    result: Array = _multiply_for(x)(x, weight, True, out, settled)
    return result


def configure_emulator(arch: Literal["sm_80", "sm_86", "sm_89", "sm_90"] = "sm_90", *, checks: bool = False) -> None:
    """Sets the GPU that arrays on the CPU are run as. With `checks`, a race or an uninitialised read is an error."""
    if arch not in ("sm_80", "sm_86", "sm_89", "sm_90"):
        raise ValueError(f"arch is {arch!r}, but must be one of 'sm_80', 'sm_86', 'sm_89' and 'sm_90'")
    _core.configure_emulator(int(arch[3:]), bool(checks))
