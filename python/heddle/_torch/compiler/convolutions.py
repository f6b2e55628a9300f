"""Reads convolutions and their gradients as products. One over patches that do not overlap becomes a plain product."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from heddle._torch import conv_choice
from heddle._torch.compiler import nodes, placement
from heddle._torch.compiler.nodes import Size, aten, same, value
from heddle._torch.compiler.pointwise import FLOATS
from heddle._torch.compiler.products import Product, options_of_heddle, why_not_there
from heddle._torch.compiler.writer import Writer

_OPERATIONS: dict[conv_choice.Pass, str] = {
    "forward": "conv",
    "input_gradient": "conv_input_gradient",
    "weight_gradient": "conv_weight_gradient",
}
_WINDOW = "stride", "padding", "dilation"
# A patch of fewer channels wastes most of each k-tile in a convolution, so it is worth a copy of the images.
_FEW_CHANNELS = 32


class Convolution(NamedTuple):
    """One of the three passes of y = conv(x, w). Two of x, w and y are its operands, and `node` is the third."""

    which: conv_choice.Pass
    node: Node
    x: Node
    w: Node
    y: Node
    options: dict[str, Any]
    channels_second: bool
    bias: Node | None = None

    @property
    def operands(self) -> list[Node]:
        return {"forward": [self.x, self.w], "input_gradient": [self.y, self.w]}.get(self.which, [self.x, self.y])

    def shape_of(self, node: Node) -> list[Size]:
        """With the channels last."""
        shape = list(value(node).shape)
        return [shape[0], *shape[2:], shape[1]] if self.channels_second else shape

    def placement_of(self, node: Node) -> placement.Placement:
        return (placement.channels_second if self.channels_second else placement.columns_last)(value(node).shape)


def save_images_once(graph: Graph) -> None:
    """Makes the backward part of a joint graph read an image only through the view that heddle's convolution saves.

    The partitioner does not know that the two are one, and would save a ReLU's mask beside its result.
    """
    writer = Writer(graph)
    for node in graph.find_nodes(op="call_function", target=torch.ops.heddle.conv_weight_gradient.default):
        view = node.args[0]
        if view.target is not aten.permute.default or view.meta.get("partitioner_tag") != "is_forward":
            continue
        for user in list(view.args[0].users):
            if user.meta.get("partitioner_tag") == "is_backward":
                writer.move_to(user)
                user.replace_input_with(view.args[0], writer.unpermute(view, placement.order_of(view)))


def split_backward(writer: Writer, node: Node) -> None:
    """Gives each gradient of PyTorch's convolution_backward a node of its own, since heddle may take only one."""
    gradient, *others, _ = node.args
    writer.move_to(node)
    for user in list(node.users):
        if user.args[1] == 2:
            new = writer.call(aten.sum.dim_IntList, gradient, [0, *range(2, value(gradient).dim())])
        else:
            alone = writer.call(node.target, gradient, *others, [index == user.args[1] for index in range(3)])
            new = writer.call(operator.getitem, alone, user.args[1])
        writer.replace(user, new)
        writer.graph.erase_node(user)
    writer.graph.erase_node(node)


def read_convolution(node: Node) -> Convolution | None:
    source = node.args[0] if node.target is operator.getitem else node
    if source.target is aten.convolution.default or (
        source is not node and source.target is aten.convolution_backward.default
    ):
        return _of_pytorch(node, nodes.arguments(source))
    name = getattr(node.target, "_opname", None)
    if not nodes.is_heddles(node) or name not in _OPERATIONS.values():
        return None
    given = nodes.arguments(node)
    # This is how heddle.torch.Conv2d adds its bias. Any other epilogue is the user's own, and is left as it is.
    has_bias = given.get("epilogue") == "acc + bias" and [value(x).dim() for x in given["inputs"]] == [1]
    if given.get("epilogue") and not has_bias:
        return None
    which = next(which for which, operation in _OPERATIONS.items() if operation == name)
    x, w, y = (given.get(parameter, node) for parameter in ("x", "w", "dy"))
    if any(value(each).dtype not in FLOATS for each in (x, w, y)):
        return None
    options = _window(given, node) | options_of_heddle(given)
    return Convolution(which, node, x, w, y, options, False, given["inputs"][0] if has_bias else None)


def _of_pytorch(node: Node, given: dict[str, Any]) -> Convolution | None:
    """A transposed convolution is the gradient of another one's input, so x and y change places."""
    if "grad_output" not in given:
        first, w, last = given["input"], given["weight"], node
    elif node.args[1] < 2:
        first, w = (node, given["weight"]) if node.args[1] == 0 else (given["input"], node)
        last = given["grad_output"]
    else:
        return None
    x, y = (last, first) if given["transposed"] else (first, last)
    which: conv_choice.Pass = "forward" if y is node else "input_gradient" if x is node else "weight_gradient"
    return Convolution(which, node, x, w, y, _window(given, node), True, given.get("bias"))


