"""Reads a product from the graph, whether PyTorch's or heddle's, and says why it would stay with PyTorch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import config
from torch.fx import Node

from heddle._torch import layers
from heddle._torch.compiler import nodes
from heddle._torch.compiler.nodes import Size, aten, value
from heddle._torch.compiler.placement import Placement, columns_last
from heddle._torch.compiler.pointwise import FLOATS, is_number
from heddle._torch.matmul import allows_tf32

heddle = torch.ops.heddle

# Below this, a factor leaves most of a tensor core's tile empty.
_LEAST_EXTENT = 8
_CHOICES = "reduce", "sum_order", "expected_size"


@dataclasses.dataclass
class Product:
    """`node` is alpha times the product of the operands, plus beta times the addend."""

    node: Node
    kind: str  # As the report has it
    operation: str  # As a launch has it
    operands: list[Node]
    shape: Sequence[Size]  # That of heddle's result, whose last dimension is its columns
    depth: Size  # How many terms each element sums
    placement: Placement  # Where those rows and columns are in the node
    options: dict[str, Any]
    alpha: float = 1
    beta: float = 1
    addend: Node | None = None
    channels_second: bool = False  # Whether the operands are images in PyTorch's order of dimensions
    takes_gate: bool = True  # Whether its epilogue may combine the two halves of its columns
    takes_sums: bool = False  # Whether its epilogue may sum over the rows
    takes_only_rows: bool = False  # Whether its epilogue is slow unless it has one result, and no input with rows
    why_not: str | None = None
    why_not_alone: str | None = None  # Why it stays with PyTorch unless something is fused

    @property
    def is_matrix(self) -> bool:
        return self.operation in ("matmul", "packed_matmul") and len(self.shape) == 2

    @property
    def flops(self) -> int:
        matrices = (
            self.shape[-2:] if self.operation == "grouped_matmul" and value(self.operands[0]).dim() == 2 else None
        )
        return 2 * math.prod(nodes.hints([*(matrices or self.shape), self.depth]))


def can_launch() -> bool:
    """Only the wrapper in Python can call a launch, which is a function in Python."""
    return not (config.cpp_wrapper or config.fx_wrapper)


def why_not_there(tensor: Any, on_cpu: bool) -> str | None:
    """Why none of PyTorch's operators on this tensor's device is taken."""
    if not can_launch():
        return "Inductor's wrapper is not in Python"
    if tensor.device.type == "cpu" and not on_cpu:
        return "the tensors are on the CPU"
    if tensor.device.type not in ("cpu", "cuda") or torch.version.hip is not None:
        return f"heddle does not run on {tensor.device.type}"
    return None if layers.is_hopper(tensor.device) else "heddle is known to be faster only on Hopper"


def read_product(node: Node, on_cpu: bool) -> Product | None:
    """None if it is no product, or one of heddle's that has no room for an epilogue of the pass's."""
    if node.target in (aten.mm.default, aten.bmm.default):
        return _of_pytorch(_matmul(node, *node.args), on_cpu)
    if node.target in (aten.addmm.default, aten.baddbmm.default):
        c, a, b = node.args
        return _of_pytorch(_matmul(node, a, b, c, **node.kwargs), on_cpu)
    if node.target is aten._grouped_mm.default:
        given = nodes.arguments(node)
        if given["offs"] is None or given["bias"] is not None:
            return None
        return _of_pytorch(_grouped(node, given["self"], given["mat2"], given["offs"]), on_cpu)
    if node.target in (heddle.matmul.default, heddle.packed_matmul.default, heddle.grouped_matmul.default):
        return _of_heddle(node)
    return None


def _matmul(node: Node, a: Node, b: Node, c: Node | None = None, alpha: Any = 1, beta: Any = 1) -> Product:
    shape = value(node).shape
    matrix = [math.prod(shape[:-1]), shape[-1]] if value(b).dim() <= 2 else shape
    product = Product(node, "product", "matmul", [a, b], matrix, value(a).size(-1), columns_last(shape), {})
    product.kind, product.takes_sums = node.meta.get("heddle_kind", product.kind), value(b).dim() == 2
    if not (is_number(alpha) and is_number(beta)) or alpha == 0:
        product.why_not = "alpha or beta is unusual"
    else:  # As in BLAS, an addend is not read if beta is 0.
        product.alpha, product.beta, product.addend = alpha, beta, c if beta != 0 else None
    return product


def _grouped(node: Node, a: Node, b: Node, offsets: Node) -> Product:
    shape, depth = value(node).shape, value(a).size(-1)
    product = Product(node, "grouped product", "grouped_matmul", [a, b, offsets], shape, depth, columns_last(shape), {})
    product.takes_gate = value(b).dim() == 3  # Otherwise the groups divide K or the columns.
    return product


def _of_pytorch(product: Product, on_cpu: bool) -> Product:
    a, result = value(product.operands[0]), value(product.node)
    product.options = {"tf32": a.is_cuda and allows_tf32()} if a.dtype is torch.float32 else {}
    if reason := why_not_there(a, on_cpu):
        product.why_not = reason
    elif a.dtype not in FLOATS:
        product.why_not = f"cuBLAS is as fast in {a.dtype}"
    elif min(nodes.hints([product.depth, result.size(-1)])) < _LEAST_EXTENT or nodes.hint(result.numel()) == 0:
        product.why_not = "it is too thin for tensor cores"
    elif not nodes.is_dense(result, range(result.dim())):
        product.why_not = "its rows are padded"
    elif product.operation == "matmul" and not product.is_matrix:
        product.why_not_alone = "cuBLAS is as fast on a batch with nothing to fuse"
    return product


def _of_heddle(node: Node) -> Product | None:
    given = nodes.arguments(node)
    (first, second), is_packed = node.args[:2], "form" in given
    a = value(first)
    if any(given.get(name) is not None for name in ("a_scale", "b_scale", "a_rows")):
        return None
    if (
        a.dtype not in FLOATS
        or value(node).dtype not in FLOATS
        or a.dim() < 2
        or (value(second).dim() < 2) != is_packed
    ):
        return None
    if given.get("offsets") is None:
        product = _matmul(node, first, second, given["c"], given["alpha"], given["beta"])
    elif given["c"] is None and given["alpha"] == 1 and not is_packed:
        product = _grouped(node, first, second, given["offsets"])
    else:
        return None
    product.options = options_of_heddle(given)
    if is_packed:
        product.operation, product.options["form"] = "packed_matmul", list(given["form"])
        product.takes_gate = product.shape[-1] % 32 == 0  # Each half of the weight must have a multiple of 16 rows.
    if a.dtype is torch.float32:
        product.options.setdefault("tf32", a.is_cuda and allows_tf32())
    return product if product.why_not is None and nodes.hint(value(node).numel()) > 0 else None


def options_of_heddle(given: dict[str, Any]) -> dict[str, Any]:
    """The choices among the arguments of one of heddle's operators that are not the default."""
    options = {"kernel": given["family"], **{name: given.get(name) for name in (*_CHOICES, "tf32")}}
    return {name: choice for name, choice in options.items() if choice not in (None, "auto", "repeatable")}
