"""Adds nodes to a graph, each with the fake value that Inductor expects of it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node, map_arg
from torch.fx.node import map_aggregate
from torch.utils._sympy import functions

from heddle._torch.compiler import nodes
from heddle._torch.compiler.nodes import Size, aten, value

# A new node shares these notes with the one that it stands for. The last four tell the partitioner where it belongs.
_SHARED_NOTES = "stack_trace", "nn_module_stack", "fwd_nn_module_stack", "source_fn_stack", "from_node", "custom"
_SHARED_NOTES_OF_TRAINING = "seq_nr", "partitioner_tag", "recompute", "ac_graph_id"

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.FloorDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.Max: torch.sym_max,
    functions.Min: torch.sym_min,
}


class Writer:
    """New nodes go just before the one that `move_to` was last given."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        inputs = graph.find_nodes(op="placeholder")
        self._mode = detect_fake_mode([value(node) for node in (*inputs, *graph.find_nodes(op="get_attr"))])
        self._place: Node = graph.output_node()
        self._added: set[Node] = set()
        # Where each symbolic size can be had: as an input, or as a dimension of one. A size that depends on data is
        # left out even so, since it has no value to plan for, and may be 0.
        self._sizes: dict[Any, tuple[Node, int | None]] = {}
        for node in inputs:
            if _is_known_symbol(value(node)):
                self._sizes[value(node).node.expr] = node, None
            elif isinstance(value(node), torch.Tensor):
                for dimension, size in enumerate(value(node).shape):
                    if _is_known_symbol(size):
                        self._sizes.setdefault(size.node.expr, (node, dimension))

    def move_to(self, node: Node) -> None:
        self._place = node

    def call(self, target: Any, *arguments: Any, **keywords: Any) -> Node:
        """Symbolic sizes may stand among the arguments, if `can_compute` allows them."""
        given = map_aggregate((arguments, keywords), lambda x: self.size(x) if isinstance(x, torch.SymInt) else x)
        with self.graph.inserting_before(self._place):
            node = self.graph.call_function(target, given[0], given[1])
        self._added.add(node)
        notes = self._place.meta
        node.meta.update({key: notes[key] for key in _SHARED_NOTES + _SHARED_NOTES_OF_TRAINING if key in notes})
        self._evaluate(node)
        if getattr(target, "namespace", None) == "heddle":
            _keep_strides_of_arguments(node)
        return node

    def can_compute(self, sizes: Iterable[Size]) -> bool:
        """Whether the graph's inputs give these sizes. They do not give one that depends on data."""

        def is_known(formula: Any) -> bool:
            if formula.is_Integer or formula in self._sizes:
                return True
            if formula.is_Pow:
                return bool(formula.exp.is_Integer and formula.exp > 0) and is_known(formula.base)
            return type(formula) in _ARITHMETIC and all(map(is_known, formula.args))

        return all(isinstance(size, int) or is_known(size.node.expr) for size in sizes)

    def size(self, size: Size) -> Node | int:
        return size if isinstance(size, int) else self._computed(size.node.expr)

    def reshape(self, node: Node, shape: Sequence[Size]) -> Node:
        return (
            node if nodes.same_shape(value(node).shape, shape) else self.call(aten.reshape.default, node, list(shape))
        )

    def permute(self, node: Node, order: Sequence[int]) -> Node:
        return node if list(order) == sorted(order) else self._shared(aten.permute.default, node, list(order))

    def unpermute(self, node: Node, order: Sequence[int]) -> Node:
        return self.permute(node, [list(order).index(d) for d in range(len(order))])

    def contiguous(self, node: Node) -> Node:
        if nodes.is_dense(value(node), range(value(node).dim())):
            return node
        return self._shared(aten.clone.default, node, memory_format=torch.contiguous_format)

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if value(node).dtype is dtype else self.call(nodes.prims.convert_element_type.default, node, dtype)

    def replace(self, old: Node, new: Node) -> None:
        """The users get the same strides as before. Inductor makes the copy for that only if one of them needs it."""
        order = nodes.dimension_order(value(old))
        if not nodes.is_dense(value(new), order):
            new = self.unpermute(self.contiguous(self.permute(new, order)), order)
        self.replace_as_it_is(old, new)

    def replace_as_it_is(self, old: Node, new: Node) -> None:
        waiting = old.replace_all_uses_with(new)
        for user in waiting:
            if nodes.is_view(user):
                self._evaluate(user)
                waiting += user.users
            elif nodes.is_heddles(user) and "eager_input_vals" in user.meta:
                _keep_strides_of_arguments(user)  # Any strides will do for heddle, so none is worth a copy.

    def _shared(self, target: Any, node: Node, *arguments: Any, **keywords: Any) -> Node:
        """A node that has been added already serves again, so that two convolutions share one transposed copy."""
        for user in node.users.keys() & self._added:
            if (user.target, user.args, user.kwargs) == (target, (node, *arguments), keywords) and user < self._place:
                return user
        return self.call(target, node, *arguments, **keywords)

    def _evaluate(self, node: Node) -> None:
        arguments, keywords = map_arg((node.args, node.kwargs), value)
        with self._mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
            node.meta["val"] = node.target(*arguments, **keywords)

    def _computed(self, formula: Any) -> Node | int:
        if formula.is_Integer:
            return int(formula)
        if formula in self._sizes:
            node, dimension = self._sizes[formula]
            return node if dimension is None else self.call(aten.sym_size.int, node, dimension)
        parts = [formula.base] * int(formula.exp) if formula.is_Pow else formula.args
        join = operator.mul if formula.is_Pow else _ARITHMETIC[type(formula)]
        return functools.reduce(functools.partial(self.call, join), map(self._computed, parts))


def _is_known_symbol(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and size.node.hint is not None


def _keep_strides_of_arguments(node: Node) -> None:
    """Inductor gives an operator that it does not know the strides in this note, and without one any that it likes."""
    node.meta["eager_input_vals"] = map_arg((node.args, node.kwargs), value)
