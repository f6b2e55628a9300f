"""accelerate, restore and the report, on small random models."""

import copy
import os
import pickle
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch", "2.8", reason="the report needs PyTorch 2.8")
transformers = pytest.importorskip("transformers", "5.17")

from models import CONFIGS, assert_within_rounding, reasons, small, twins, whatever_the_speed  # noqa: E402, F401
from tensors import compiled  # noqa: E402

import heddle  # noqa: E402
from heddle.torch import Report, accelerate, restore  # noqa: E402

long = pytest.mark.long
pytestmark = pytest.mark.usefixtures("whatever_the_speed")

PADDINGS = {
    "right": [[1] * 9, [1] * 5 + [0] * 4],
    "left": [[0] * 3 + [1] * 6, [1] * 9],
    "gaps": [[0, 1, 1, 0, 0, 1, 1, 1, 0], [1, 0, 1, 1, 1, 0, 1, 1, 1]],
}


def quick(names, *chosen):
    return [name if name in chosen else pytest.param(name, marks=long) for name in names]


@pytest.fixture
def tokens(device):
    return torch.randint(3, 64, (2, 9), device=device)


def compare(stock, run):
    """Holds `run` of an accelerated copy to the stock model's, and returns its report."""
    exact, ours = twins(stock)
    with Report(ours) as report:
        results = run(ours)
    for each in zip(results, run(stock), run(exact), strict=True):
        assert_within_rounding(*each)
    return report


@pytest.mark.parametrize("family", quick(CONFIGS, "llama", "gpt_oss"))
@torch.no_grad()
def test_a_model_gives_stock_logits_on_heddle(family, device, tokens):
    report = compare(small(family, device), lambda model: [model(tokens).logits])
    assert reasons(report, "attention") == {None}
    assert reasons(report, "experts") == ({None} if "num_experts_per_tok" in CONFIGS[family] else set())
    assert report.share > 0.97


@long
@pytest.mark.parametrize("padding", [None, "gaps"])
@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_oss", "qwen3_moe"])
def test_gradients_are_stock(family, padding, device, tokens):
    mask = padding and torch.tensor(PADDINGS[padding], device=device)

    def gradients(model):
        logits = model(tokens, attention_mask=mask).logits
        loss = (logits if mask is None else logits[mask.bool()]).float().square().mean()
        named = [(name, x) for name, x in model.named_parameters() if not name.endswith("k_proj.bias")]
        return torch.autograd.grad(loss, [x for _, x in named])

    assert None in reasons(compare(small(family, device), gradients), "attention")


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("family", quick(["llama", "bert", "gemma2"], "llama"))
@torch.no_grad()
def test_padding(family, padding, device, tokens):
    mask = torch.tensor(PADDINGS[padding], device=device)
    compared = torch.ones_like(mask) if padding == "right" or family == "bert" else mask
    report = compare(small(family, device), lambda model: [model(tokens, attention_mask=mask).logits[compared.bool()]])
    assert reasons(report, "attention") - {"the mask has both padding and a sliding window"} == {None}


@torch.no_grad()
def test_a_padded_position_never_sees_the_future(device, tokens):
    model, mask = accelerate(small("llama", device)), torch.tensor(PADDINGS["gaps"], device=device)
    other = torch.cat([tokens[:, :6], 66 - tokens[:, 6:]], 1)
    assert torch.equal(*(model(x, attention_mask=mask).logits[:, :6] for x in (tokens, other)))


