"""The back end "heddle" of torch.compile, which is Inductor with two passes more.

    passes         The passes, and the settings that give them to Inductor.
    attention      Most of the first pass, on the joint graph. It gives attention to heddle.
    fusion         The second, on each forward and backward graph. It goes through the products in order:
      products       reads a product, and says if it stays with PyTorch. `convolutions` reads those as products.
      region         follows the work after it. `placement` sees through views, and `pointwise` has the operators.
      terms          are what that work is translated to, and give the epilogue's text.
      cut            chooses how much of it the epilogue takes.
      joins          finds other products of the same input.
      rewrite        puts one launch in the place of it all.
      vectors and attention_launches then save small kernels and copies, and `entries` tells the report.
    nodes, writer  What the passes ask of a graph, and how they add to it.
    launch         The operator of such a launch, and what the generated code calls.
    lowering       Makes Inductor generate that code. `warm_up` compiles a graph's kernels meanwhile.

The entry point names this module, so importing it must not register the back end: PyTorch then does.
"""

from __future__ import annotations

import importlib.metadata
from collections.abc import Sequence
from typing import Any

import torch


class _Backend:
    __name__ = "heddle"

    def __call__(
        self, graph: Any, inputs: Sequence[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
    ) -> Any:
        if torch.__version__ < "2.10":
            raise RuntimeError(f'the back end "heddle" needs PyTorch 2.10 or later, and this is {torch.__version__}')
        from torch._inductor.compile_fx import compile_fx

        from heddle._torch.compiler.passes import settings_for

        return compile_fx(graph, inputs, config_patches=settings_for(mode, options or {}))

    def reset(self) -> None:
        """torch.compiler.reset calls this, to let go of CUDA graphs."""
        from torch._inductor.cudagraph_trees import reset_cudagraph_trees

        reset_cudagraph_trees()


backend = _Backend()


def register() -> None:
    """Makes the name known if heddle is not installed with its entry point. Dynamo is slow to import."""
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="heddle"):
        from torch._dynamo import register_backend

        register_backend(backend, "heddle")
