"""DTensors, tensor parallelism and FSDP between two local ranks, over gloo and on the emulator."""

import copy
import os
import subprocess
import sys
from functools import partial

import pytest

import heddle

torch = pytest.importorskip("torch", "2.5", reason="DTensor needs PyTorch 2.5")


@pytest.mark.parametrize(
    "checks",
    [
        "placements,layers,epilogues,groups,attention",
        pytest.param("epilogue_gradients,experts,paged_attention,fsdp,transformer", marks=pytest.mark.long),
    ],
)
def test_two_ranks(checks, tmp_path):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, __file__, tmp_path / "store", checks]
    ranks = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def integers(*shape):
    return torch.randint(-1, 2, shape).half()


def assert_equal(result, expected):
    torch.testing.assert_close(result.double(), expected.double(), rtol=0, atol=0)


def check_layers(mesh):
    from torch.distributed.tensor.debug import CommDebugMode
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    stock = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 32)).half()
    stock.load_state_dict({name: integers(*x.shape) for name, x in stock.state_dict().items()})
    ours = heddle.torch.replace_linears(copy.deepcopy(stock))
    parallelize_module(ours, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})

    x, weights = integers(2, 16, 32).requires_grad_(), integers(2, 16, 32)
    wide = x.detach().double().requires_grad_()
    with CommDebugMode() as traffic:
        result = ours(x)
    assert traffic.get_total_counts() == 1  # Only the sum at the end.
    expected = stock.double()(wide)
    assert_equal(result, expected)
    result.backward(weights)
    expected.backward(weights.double())
    assert_equal(x.grad, wide.grad)
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        assert_equal(mine.grad.full_tensor(), theirs.grad)
    with torch.no_grad():
        assert_equal(torch.compile(ours, backend="aot_eager", fullgraph=True)(x), expected)


def check_placements(mesh):
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

    a, b = integers(2, 32, 64), integers(64, 64)
    for of_a, of_b, of_result in [
        (Shard(0), Replicate(), Shard(0)),
        (Shard(1), Replicate(), Shard(1)),
        (Replicate(), Shard(1), Shard(2)),
        (Shard(2), Shard(0), Partial()),
        (Shard(1), Shard(1), None),
    ]:
        result = heddle.matmul(distribute_tensor(a, mesh, [of_a]), distribute_tensor(b, mesh, [of_b]))
        assert of_result is None or result.placements == (of_result,)
        assert_equal(result.full_tensor(), a.double() @ b.double())


def spread(mesh, tensor, axis=None):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    placement = Replicate() if axis is None else Shard(axis)
    return distribute_tensor(tensor.detach(), mesh, [placement]).requires_grad_(tensor.requires_grad)


def check_spread(mesh, function, tensors, axes, placement, traffic=0, tolerance=0):
    """Holds the result and the gradients to those of whole tensors. `traffic` counts the forward pass's collectives."""
    from torch.distributed.tensor.debug import CommDebugMode

    parts = [spread(mesh, tensor, axis) for tensor, axis in zip(tensors, axes, strict=True)]
    with CommDebugMode() as counter:
        result = function(*parts)
    assert placement is None or (result.placements, counter.get_total_counts()) == ((placement,), traffic)
    found, expected = [result.full_tensor()], [function(*tensors)]
    if expected[0].requires_grad:
        seed = integers(*result.shape)
        leaves = [[x for x in each if x.requires_grad] for each in (parts, tensors)]
        found += [x.full_tensor() for x in torch.autograd.grad(found[0], leaves[0], seed)]
        expected += torch.autograd.grad(expected[0], leaves[1], seed)
    for got, wanted in zip(found, expected, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=tolerance * wanted.abs().max().item())


def check_epilogues(mesh):
    from torch.distributed.tensor import Replicate, Shard

    def fused(x, w, bias, rest, **options):
        inputs = {"bias": bias, "rest": rest, "s": 2.0}
        return heddle.matmul(x, w, epilogue="y = acc + bias; relu(y) * s + rest", inputs=inputs, **options)

    x, w, bias, rest = tensors = integers(32, 64), integers(64, 64), integers(64), integers(32, 64)
    check_spread(mesh, fused, tensors, [0, None, None, 0], Shard(0))
    check_spread(mesh, fused, tensors, [None, 1, 0, 1], Shard(1))
    check_spread(mesh, fused, tensors, [1, 0, None, None], None)  # The sum must be whole before the epilogue.
    for epilogue in "relu(acc)", "reglu(acc)":  # The halves of a gated product must meet.
        check_spread(mesh, partial(heddle.matmul, epilogue=epilogue), (x, w), [None, 1], None)
    for axis in 0, 1, None:
        saved = spread(mesh, torch.full_like(rest, torch.nan), axis)
        result = fused(spread(mesh, x, 0), *(spread(mesh, each) for each in (w, bias, rest)), outputs={"y": saved})
        assert result.placements == (Replicate() if axis is None else Shard(axis),)
        assert_equal(saved.full_tensor(), x.double() @ w.double() + bias)


