"""Attention against PyTorch's arithmetic in float64, whose autograd also gives the gradients."""

import itertools

import numpy as np
import pytest

import heddle

torch = pytest.importorskip("torch")
BF16 = torch.bfloat16

ALIBI = """
struct Scores : BandedScores {
  __device__ ChangedLogit operator()(float logit, const LogitPlace& at) const {
    return {(at.query + at.key) % 5 == 1 ? hidden : 2 * logit - 0.125F * (at.head + 1) * abs(at.query - at.key), 2};
  }
};
"""


@pytest.fixture(autouse=True)
def hopper(device):
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("attention needs a Hopper GPU")


@pytest.fixture
def normal(device):
    return lambda *shape, dtype=BF16: torch.randn(shape, device=device).to(dtype).requires_grad_()


def definition(q, k, v, diagonal=None, left=None, sinks=None, change=None):
    """Gives the result and the log-sum-exp. With a `diagonal`, query i sees keys up to i plus that."""
    q, k, v = (x.double().repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (q, k, v))
    logits = q @ k.mT / q.shape[-1] ** 0.5
    query, key = torch.arange(q.shape[-2], device=q.device)[:, None], torch.arange(k.shape[-2], device=q.device)
    logits = change(logits, query, key) if change else logits
    if diagonal is not None:
        logits = logits.masked_fill((key > query + diagonal) | (key < query + diagonal - (left or 1 << 30)), -torch.inf)
    joined = (
        logits
        if sinks is None
        else torch.cat([logits, sinks.double()[:, None, None].expand(*logits.shape[:-1], 1)], -1)
    )
    lse = joined.logsumexp(-1)
    return (logits - lse[..., None]).exp() @ v, lse


def assert_near(got, want):
    """Weights and results are each rounded to bfloat16."""
    assert got.shape == want.shape
    torch.testing.assert_close(got.double(), want.double(), rtol=2**-7, atol=2**-7 * float(want.detach().abs().max()))


def assert_same_function(results, wanted, inputs):
    gradients = [torch.randn_like(result) for result in results]
    for got, want in zip(results, wanted, strict=True):
        assert_near(got, want)
    ours = torch.autograd.grad(results, inputs, gradients)
    for got, want in zip(ours, torch.autograd.grad(wanted, inputs, [x.double() for x in gradients]), strict=True):
        assert_near(got, want)


@pytest.mark.parametrize(("causal", "diagonal"), [(False, None), (True, 0), ("bottom_right", 60)])
def test_grouped_heads_with_sinks_and_a_used_lse(causal, diagonal, normal):
    q, k, v, sinks = normal(2, 90, 4, 24), normal(2, 2, 150, 24), normal(2, 2, 150, 16), normal(4)
    options = {"window": (70, -1) if causal else None, "sinks": sinks, "return_lse": True, "sum_order": "repeatable"}
    results = heddle.attention(q.transpose(1, 2), k, v, causal, **options)
    assert results[0].transpose(1, 2).is_contiguous()
    assert_same_function(results, definition(q.transpose(1, 2), k, v, diagonal, 70, sinks), (q, k, v, sinks))


def test_packed_sequences(normal, device):
    q, k, v = normal(150, 2, 16), normal(170, 1, 16), normal(170, 1, 16)
    queries, keys = [0, 9, 9, 150], [0, 20, 25, 170]
    offsets = {
        "query_offsets": torch.tensor(queries, device=device),
        "key_offsets": torch.tensor(keys, device=device).int(),
    }
    parts = [
        definition(q[a:b].transpose(0, 1), k[c:d].transpose(0, 1), v[c:d].transpose(0, 1), d - c - b + a)
        for (a, b), (c, d) in zip(itertools.pairwise(queries), itertools.pairwise(keys), strict=True)
    ]
    wanted = torch.cat([out for out, _ in parts], 1).transpose(0, 1), torch.cat([lse for _, lse in parts], 1)
    assert_same_function(heddle.attention(q, k, v, "bottom_right", return_lse=True, **offsets), wanted, (q, k, v))


def test_a_functor_changes_and_hides_logits(normal, device):
    def change(logits, query, key):
        slopes = 0.125 * torch.arange(1, 3, device=device)[:, None, None]
        return (2 * logits - slopes * (query - key).abs()).masked_fill((query + key) % 5 == 1, -torch.inf)

    q, k, v = (normal(1, 2, 70, 16) for _ in "qkv")
    assert_same_function([heddle.attention(q, k, v, scores=ALIBI)], definition(q, k, v, change=change)[:1], (q, k, v))
    with pytest.raises(Exception, match=r"scores\(1\)"):
        heddle.attention(q, k, v, scores="struct Scores : Nothing {};")


