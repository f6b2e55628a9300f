"""torch.compile(backend="heddle") from end to end: Inductor's code, on heddle's kernels."""

import copy
import pathlib
import re

import pytest

torch = pytest.importorskip("torch", minversion="2.10")

from torch import nn  # noqa: E402
from torch._dynamo.utils import counters  # noqa: E402
from torch._inductor.custom_graph_pass import CustomGraphPass  # noqa: E402
from torch._inductor.utils import run_and_get_code  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import heddle.torch  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, options=(), **keywords):
    return torch.compile(
        function, backend="heddle", fullgraph=True, options={"heddle_on_cpu": True, **dict(options)}, **keywords
    )


def step(model, *inputs, parameters=()):
    result = model(*inputs)
    weights = torch.linspace(-1, 2, result.numel(), device=result.device).view(result.shape).sin()
    return [result, *(torch.autograd.grad((result * weights).sum(), parameters) if parameters else ())]


def assert_as_accurate(found, eager, exact):
    """The compiled program may be twice as far from float64's result as eager PyTorch is."""
    for ours, theirs, wanted in zip(*map(tree_leaves, (found, eager, exact)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert (ours - wanted).norm() <= 2 * (theirs - wanted).norm() + 1e-4 * wanted.norm()


def check(model, function, x, *, train=False, autocast=False):
    wide = copy.deepcopy(model).double()
    with torch.set_grad_enabled(train):
        exact = step(wide, x.double(), parameters=list(wide.parameters()) * train)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
            runs = [step(each, x, parameters=list(model.parameters()) * train) for each in (function, model)]
    assert_as_accurate(*runs, exact)


class Block(nn.Module):
    """A layer as Llama has it, with a bias and a GELU besides."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = nn.Linear(64, 128), nn.Linear(64, 128, bias=False), nn.Linear(64, 128)
        self.o = nn.Linear(128, 64)
        self.gate, self.up, self.down = (nn.Linear(*shape, bias=False) for shape in ((64, 40), (64, 40), (40, 64)))

    def forward(self, x):
        q, k, v = (layer(x).unflatten(-1, (2, 64)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        x = F.gelu(self.o(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)))
        return x + self.down(F.silu(self.gate(x)) * self.up(x))


def fused(report):
    return {entry.name: entry.fused for entry in reversed(report.entries)}


def test_a_transformers_layer_runs_on_heddle_at_any_length(device):
    model = Block().to(device, torch.bfloat16)
    function = compiled(model, dynamic=True)
    with heddle.torch.Report() as report:
        check(model, function, torch.randn(2, 70, 64, device=device, dtype=torch.bfloat16))
    on_heddle = [entry for entry in report.entries if entry.reason is None]
    assert [entry.kind for entry in on_heddle] == ["product"] * 7 + ["attention"]
    notes = {entry.name: entry.fused for entry in on_heddle}
    assert notes["q"] == ("joined 3 products", "add")
    assert notes["o"] == ("add", "gelu")
    assert notes["up"] == ("joined 2 products", "silu", "mul")

    # The weights are read where they lie, even if that changes to where TMA cannot read them.
    model.k.weight.data = torch.randn(128 * 64 + 1, device=device, dtype=torch.bfloat16)[1:].view(128, 64) / 8
    model.up.weight.data = torch.randn(40 * 64 + 1, device=device, dtype=torch.bfloat16).div(8)[1:].view(40, 64)
    with torch._dynamo.config.patch(error_on_recompile=True):
        check(model, function, torch.randn(2, 67, 64, device=device, dtype=torch.bfloat16))


@pytest.mark.parametrize("accelerated", [False, pytest.param(True, marks=pytest.mark.long)])
def test_training_under_autocast_and_checkpointing(device, accelerated):
    model = Block().to(device)
    twin = heddle.torch.accelerate(Block().to(device)) if accelerated else model
    twin.load_state_dict(model.state_dict(keep_vars=True), assign=True)
    function = compiled(lambda x: checkpoint(twin, x, use_reentrant=False))
    x = torch.randn(1, 64, 64, device=device)
    _, codes = run_and_get_code(lambda: check(model, function, x, train=True, autocast=True))
    assert not any(re.search(r"extern_kernels\.\w+\(|aten\._scaled_dot_product\w+\.default\(", code) for code in codes)
    assert "dgelu" in codes[1]
    assert "heddle.attention_backward" in codes[1]


def residual_network():
    class Residual(nn.Sequential):
        def forward(self, x):
            # Where a ReLU's input rounds to the other side of zero, a gradient differs by far more than rounding.
            return (torch.tanh if self.training else F.relu)(x + super().forward(x))

    inner = nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.SiLU(), nn.Conv2d(64, 64, 1, bias=False)
    model = nn.Sequential(nn.Conv2d(3, 64, 4, stride=4), Residual(*inner, nn.BatchNorm2d(64)))
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(0.5 if name.endswith("var") else -1, 1)
    return model


@pytest.mark.parametrize(
    ("train", "layout"),
    [
        (False, torch.channels_last),
        pytest.param(False, torch.contiguous_format, marks=pytest.mark.long),
        pytest.param(True, torch.channels_last, marks=pytest.mark.long),
        pytest.param(True, torch.contiguous_format, marks=pytest.mark.long),
    ],
)
def test_convolutions_with_batch_normalisation(device, train, layout):
    model = residual_network().to(device, torch.float16, memory_format=layout).train(train)
    x = torch.randn(2, 3, 24, 20).to(device, torch.float16, memory_format=layout)
    function = compiled(model)
    with heddle.torch.Report() as report:
        check(model, function, x, train=train)
        with torch.set_grad_enabled(train):
            assert function(x).stride() == model(x).stride()
    notes = {word for entry in report.entries for word in entry.fused}
    assert notes >= ({"silu", "relu"} if not train else {"var_mean"} if layout is torch.channels_last else set())


def test_cpu_tensors_stay_with_pytorch_unless_asked():
    x, w = torch.randn(16, 16), torch.randn(16, 16)
    with heddle.torch.Report() as report:
        torch.testing.assert_close(torch.compile(torch.mm, backend="heddle")(x, w), (x.double() @ w.double()).float())
    assert "the tensors are on the CPU" in [entry.reason for entry in report.entries]
    assert report.share == 0


class Doubling(CustomGraphPass):
    """Makes each relu a doubling, which shows in the result."""

    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
            node.target, node.args = torch.ops.aten.mul.Tensor, (*node.args, 2)

    def uuid(self):
        return "doubling"


def test_the_users_pass_and_the_cache_of_graphs_both_work(integers, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    x, w = integers(16, 16), integers(16, 16)

    def hits_and_result(**options):
        torch.compiler.reset()
        counters.clear()
        result = compiled(lambda x, w: F.relu(x @ w), options)(x, w)
        return counters["inductor"]["fxgraph_cache_hit"], result.tolist()

    assert hits_and_result() == (0, F.relu(x @ w).tolist())
    assert hits_and_result(post_grad_custom_post_pass=Doubling()) == (0, (x @ w * 2).tolist())
    with torch._inductor.config.patch(post_grad_custom_post_pass=Doubling()):
        assert hits_and_result()[1] == (x @ w * 2).tolist()
    assert hits_and_result() == (1, F.relu(x @ w).tolist())
    for _ in range(2):  # A pass with no key keeps the graph out of the cache.
        assert hits_and_result(post_grad_custom_post_pass=lambda graph: None)[0] == 0


def test_bad_options_are_refused(integers):
    for options, words in ({"heddle_on_cpu": "yes"}, "must be True or False"), ({"heddle": True}, "Unexpected"):
        with pytest.raises(Exception, match=words):
            compiled(torch.mm, options)(integers(8, 8), integers(8, 8))


def test_the_entry_point_names_the_back_end():
    project = (pathlib.Path(__file__).parents[2] / "pyproject.toml").read_text()
    module, name = re.search(r'torch_dynamo_backends\]\nheddle = "(.*):(.*)"', project).groups()
    assert getattr(__import__(module, fromlist=[name]), name) is torch._dynamo.lookup_backend("heddle")


def test_cuda_graphs_replay_with_new_inputs_and_weights(device):
    if device != "cuda":
        pytest.skip("no GPU")
    model = Block().to(device, torch.bfloat16)
    function = torch.compile(model, backend="heddle", mode="reduce-overhead")
    counters.clear()
    for _ in range(4):
        model.gate.weight.data.normal_(0, 0.1)
        check(model, function, torch.randn(2, 70, 64, device=device, dtype=torch.bfloat16))
    assert counters["inductor"]["cudagraph_skips"] == 0