def check_epilogue_gradients(mesh):
    from torch.distributed.tensor import DTensor, Partial, Shard

    def fused(x, w, bias, rest):
        return heddle.linear(x, w, bias, epilogue="relu(acc) + rest", inputs={"rest": rest})

    def with_sums(x, w, sums):
        sums = sums.clone()
        return heddle.linear(x, w, epilogue="y = relu(acc); s = sum(y); y", outputs={"s": sums}) + sums / 8

    def grouped(a, b, ends):
        return heddle.grouped_matmul(a, b, ends, epilogue="relu(acc)")

    x, w, *_ = tensors = [integers(*shape).requires_grad_() for shape in ((33, 64), (64, 64), (64,), (33, 64))]
    check_spread(mesh, fused, tensors, [0, None, None, 0], Shard(0))
    check_spread(mesh, fused, tensors, [None, 0, 0, 1], Shard(1))
    check_spread(mesh, fused, tensors, [1, 1, None, None], None)
    check_spread(mesh, with_sums, (x, w, integers(64)), [0, None, None], None, tolerance=2**-9)
    groups = x, integers(2, 64, 64).requires_grad_(), torch.tensor([9, 30])
    check_spread(mesh, grouped, groups, [None, 0, None], Partial())
    check_spread(mesh, grouped, groups, [None, 2, None], Shard(1))
    parts = [spread(mesh, each, axis) for each, axis in zip(tensors, [None, 0, 0, 1], strict=True)]
    results = torch.compile(fused, backend="aot_eager", fullgraph=True)(*parts).full_tensor(), fused(*tensors)
    assert_equal(
        torch.autograd.grad(results[0].sum(), parts[1])[0].full_tensor(), *torch.autograd.grad(results[1].sum(), w)
    )

    with torch.no_grad():
        sums = DTensor.from_local(integers(64), mesh, [Partial()])
        result = heddle.linear(spread(mesh, x, 0), spread(mesh, w), epilogue="s = sum(acc); acc", outputs={"s": sums})
        assert result.placements == (Shard(0),)
        assert_equal(sums.full_tensor(), (x.double() @ w.double().T).sum(0))


def check_groups(mesh):
    from torch.distributed.tensor import Partial, Shard

    def with_bias(a, b, ends, bias):
        return heddle.grouped_matmul(a, b, ends, bias=bias)

    def fused(a, b, ends, rest):
        return heddle.grouped_matmul(a, b, ends, epilogue="relu(acc) + rest", inputs={"rest": rest})

    # The ranks get three groups and two. One group is empty, and the last rows are in none.
    a, b, bias = (integers(*shape).requires_grad_() for shape in ((40, 64), (5, 64, 64), (5, 64)))
    ends = torch.tensor([3, 3, 17, 30, 37], dtype=torch.int32)
    check_spread(mesh, with_bias, (a, b, ends, bias), [None, 0, None, 0], Partial())
    check_spread(mesh, heddle.grouped_matmul, (a, b, ends), [None, 2, None], Shard(1))
    check_spread(mesh, heddle.grouped_matmul, (a, b, ends), [1, 1, None], Partial())
    tensors = a.detach(), b.detach(), ends, integers(40, 64)
    check_spread(mesh, fused, tensors, [None, 0, None, None], Partial())
    check_spread(mesh, fused, tensors, [None, 2, None, 1], Shard(1))