@pytest.mark.parametrize("padding", [None, "left", "gaps"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", quick(["llama", "mistral", "gpt_oss"], "llama"))
@torch.no_grad()
def test_a_cache_is_filled_in_pieces(family, cache, padding, device, tokens):
    mask = torch.tensor(PADDINGS[padding], device=device) if padding else torch.ones_like(tokens)

    def pieces(model):
        kind = transformers.StaticCache if cache == "static" else transformers.DynamicCache
        kept = kind(config=model.config, **({"max_cache_len": 12} if cache == "static" else {}))
        found = [
            model(tokens[:, start:end], attention_mask=padding and mask[:, :end], past_key_values=kept).logits
            for start, end in [(0, 3), (3, 7), (7, 8), (8, 9)]
        ]
        return [torch.cat(found, 1)[mask.bool()]]

    left = reasons(compare(small(family, device), pieces), "attention") - {None}
    assert left == ({"the mask has both padding and a sliding window"} if padding and family != "llama" else set())


@long
@pytest.mark.parametrize("options", [{}, {"cache_implementation": "static"}, {"num_beams": 2}], ids=str)
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_generate(family, options, device, tokens):
    mask = torch.tensor(PADDINGS["left"], device=device)
    script = torch.randint(3, 64, (3, 2)).tolist()

    def logits(model):
        # The tokens are dictated, so that a near tie cannot send the models different ways.
        def allowed(sequence, so_far):
            return [script[len(so_far) - 9][sequence]]

        found = model.generate(
            tokens, attention_mask=mask, max_new_tokens=3, prefix_allowed_tokens_fn=allowed, disable_compile=True,
            output_logits=True, return_dict_in_generate=True, **options,
        )  # fmt: skip
        return [torch.stack(found.logits)[:, :: options.get("num_beams", 1)]]

    assert reasons(compare(small(family, device), logits), "attention") == {None}


@torch.no_grad()
def test_other_masks_stay_with_pytorch(device, tokens):
    stock = small("llama", device)
    own = (torch.rand(2, 1, 9, 9, device=device) < 0.5) | torch.eye(9, dtype=torch.bool, device=device)
    packed = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 0, 1]], device=device)
    for keywords, words in ({"attention_mask": own}, "its caller made"), ({"position_ids": packed}, "packed"):
        report = compare(stock, lambda model, keywords=keywords: [model(tokens, use_cache=False, **keywords).logits])
        (reason,) = reasons(report, "attention")
        assert words in reason


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_mask_that_is_changed_in_place_stays_with_pytorch(mode, device, tokens):
    def run(model):
        def hide_first(module, arguments, keywords):
            keywords["attention_mask"][:, :, 1:, 0] = False

        with mode(), model.model.layers[0].register_forward_pre_hook(hide_first, with_kwargs=True):
            return [model(tokens, attention_mask=torch.tensor(PADDINGS["right"], device=device)).logits]

    assert None not in reasons(compare(small("llama", device), run), "attention")


@torch.no_grad()
def test_a_mask_that_repeats_one_element_may_hide_a_whole_sequence(device, tokens):
    mask = torch.tensor([[True], [False]], device=device).expand(2, 9)
    report = compare(small("bert", device), lambda model: [model(tokens, attention_mask=mask).logits])
    assert reasons(report, "attention") == {None}


def attention_alone(model):
    """Moves the linear layers back, so that a model whose attention is left computes just what the stock one does."""
    for layer in accelerate(model).modules():
        if isinstance(layer, torch.nn.Linear):
            restore(layer)
    return model


@pytest.mark.parametrize("place", ["pytorch", "transformers"])
@torch.no_grad()
def test_a_replacement_for_sdpa_is_still_called(place, device, tokens, monkeypatch):
    """PyTorch's context parallelism replaces the one function, and DeepSpeed's the other."""
    stock = small("llama", device)
    ours = attention_alone(copy.deepcopy(stock))
    if place == "pytorch":
        monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda q, *_, **__: q)
    else:
        registry = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS._local_mapping
        monkeypatch.setitem(registry, "sdpa", lambda _, q, *__, **___: (q.transpose(1, 2), None))
    assert torch.equal(ours(tokens).logits, stock(tokens).logits)


def test_sdpas_math_back_end_keeps_its_second_derivatives(device, tokens):
    def second_derivative(model):
        weight = model.model.layers[0].self_attn.q_proj.weight
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            (first,) = torch.autograd.grad(model(tokens).logits.sum(), weight, create_graph=True)
        return torch.autograd.grad(first.square().sum(), weight)[0]

    stock = small("llama", device)
    assert torch.equal(second_derivative(attention_alone(copy.deepcopy(stock))), second_derivative(stock))


@pytest.mark.parametrize("attention", quick(["sdpa", "eager"], "sdpa"))
def test_continuous_batching_keeps_working(attention, device, tokens):
    def generated(model):
        limits = transformers.ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=32, auto_switch_to_flash=False)
        wishes = transformers.GenerationConfig(max_new_tokens=2, do_sample=False, eos_token_id=-1)
        results = model.generate_batch(tokens.tolist(), wishes, limits, progress_bar=False, warmup=False)
        return [result.generated_tokens for result in results.values()]

    stock = small("llama", device, attention=attention)
    ours, wanted = attention_alone(copy.deepcopy(stock)), generated(stock)
    assert generated(ours) == wanted and [len(each) for each in wanted] == [2, 2]
    assert ours.config._attn_implementation == f"heddle_{attention}"