@pytest.mark.parametrize("layout", ["vLLM", "FlashInfer"])
def test_caches_need_no_copy(layout, normal, device):
    if layout == "vLLM":
        k_pages, v_pages = normal(8, 2, 16, 144).detach().transpose(1, 2).chunk(2, -1)
    else:
        k_pages, v_pages = normal(8, 2, 2, 16, 72).detach().transpose(2, 3).unbind(1)
    q, table, lengths = normal(2, 3, 4, 72).detach(), torch.randperm(8, device=device).view(2, 4), [50, 3]
    out, lse = heddle.paged_attention(q, k_pages, v_pages, table, torch.tensor(lengths, device=device), return_lse=True)
    for i, length in enumerate(lengths):
        k, v = (pages[table[i]].flatten(0, 1)[:length].transpose(0, 1) for pages in (k_pages, v_pages))
        wanted = definition(q[i].transpose(0, 1), k, v, length - 3)
        assert_near(out[i], wanted[0].transpose(0, 1))
        assert_near(lse[i], wanted[1].T)


def test_the_operators_pass_opcheck_and_compile(normal, device):
    q, k, v = normal(1, 70, 2, 16).transpose(1, 2), normal(1, 2, 70, 16), normal(1, 2, 70, 16)
    flags = {"causal": "top_left", "sum_order": "repeatable"}
    torch.library.opcheck(torch.ops.heddle.attention, (q.detach().requires_grad_(), k, v), flags)
    table, lengths = torch.zeros(1, 1, dtype=torch.int32, device=device), torch.tensor([9], device=device)
    pages = normal(1, 16, 1, 72).detach()
    torch.library.opcheck(
        torch.ops.heddle.paged_attention, (normal(1, 1, 2, 72).detach(), pages, pages, table, lengths)
    )

    def layer(q, k, v):
        return heddle.attention(q, k, v, True, window=(9, None), sum_order="repeatable")

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_function([compiled(q, k, v)], definition(q, k, v, 0, 9)[:1], (q, k, v))


def test_autocast_and_numpy(normal, device):
    q, k, v = (normal(1, 1, 70, 16, dtype=torch.float32) for _ in "qkv")
    with torch.autocast(device, BF16):
        result = heddle.attention(q, k, v)
    assert_near(result, definition(q.to(BF16), k.to(BF16), v.to(BF16))[0])
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    plain = heddle.attention(*(x.detach().cpu().numpy().astype(bfloat16) for x in (q, k, v)))
    assert_near(torch.from_numpy(plain.astype(np.float32)), result.cpu())


def test_wrong_arguments_are_named(normal):
    q = normal(1, 2, 8, 16).detach()
    for call, message in [
        (lambda: heddle.attention(q[0], q[0], q[0]), "batch x heads x length x size"),
        (lambda: heddle.attention(q.float(), q.float(), q.float()), "must be f16 or bf16"),
        (lambda: heddle.attention(q, q, q, "left"), "'top_left' or 'bottom_right'"),
        (lambda: heddle.attention(q, q, q, window=(-3, 0)), "must not be negative"),
        (lambda: heddle.attention(q, q, q, sinks=q[0, 0, 0]), "sinks is 16x1, but must be 2x1"),
        (lambda: heddle.attention(q, q, q, out=q), "out overlaps q"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("dtype", [torch.float16, BF16])
@pytest.mark.parametrize(("size", "length"), [(64, 1531), (128, 2500), (160, 700), (256, 900)])
def test_errors_are_at_most_twice_those_of_flash_attention_2(size, length, dtype, normal, device):
    if device != "cuda":
        pytest.skip("FlashAttention 2 needs a GPU")
    inputs = [normal(3, heads, length, size, dtype=dtype) for heads in (8, 2, 2)]
    gradient = torch.randn_like(inputs[0])

    def with_gradients(result, leaves=inputs):
        return result, *torch.autograd.grad(result, leaves, gradient.to(result.dtype))

    for causal, sum_order in itertools.product((False, True), ("atomic", "repeatable")):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            flash = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=causal, enable_gqa=True)
        ours, again = (with_gradients(heddle.attention(*inputs, causal, sum_order=sum_order)) for _ in range(2))
        assert sum_order == "atomic" or all(map(torch.equal, ours, again))
        wide = [x.detach().double().requires_grad_() for x in inputs]
        exact = with_gradients(definition(*wide, 0 if causal else None)[0], wide)
        for got, theirs, want in zip(ours, with_gradients(flash), exact, strict=True):
            for order in 2, torch.inf:
                errors = [torch.linalg.vector_norm(x.double() - want.double(), order) for x in (got, theirs)]
                assert errors[0] <= 2 * errors[1]