def _window(given: dict[str, Any], node: Node) -> dict[str, Any]:
    axes = value(node).dim() - 2
    return {name: list(given[name]) * (axes // len(given[name])) for name in _WINDOW} | {"groups": given["groups"]}


def _why_never(convolution: Convolution, on_cpu: bool) -> str | None:
    """What rules out PyTorch's convolution, both as heddle's and as a product."""
    if not convolution.channels_second:
        return None
    result, options = value(convolution.node), convolution.options
    if reason := why_not_there(result, on_cpu):
        return reason
    if not all(isinstance(x, int) for x in (options["groups"], *(x for name in _WINDOW for x in options[name]))):
        return "its window is symbolic"
    if any(nodes.hint(value(x).numel()) == 0 for x in convolution.operands):
        return "it is empty"
    x, w, y = (nodes.hints(value(each).shape[2:]) for each in (convolution.x, convolution.w, convolution.y))
    axes = zip(x, w, y, options["stride"], options["padding"], options["dilation"], strict=True)
    for extent, taps, outputs, stride, padding, dilation in axes:
        if (extent + 2 * padding - (taps - 1) * dilation - 1) // stride + 1 != outputs:
            return "its output_padding is not less than its stride"
    return None if result.dtype in FLOATS else f"cuDNN is as fast in {result.dtype}"


def as_product(convolution: Convolution, on_cpu: bool, is_training: bool) -> Product:
    which, node, x, w, y, options, channels_second, bias = convolution
    shape = convolution.shape_of(node)
    products = nodes.hint(value(y).numel()) * math.prod(nodes.hints(value(w).shape[1:]))
    depth = products // max(nodes.hint(value(node).numel()), 1)
    place = convolution.placement_of(node)
    product = Product(node, "convolution", _OPERATIONS[which], convolution.operands, shape, depth, place, options)
    product.addend, product.channels_second = bias, channels_second
    product.why_not = _why_never(convolution, on_cpu)
    # Under a stride, each phase of the input's gradient is a launch of its own, whose rows are not all of the pixels.
    product.takes_only_rows = which == "input_gradient" and any(stride != 1 for stride in options["stride"])
    product.takes_gate = product.takes_sums = options["groups"] == 1
    if not channels_second or product.why_not is not None:
        return product
    if is_training and not _is_channels_last(convolution):
        # What the forward pass saves must keep its strides, so each image would be transposed twice.
        product.why_not = "in training, the model must be in the channels_last memory format"
        return product
    x_shape, w_shape = (nodes.hints(convolution.shape_of(each)) for each in (x, w))
    window = {name: options[name] for name in (*_WINDOW, "groups")}
    product.why_not, product.why_not_alone = (
        conv_choice.why_not(which, x_shape, w_shape, value(node).dtype, **window, fused=fused)
        for fused in (True, False)
    )
    return product


def _is_channels_last(convolution: Convolution) -> bool:
    return any(convolution.placement_of(x).is_row_major(value(x)) for x in (convolution.x, convolution.y))


def is_over_patches(convolution: Convolution, on_cpu: bool, is_training: bool) -> bool:
    options = convolution.options
    (_, *extents, channels), (filters, *taps, _) = (
        convolution.shape_of(convolution.x),
        convolution.shape_of(convolution.w),
    )
    if _why_never(convolution, on_cpu) or options.keys() - {*_WINDOW, "groups"} or options["groups"] != 1:
        return False
    if convolution.bias is not None and convolution.which != "forward":
        return False
    if any(options["padding"]) or max(options["dilation"]) > 1 or not nodes.same_shape(taps, options["stride"]):
        return False
    if not all(same(extent % stride, 0) for extent, stride in zip(extents, options["stride"], strict=True)):
        return False
    # In float32, products and convolutions have different switches for TF32.
    dtypes = {value(x).dtype for x in (convolution.x, convolution.w, convolution.y)}
    if len(dtypes) > 1 or torch.float32 in dtypes:
        return False
    if min(nodes.hints([filters, channels * math.prod(taps)])) < 8:
        return False
    if max(options["stride"]) > 1:
        return nodes.hint(channels) < _FEW_CHANNELS
    return not is_training or _is_channels_last(convolution)


def replace_by_product(writer: Writer, convolution: Convolution) -> None:
    """With P for the patches as rows, y is P w^T, and so dP is dy w and dw is dy^T P."""
    which, node, x, w, y, _, channels_second, bias = convolution
    (images, *pixels, filters), (_, *taps, channels) = convolution.shape_of(y), convolution.shape_of(w)
    rows, depth, axes = images * math.prod(pixels), math.prod(taps) * channels, len(taps)
    # An image's axes split into the patch and the pixel within it, and this order puts the patches first.
    split = [images, *(size for pair in zip(pixels, taps, strict=True) for size in pair), channels]
    order = [0, *range(1, 2 * axes, 2), *range(2, 2 * axes + 1, 2), 2 * axes + 1]
    to_last = [0, *range(2, axes + 2), 1] if channels_second else range(axes + 2)
    writer.move_to(node)

    def matrix(tensor: Node, *shape: Size) -> Node:
        if tensor is x and not same(depth, channels):
            patches = writer.permute(writer.reshape(writer.permute(x, to_last), split), order)
            return writer.reshape(writer.contiguous(patches), shape)
        size = convolution.shape_of(tensor)
        as_rows = placement.as_matrix(
            writer, tensor, convolution.placement_of(tensor), [math.prod(size[:-1]), size[-1]]
        )
        return writer.reshape(as_rows, shape)

    if which == "forward":
        a, b = matrix(x, rows, depth), writer.permute(matrix(w, filters, depth), [1, 0])
    elif which == "input_gradient":
        a, b = matrix(y, rows, filters), matrix(w, filters, depth)
    else:
        a, b = writer.permute(matrix(y, rows, filters), [1, 0]), matrix(x, rows, depth)
    if channels_second:
        product = writer.call(aten.mm.default, a, b) if bias is None else writer.call(aten.addmm.default, bias, a, b)
    else:
        product = writer.call(torch.ops.heddle.matmul.default, a, b, bias)
    product.meta["heddle_kind"] = "convolution"
    result = product
    if which == "input_gradient" and not same(depth, channels):
        result = writer.contiguous(writer.unpermute(writer.reshape(result, [split[d] for d in order]), order))
    writer.replace(node, writer.unpermute(writer.reshape(result, convolution.shape_of(node)), to_last))