@pytest.mark.parametrize(
    ("changes", "keywords", "words"),
    [
        ({"attention_dropout": 0.5}, {}, "no dropout"),
        ({"attention": "eager"}, {"output_attentions": True}, "weights were asked for"),
        ({"head_dim": 12}, {}, "multiple of 8"),
        ({"dtype": torch.float32}, {}, "only float16 and bfloat16"),
    ],
)
@torch.no_grad()
def test_attention_that_heddle_cannot_take_is_stock(changes, keywords, words, device, tokens):
    stock = small("llama", device, **changes).train()
    ours = attention_alone(copy.deepcopy(stock))
    with Report() as report:
        found = [(torch.manual_seed(1), model(tokens, **keywords))[1] for model in (ours, stock)]
    torch.testing.assert_close(found[0].logits, found[1].logits, rtol=0, atol=0)
    torch.testing.assert_close(found[0].attentions, found[1].attentions, rtol=0, atol=0)
    assert words in str(report) and report.share == 0


@torch.no_grad()
def test_attention_that_would_be_slower_stays_with_pytorch(device, tokens, monkeypatch):
    monkeypatch.setattr("heddle._torch.hf.attention._is_timed", lambda q: True)
    stock, mask = small("llama", device), torch.tensor(PADDINGS["left"], device=device)

    def prompt_and_step(model):
        kept = model(tokens[:, :8], attention_mask=mask[:, :8]).past_key_values
        return [model(tokens[:, 8:], attention_mask=mask, past_key_values=kept).logits]

    report = compare(stock, prompt_and_step)
    assert reasons(report, "attention") == {"gathering so few keys costs more than it saves", None}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        report = compare(stock, lambda model: [model(tokens).logits])
    assert reasons(report, "attention") == {"it is so small that the time to queue it counts most"}


@long
@pytest.mark.parametrize("dynamic", [False, True])
@torch.no_grad()
def test_a_compiled_step_goes_to_pytorch_only_if_its_length_is_fixed(dynamic, device, tokens, monkeypatch):
    monkeypatch.setattr("heddle._torch.hf.attention._is_timed", lambda q: True)
    model, graphs = accelerate(small("llama", device)), []
    torch.compiler.reset()
    fast = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=dynamic)
    found = [step(tokens[:, 8:], past_key_values=model(tokens[:, :8]).past_key_values).logits for step in (model, fast)]
    torch.testing.assert_close(*found, rtol=0, atol=0.25)
    stock_calls = [node for node in graphs[0].graph.nodes if "scaled_dot_product" in str(node.target)]
    assert [node.kwargs["attn_mask"] for node in stock_calls] == ([] if dynamic else [None])


@long
@torch.no_grad()
def test_attention_stays_with_pytorch_before_hopper(tokens):
    heddle.configure_emulator("sm_80")
    report = compare(small("llama", "cpu"), lambda model: [model(tokens.cpu()).logits])
    assert reasons(report, "attention") == {"heddle's attention needs Hopper"}


@long
@pytest.mark.parametrize("activation", ["gelu", "gelu_pytorch_tanh", "gelu_new", "relu2", "quick_gelu"])
@torch.no_grad()
def test_experts_follow_the_models_activation(activation, device, tokens):
    report = compare(small("mixtral", device, hidden_act=activation), lambda model: [model(tokens).logits])
    assert reasons(report, "experts") == {None}


@torch.no_grad()
def test_experts_with_an_unknown_activation_are_named_and_left(device, tokens):
    with pytest.warns(UserWarning, match=r"layers\.0\.mlp\.experts: its activation"):
        report = compare(small("mixtral", device, hidden_act="mish"), lambda model: [model(tokens).logits])
    assert None not in reasons(report, "experts")


@long
def test_autocast_and_checkpointing(device, tokens):
    stock = small("llama", device, torch.float32).train()
    stock.gradient_checkpointing_enable()
    exact, ours = twins(stock)

    def gradient(model, narrow):
        with torch.autocast(device, torch.bfloat16, enabled=narrow):
            loss = model(tokens, attention_mask=torch.tensor(PADDINGS["right"], device=device), labels=tokens).loss
        loss.backward()
        return model.model.layers[0].self_attn.q_proj.weight.grad

    with Report() as report:
        found = gradient(ours, True)
    assert_within_rounding(found, gradient(stock, True), gradient(exact, False))
    assert reasons(report, "attention") == {None}