def check_experts(mesh):
    from torch.distributed.tensor import Partial, Shard

    def layer(x, gate_up, down, experts, weights, bias):
        return heddle.moe(x, gate_up, down, experts, weights, down_bias=bias)

    shapes = (9, 64), (4, 128, 64), (4, 64, 64), (9, 2), (4, 64)
    x, gate_up, down, weights, bias = ((integers(*shape) / 4).requires_grad_() for shape in shapes)
    tensors = x, gate_up, down, torch.randint(-1, 5, (9, 2)), weights, bias
    check_spread(mesh, layer, tensors, [None, 0, 0, None, None, 0], Partial(), tolerance=2**-8)
    check_spread(mesh, layer, tensors, [0, None, None, 0, 0, None], Shard(0), tolerance=2**-8)
    check_spread(mesh, layer, tensors, [0, 0, 0, 0, 0, 0], Partial(), traffic=3, tolerance=2**-8)
    parts = [spread(mesh, each.detach(), axis) for each, axis in zip(tensors, [None, 0, 0, None, None, 0], strict=True)]
    assert_equal(torch.compile(layer, backend="aot_eager", fullgraph=True)(*parts).to_local(), layer(*parts).to_local())

    def masked(a, b, counts):
        return heddle.grouped_matmul(a, b, counts=counts)

    tensors = integers(4, 16, 64), integers(4, 64, 64), torch.tensor([3, 0, 16, 9])
    check_spread(mesh, masked, tensors, [0, 0, 0], Shard(0))


def check_attention(mesh):
    from torch.distributed.tensor import Shard

    def attend(q, k, v, sinks, lengths):
        return heddle.attention(q, k, v, causal=True, sinks=sinks, key_lengths=lengths)

    for heads, axes, placement in [
        (2, [1, 1, 1, 0, None], Shard(1)),
        (2, [0, 0, 0, None, 0], Shard(0)),
        (3, [1, 1, 1, 0, None], None),  # A rank's queries would need the other's keys.
    ]:
        shapes = (2, 2 * heads, 9, 16), (2, heads, 9, 16), (2, heads, 9, 16), (2 * heads,)
        tensors = *(integers(*shape).requires_grad_() for shape in shapes), torch.tensor([9, 5])
        check_spread(mesh, attend, tensors, axes, placement, tolerance=2**-8)


def check_paged_attention(mesh):
    from torch.distributed.tensor import Shard

    pages = integers(6, 4, 2, 16), integers(6, 4, 2, 16)
    tensors = integers(2, 1, 4, 16), *pages, torch.randperm(6).view(2, 3), torch.tensor([11, 6])
    check_spread(mesh, heddle.paged_attention, tensors, [2, 2, 2, None, None], Shard(2), tolerance=2**-8)
    check_spread(mesh, heddle.paged_attention, tensors, [0, None, None, 0, 0], Shard(0), tolerance=2**-8)


def assert_trains_as_one(model, whole, tokens, own_tokens):
    """The model is spread over the ranks, and heddle runs nearly all of its step."""
    with heddle.torch.Report() as report:
        model(own_tokens, labels=own_tokens).loss.backward()
    assert report.share > 0.97 and "attention" in {entry.kind for entry in report.entries}
    whole(tokens, labels=tokens).loss.backward()
    for mine, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        found = mine.grad.full_tensor() if hasattr(mine.grad, "full_tensor") else mine.grad
        torch.testing.assert_close(found.float(), theirs.grad, rtol=0, atol=theirs.grad.abs().max().item() / 16)


def check_fsdp(mesh):
    from models import small
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    whole, tokens = small("qwen3_moe", "cpu").float().train(), torch.randint(3, 64, (2, 9))
    model = heddle.torch.accelerate(copy.deepcopy(whole))
    for module in *model.model.layers, model:
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    assert_trains_as_one(model, whole, tokens, tokens.chunk(2)[mesh.get_local_rank()])


def check_transformer(mesh):
    from models import small, twins
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    (whole, model), tokens = twins(small("llama", "cpu").train()), torch.randint(3, 64, (2, 9))
    columns = "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj"
    plan = {name: ColwiseParallel() for name in columns}
    plan.update({name: RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")})
    parallelize_module(model.model.layers[0], mesh, plan)
    assert_trains_as_one(model, whole, tokens, tokens)


if __name__ == "__main__":
    import heddle.torch

    torch.manual_seed(0)
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=2, rank=int(sys.argv[3]))
    two_ranks = torch.distributed.init_device_mesh("cpu", (2,))
    for check in sys.argv[2].split(","):
        globals()[f"check_{check}"](two_ranks)
    torch.distributed.barrier()
    os._exit(0)  # A thread of gloo's may still be releasing a tensor, and would abort an interpreter that shuts down.
