"""The manual's Python. Its tensors are PyTorch's fakes, which check shapes, types and keywords but hold no data."""

import contextlib
import doctest
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "manual"))
from blocks import CHECKOUT, blocks

# What the snippets use and do not make.
TENSORS = {
    "bfloat16": {"bias": (4096,), "r": (8, 512, 4096), "w0": (1024, 64), "w1": (64, 32), "b0": (64,), "b1": (32,)}
    | {"images": (2, 8, 8, 16), "filters": (4096, 3, 3, 16)},
    "int8": {"x8": (16, 1024), "v0": (1024, 64), "v1": (64, 32)},
    "float32": {"scales": (64,)},
}


def test_snippets_run_under_torch(tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers", "5.17")
    from models import small
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    mlp = torch.nn.ModuleDict({"up": torch.nn.Linear(32, 64), "down": torch.nn.Linear(64, 32)})
    given = {"mlp": mlp, "model": torch.nn.Sequential(torch.nn.Linear(8, 8))}
    with FakeTensorMode(allow_non_fake_inputs=True) as fakes:
        for dtype, shapes in TENSORS.items():
            given |= {name: torch.empty(shapes[name], dtype=getattr(torch, dtype), device="cuda") for name in shapes}

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        given["mesh"] = init_device_mesh("cpu", (2,))
        whole_model = {"model": small("llama", "cpu"), "tokens": torch.randint(64, (2, 9)), "folder": tmp_path}
        pages = {CHECKOUT / "docs/models.md": given | whole_model}
        for block in (block for block in blocks("python") if not block.mark):
            needs_data = block.page.name == "models.md" or "PackedWeight" in block.text  # Fakes cannot be packed.
            with contextlib.nullcontext() if needs_data else fakes:
                code = compile("\n" * (block.line - 1) + block.text, block.page, "exec")
                exec(code, pages.setdefault(block.page, dict(given)))
    finally:
        torch.distributed.destroy_process_group()
    assert isinstance(mlp["up"].weight, torch.distributed.tensor.DTensor)


@pytest.mark.parametrize("block", blocks("pycon"), ids=str)
def test_sessions_print_what_is_shown(block):
    session = doctest.DocTestParser().get_doctest(block.text, {}, str(block), str(block.page), block.line - 1)
    failed, attempted = doctest.DocTestRunner().run(session)
    assert attempted > 0 and failed == 0