def test_convolutions_are_moved_and_moved_back(device, integers):
    class Custom(torch.nn.Conv2d):
        pass

    layers = torch.nn.Conv2d(16, 16, 3, bias=False), torch.nn.Conv2d(16, 16, 3, padding_mode="reflect"), Custom(1, 1, 1)
    model = torch.nn.Sequential(*layers, torch.nn.Conv1d(1, 1, 1), torch.nn.Conv3d(1, 1, 1)).to(device, torch.float16)
    before = [type(layer) for layer in model]
    with pytest.warns(UserWarning, match="\n  1: its padding is reflect\n  2: Custom is a subclass"):
        accelerate(model)
    assert [type(x) for x in model] == [heddle.torch.Conv2d, *before[1:3], heddle.torch.Conv1d, heddle.torch.Conv3d]
    with Report(model) as report:
        model[0](integers(1, 16, 6, 6))
    assert [(x.kind, x.name, x.flops) for x in report.entries] == [("convolution", "0", 2 * 16 * 16 * 16 * 9)]
    assert "channels are not last" in str(report)
    assert [type(layer) for layer in restore(model)] == before


def test_a_layer_that_was_parametrised_meanwhile_is_moved_back():
    layer = torch.nn.utils.parametrizations.weight_norm(accelerate(torch.nn.Linear(8, 8)))
    weight = layer.weight
    assert not isinstance(restore(layer), heddle.torch.Linear) and torch.equal(layer.weight, weight)
    assert type(torch.nn.utils.parametrize.remove_parametrizations(layer, "weight")) is torch.nn.Linear


def test_a_convolution_that_was_made_to_tile_still_does(device, integers):
    layer = accelerate(torch.nn.Conv2d(16, 16, 3, padding=1).to(device, torch.float16))
    layer._conv_forward = lambda x, weight, bias: x
    x = integers(1, 6, 6, 16).movedim(-1, 1)
    assert layer(x) is x


def test_an_older_transformers_keeps_its_attention(monkeypatch):
    model = small("llama", "cpu")
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "5.2.0")
    with pytest.warns(UserWarning, match=r"needs transformers 5\.17 or later, and this is 5\.2\.0"):
        accelerate(model)
    assert model.config._attn_implementation == "sdpa" and type(model.lm_head) is heddle.torch.Linear


def state_of(model):
    return [(type(x), sorted(vars(x)), len(x._forward_pre_hooks)) for x in model.modules()], vars(model.config).copy()


@pytest.mark.parametrize("family", ["gpt2", "gpt_oss", "qwen3_moe"])
def test_all_else_stays_and_it_can_be_undone(family, tmp_path):
    model = small(family, "cpu")
    model.save_pretrained(tmp_path / "stock")
    before, parameters, keys = state_of(model), list(model.parameters()), list(model.state_dict())
    accelerate(copy.deepcopy(model, {id(x): x for x in parameters}))
    assert state_of(model) == before

    assert accelerate(model) is model
    once = state_of(model)
    assert once != before and state_of(accelerate(model)) == once
    assert all(x is y for x, y in zip(model.parameters(), parameters, strict=True)) and list(model.state_dict()) == keys
    assert state_of(copy.deepcopy(model)) == once
    model.save_pretrained(tmp_path / "ours")
    for file in (tmp_path / "stock").iterdir():
        assert file.read_bytes() == (tmp_path / "ours" / file.name).read_bytes()
    assert restore(model) is model and state_of(model) == before


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
@torch.no_grad()
def test_a_model_that_shares_the_config_stays_stock(family, device, tokens):
    stock = small(family, device)
    expected = stock(tokens).logits
    accelerate(copy.deepcopy(stock, {id(stock.config): stock.config}))
    with Report() as report:
        assert torch.equal(stock(tokens).logits, expected)
    assert report.entries and report.share == 0


