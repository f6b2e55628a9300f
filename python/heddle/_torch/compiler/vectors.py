"""Computes many small vectors in one kernel, where a kernel for each would take as long as a small layer.

In inference, batch normalisation needs a scale and a shift before each launch. In training it makes statistics and
gradients of each launch's sums.
"""

from __future__ import annotations

import operator
from collections.abc import Collection

import torch
from torch.fx import Node

from heddle._torch.compiler import nodes
from heddle._torch.compiler.launch import LAUNCH
from heddle._torch.compiler.nodes import aten, value
from heddle._torch.compiler.writer import Writer


def gather_inputs(writer: Writer, launches: list[Node]) -> None:
    """Computes ahead of the first launch the vectors that depend only on the graph's inputs."""
    vectors = [
        tensor
        for tensor in dict.fromkeys(tensor for launch in launches for tensor in launch.args[0])
        if value(tensor).dim() == 1
        and (sources := _sources(tensor))
        and all(source.op != "call_function" for source in sources)
        and nodes.earlier_nodes_needed(tensor, launches[0]) is not None
    ]
    for vector in vectors:
        nodes.bring_forward(vector, launches[0])
    _compute_together(writer, vectors, launches)


def gather_results(writer: Writer, ends: list[Node]) -> None:
    """Computes at the end what the graph returns of its launches' sums, or copies to its inputs."""
    if any(end.op != "output" and end.target is not aten.copy_.default for end in ends):
        return
    vectors = [
        tensor
        for tensor in dict.fromkeys(tensor for end in ends for tensor in end.all_input_nodes)
        if tensor < ends[0] and any(_is_sum_like(source, tensor) for source in _sources(tensor))
    ]
    _compute_together(writer, vectors, ends)


def _is_sum_like(node: Node, vector: Node) -> bool:
    """Whether the node is a launch's sum, and the vector no larger. Normalised images are made of such sums too."""
    is_result = node.target is operator.getitem and node.args[0].target is LAUNCH
    return is_result and nodes.same_shape(value(node).shape, [value(vector).numel()])


def _sources(vector: Node) -> Collection[Node]:
    """The stored tensors of which generated code makes it. There are none if anything on the way is larger than it."""
    tensor = value(vector)
    if (
        not isinstance(tensor, torch.Tensor)
        or not tensor.is_floating_point()
        or not nodes.is_generated(nodes.base_of(vector))
    ):
        return ()
    sources, seen, waiting = [], {vector}, [vector]
    while waiting:
        node = waiting.pop()
        if isinstance(value(node), torch.SymInt):
            continue
        if not isinstance(value(node), torch.Tensor) or nodes.hint(value(node).numel()) > nodes.hint(tensor.numel()):
            return ()
        if nodes.is_view(node) or nodes.is_generated(node):
            waiting += [each for each in node.all_input_nodes if each not in seen]
            seen.update(node.all_input_nodes)
        else:
            sources.append(node)
    return sources


def _compute_together(writer: Writer, vectors: list[Node], users: list[Node]) -> None:
    """Inductor makes one kernel of a foreach operator, together with the pointwise work that leads up to it."""
    if len(vectors) < 2 or len({value(vector).device for vector in vectors}) > 1:
        return
    writer.move_to(users[0])
    together, readers = writer.call(aten._foreach_mul.Scalar, vectors, 1), set(users)
    for index, vector in enumerate(vectors):
        vector.replace_all_uses_with(writer.call(operator.getitem, together, index), readers.__contains__)
