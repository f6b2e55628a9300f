"""Gives PyTorch's attention to heddle.

This runs on the joint graph, so the seeds that only PyTorch's backward pass would read are never saved. Both have the
same result and log-sum-exp, so either's forward pass would serve the other's backward pass.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from heddle._torch.compiler import nodes
from heddle._torch.compiler.nodes import aten, value
from heddle._torch.compiler.products import why_not_there
from heddle._torch.compiler.rewrite import erase_unused
from heddle._torch.compiler.writer import Writer

_VARIANTS = "cudnn_attention", "flash_attention", "efficient_attention", "flash_attention_for_cpu"
_FORWARD = [getattr(aten, f"_scaled_dot_product_{name}").default for name in _VARIANTS]
_BACKWARD = [getattr(aten, f"_scaled_dot_product_{name}_backward").default for name in _VARIANTS]
_OPERATORS = *_BACKWARD, *_FORWARD

# With fewer, most of each tile of queries is empty, and PyTorch's kernels split the keys among the SMs instead.
_LEAST_QUERIES = 64


def run(graph: Graph, on_cpu: bool) -> None:
    writer = Writer(graph)
    for target in _OPERATORS:
        for node in graph.find_nodes(op="call_function", target=target):
            if why_not(node, on_cpu) is None and writer.can_compute(value(nodes.arguments(node)["query"]).shape):
                writer.move_to(node)
                (_replace_forward if target in _FORWARD else _replace_backward)(writer, node, nodes.arguments(node))


def why_not(node: Node, on_cpu: bool) -> str | None:
    if node.target not in _OPERATORS:
        return None
    given = nodes.arguments(node)
    q, k, v = (value(given[name]) for name in ("query", "key", "value"))
    if reason := why_not_there(q, on_cpu):
        return reason
    if given.get("attn_bias") is not None or given.get("attn_mask") is not None:
        return "it has a mask that is a tensor"
    if given["dropout_p"] != 0 or given.get("return_debug_mask") or isinstance(given["scale"], Node):
        return "it has dropout, or a scale that varies"
    if q.dtype not in (torch.float16, torch.bfloat16):
        return f"heddle has no attention in {q.dtype}"
    if q.dim() != 4 or not all(isinstance(x.size(3), int) and x.size(3) % 8 == 0 and x.size(3) <= 256 for x in (q, v)):
        return "the size of its heads is no multiple of 8 up to 256"
    if not all(nodes.same(x.size(0), q.size(0)) and nodes.same(x.size(1), k.size(1)) for x in (k, v)):
        return "its keys or values are broadcast"
    if given["is_causal"] and not nodes.same(q.size(2), k.size(2)):
        return "PyTorch's kernels differ in how they align a causal mask that is not square"
    if nodes.hint(q.size(2)) < _LEAST_QUERIES or min(nodes.hint(x.numel()) for x in (q, k)) == 0:
        return "PyTorch is faster for so few queries"
    results = [user.args[1] if user.target is operator.getitem else math.inf for user in node.users if user.users]
    return "the graph reads its seeds" if max(results, default=0) > (1 if node.target in _FORWARD else 2) else None


def _flags(given: dict[str, Any]) -> dict[str, Any]:
    return {"causal": "top_left" if given["is_causal"] else None, "scale": given["scale"]}


def _replace_forward(writer: Writer, node: Node, given: dict[str, Any]) -> None:
    new = writer.call(torch.ops.heddle.attention.default, given["query"], given["key"], given["value"], **_flags(given))
    users = list(node.users)
    for user in (user for user in users if user.users):
        result = writer.call(operator.getitem, new, user.args[1])
        if value(user).dim() > value(result).dim():  # cuDNN's log-sum-exp has a last dimension of 1.
            result = writer.call(aten.unsqueeze.default, result, -1)
        elif not nodes.same(value(user).size(2), value(result).size(2)):  # The efficient kernel's is padded.
            result = writer.call(aten.constant_pad_nd.default, result, [0, value(user).size(2) - value(result).size(2)])
        writer.replace(user, result)
    erase_unused([node, *users])


def _replace_backward(writer: Writer, node: Node, given: dict[str, Any]) -> None:
    lse, queries = given["logsumexp"], value(given["query"]).size(2)
    if value(lse).dim() == 4:
        lse = writer.call(aten.squeeze.dim, lse, -1)
    elif not nodes.same(value(lse).size(2), queries):
        lse = writer.call(aten.slice.Tensor, lse, 2, 0, queries)
    operands = given["query"], given["key"], given["value"], *[None] * 5, given["out"], lse, node.args[0], None
    new = writer.call(torch.ops.heddle.attention_backward.default, *operands, **_flags(given))
    users = list(node.users)
    for user in (user for user in users if user.users):
        writer.replace(user, writer.call(operator.getitem, new, user.args[1]))
    erase_unused([node, *users])