@long
@torch.no_grad()
def test_a_pickle_runs_in_a_new_process(device, tokens, tmp_path):
    model = accelerate(small("gpt_oss", device))
    (tmp_path / "model").write_bytes(pickle.dumps((model, tokens, model(tokens).logits)))
    program = "import heddle.torch, pickle, sys; m, x, y = pickle.load(sys.stdin.buffer); assert m(x).logits.equal(y)"
    with open(tmp_path / "model", "rb") as file:
        subprocess.run([sys.executable, "-c", program], stdin=file, check=True, env=os.environ)


@pytest.mark.parametrize("case", quick(["plain", "padded", "step", "dynamic"], "plain"))
@pytest.mark.parametrize("family", quick(["llama", "gpt_oss", "gpt2"], "llama"))
@torch.no_grad()
def test_it_compiles_to_one_graph_with_heddles_attention(family, case, device, tokens):
    model = accelerate(small(family, device))
    keywords = {"attention_mask": torch.tensor(PADDINGS["gaps"], device=device)} if case == "padded" else {}
    tokens = tokens[:, :1] if case == "step" else tokens
    graphs = []

    def backend(graph, inputs):
        function = torch._dynamo.lookup_backend("inductor" if device == "cuda" else "aot_eager")(graph, inputs)
        graphs.append(graph.code)
        return function

    torch.compiler.reset()
    fast = torch.compile(model, backend=backend, fullgraph=True, dynamic=case == "dynamic")
    for x in [tokens, tokens[:, :7].contiguous()][: 1 + (case == "dynamic")]:
        expected = model(x, use_cache=False, **keywords).logits
        torch.testing.assert_close(fast(x, use_cache=False, **keywords).logits, expected, rtol=0, atol=0.25)
    (code,) = graphs
    assert "heddle.attention" in code and "scaled_dot_product" not in code
    assert ("argsort" in code) == (case == "padded")


@long
@torch.no_grad()
def test_decoding_from_a_static_cache_compiles(device, tokens):
    model = accelerate(small("llama", device))
    mask = torch.tensor(PADDINGS["left"], device=device)
    found = []
    for step in model, compiled(model, device):
        cache = transformers.StaticCache(config=model.config, max_cache_len=12)
        model(tokens[:, :8], attention_mask=mask[:, :8], past_key_values=cache)
        found.append(step(tokens[:, 8:], attention_mask=mask, past_key_values=cache).logits)
    torch.testing.assert_close(*found, rtol=0, atol=0.25)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
@torch.no_grad()
def test_a_captured_graph_follows_new_tokens_and_padding(family):
    model = accelerate(small(family, "cuda"))
    tokens, mask = torch.randint(3, 64, (2, 9), device="cuda"), torch.tensor(PADDINGS["right"], device="cuda")
    model(tokens, attention_mask=mask, use_cache=False)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = model(tokens, attention_mask=mask, use_cache=False).logits
    tokens.random_(3, 64)
    mask.copy_(torch.tensor(PADDINGS["gaps"]))
    graph.replay()
    assert torch.equal(logits, model(tokens, attention_mask=mask, use_cache=False).logits)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_report_counts_work_and_gives_reasons(mode, device):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64, False)).to(device, torch.bfloat16)
    accelerate(model[1])
    model.append(heddle.torch.Linear(64, 128, device=device, dtype=torch.complex64))
    x = torch.randn(18, 64, device=device, dtype=torch.bfloat16)
    with mode(), Report(model) as report:
        model[2](model[1](model[0](x)).to(torch.complex64))
    flops = 2 * 18 * 64 * 64
    assert [(entry.name, entry.shape, entry.flops, entry.reason) for entry in report.entries] == [
        ("0", "18x64x64", flops, "no layer of heddle's makes it"),
        ("1", "18x64x64", flops, None),
        ("2", "18x128x64", 2 * flops, "x is torch.complex64 and the weight is torch.complex64"),
    ]
    assert report.share == 0.25
    assert str(report).startswith("heddle ran 25.0% of") and "50.0%      1  product  18x128x64  2" in str(report)


def test_the_report_says_when_it_cannot_see_into_a_graph(device):
    x = torch.randn(8, 8, device=device)
    with Report() as report:
        torch.compile(lambda x: x @ x, backend="aot_eager")(x)
    assert not report.entries and 'only if their back end is "heddle"' in str(report)


def test_only_modules_are_taken():
    for function in accelerate, restore, Report:
        with pytest.raises(TypeError, match="is a str, but must be a torch"):
            function("gpt2")
