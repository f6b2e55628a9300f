"""load_quantized and quantize_weights. Folders are written here from the formats' descriptions, with exact weights."""

import copy
import json
import pickle
import re
from functools import partial

import pytest

torch = pytest.importorskip("torch", "2.8", reason="the report needs PyTorch 2.8")
transformers = pytest.importorskip("transformers", "5.17")

import checkpoints  # noqa: E402
from models import assert_within_rounding, small  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

import heddle.torch  # noqa: E402
from heddle.torch import PackedExperts, PackedLinear, Report  # noqa: E402

long = pytest.mark.long
load = partial(heddle.torch.load_quantized, progress=False)
quantize = partial(heddle.torch.quantize_weights, progress=False)

Q_PROJ = "model.layers.0.self_attn.q_proj"
SHRINK = 2.0**-5  # The random weights are far larger than a model's.


def named(checkpoint, *suffixes, scale):
    _, tensors, _, weight = checkpoint
    found = dict(zip(suffixes, tensors, strict=True))
    return {**found, scale: found[scale] * SHRINK}, weight * SHRINK


def gptq(n, k, **options):
    # Layers with the same input have the same order, as an expert's gate and up do.
    checkpoint = checkpoints.gptq(n, k, order=torch.Generator().manual_seed(0), **options)
    tensors, weight = named(checkpoint, "qweight", "qzeros", "scales", "g_idx", scale="scales")
    narrower = 16 if options.get("bits") == 8 else 1
    return {**tensors, "scales": tensors["scales"] / narrower}, weight / narrower


def awq(n, k):
    return named(checkpoints.awq(n, k, group=32), "qweight", "qzeros", "scales", scale="scales")


def compressed(n, k):
    names = "weight_packed", "weight_scale", "weight_shape", "weight_zero_point"
    return named(checkpoints.compressed(n, k), *names, scale="weight_scale")


def compressed_int8(n, k):
    tensors, weight = named(checkpoints.int8(n, k), "weight", "weight_scale", scale="weight_scale")
    return {**tensors, "weight_scale": tensors["weight_scale"] / 16, "input_scale": torch.ones(1)}, weight / 16


def compressed_nvfp4(n, k):
    _, (values, scales, factor), _, weight = checkpoints.nvfp4(n, k)
    return {"weight_packed": values, "weight_scale": scales, "weight_global_scale": 64 / factor[None]}, weight / 64


def fp8(n, k, rows=48, columns=32):
    values, scales = checkpoints.codes(n, k) - 8, checkpoints.scales(-(-n // rows), k // columns).float() * SHRINK
    weight = values * checkpoints.spread(checkpoints.spread(scales, columns, k).T, rows, n).T
    return {"weight": values.to(torch.float8_e4m3fn), "weight_scale_inv": scales}, weight


def compressed_config(format, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
FORMATS = {
    "gptq": (gptq, GPTQ),
    "gptq_v2": (partial(gptq, version=2, bits=8), {**GPTQ, "bits": 8, "checkpoint_format": "gptq_v2"}),
    "act_order": (partial(gptq, act_order=True, symmetric=True), {**GPTQ, "desc_act": True}),
    "awq": (awq, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": True}),
    "compressed": (compressed, compressed_config("pack-quantized", num_bits=4, symmetric=False)),
    "compressed_int8": (compressed_int8, compressed_config("int-quantized", num_bits=8)),
    "compressed_nvfp4": (compressed_nvfp4, compressed_config("nvfp4-pack-quantized", num_bits=4)),
    "fp8": (fp8, {"quant_method": "fp8", "weight_block_size": [48, 32], "activation_scheme": "dynamic"}),
}


def write(folder, tensors, settings=None, shards=1):
    for old in folder.glob("model*"):
        old.unlink()
    tensors = {name: x.contiguous() for name, x in tensors.items()}
    files = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
    shard_of = {
        name: files[index % shards] if shards > 1 else "model.safetensors" for index, name in enumerate(tensors)
    }
    for file in set(shard_of.values()):
        save_file({name: x for name, x in tensors.items() if shard_of[name] == file}, folder / file, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shard_of}))
    if settings is not None:
        change_config(folder, quantization_config=settings)


def change_config(folder, **fields):
    (folder / "config.json").write_text(json.dumps({**json.loads((folder / "config.json").read_text()), **fields}))


def quantised_folder(folder, family, format, shards=1, **changes):
    """Returns its tensors, and the model that transformers loads from the same weights as plain ones."""
    small(family, "cpu", **changes).save_pretrained(folder)
    plain, tensors = load_file(folder / "model.safetensors"), {}
    for name, weight in list(plain.items()):
        if format == "mxfp4" and name.endswith("_proj"):
            _, (blocks, exponents), _, exact = checkpoints.mxfp4(*weight.mT.shape)
            tensors.update({f"{name}_blocks": blocks, f"{name}_scales": exponents - 4})
            plain[name] = (exact.mT / 16).to(weight.dtype)
        elif format != "mxfp4" and re.search(r"(_proj|w[123]|c_attn|c_fc)\.weight$", name):
            parts, exact = FORMATS[format][0](*(weight.T if family == "gpt2" else weight).shape)
            tensors.update({name.removesuffix("weight") + suffix: x for suffix, x in parts.items()})
            plain[name] = (exact.T if family == "gpt2" else exact).to(weight.dtype)
        else:
            tensors[name] = weight.clone()
    write(folder, {name: x.clone() for name, x in plain.items()})
    stock = copy.deepcopy(transformers.AutoModelForCausalLM.from_pretrained(folder))
    write(folder, tensors, {"quant_method": "mxfp4"} if format == "mxfp4" else FORMATS[format][1], shards)
    return tensors, stock


@torch.no_grad()
def assert_same_logits(ours, stock, device):
    tokens, stock = torch.randint(3, 64, (2, 9), device=device), stock.to(device)
    assert_within_rounding(ours(tokens).logits, stock(tokens).logits, copy.deepcopy(stock).float()(tokens).logits)


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_gives_the_exact_weights(format, device, tmp_path):
    _, stock = quantised_folder(tmp_path, "llama", format, shards=3, tie_word_embeddings=True)
    steps = []
    model = load(tmp_path, device=device, progress=lambda *step: steps.append(step))
    assert steps == [(done, 11) for done in range(1, 12)]
    assert type(model) is type(stock) and not model.training and model.lm_head.weight is model.model.embed_tokens.weight
    assert sum(isinstance(x, PackedLinear) for x in model.modules()) == 7
    for name, expected in [*stock.named_parameters(), *stock.named_buffers()]:
        module, _, attribute = name.rpartition(".")
        found = getattr(model.get_submodule(module), attribute)
        found = found.dequantize(expected.dtype) if isinstance(found, heddle.PackedWeight) else found
        assert found.device.type == device and found.dtype == expected.dtype and torch.equal(found.cpu(), expected)


@pytest.mark.parametrize(
    ("family", "format"),
    [
        ("qwen3_moe", "gptq"),
        *[
            pytest.param(*case, marks=long)
            for case in [
                *[("llama", format) for format in FORMATS],
                *[("mixtral", format) for format in ("act_order", "awq", "compressed", "compressed_nvfp4", "fp8")],
                ("gpt_oss", "mxfp4"),
                ("gpt2", "gptq"),
            ]
        ],
    ],
)
def test_a_loaded_model_gives_stock_logits_and_saves_itself(family, format, device, tmp_path):
    _, stock = quantised_folder(tmp_path, family, format)
    model = load(tmp_path, device=device)
    assert any(isinstance(x, PackedExperts) for x in model.modules()) == (family not in ("llama", "gpt2"))
    assert_same_logits(model, stock, device)

    model.save_pretrained(tmp_path / "again")
    tokens = torch.randint(3, 64, (2, 9), device=device)
    with torch.no_grad(), Report() as report:
        expected = model(tokens).logits
    assert report.share > 0.97
    for twin in load(tmp_path / "again", device=device), pickle.loads(pickle.dumps(model)):
        with torch.no_grad():
            assert torch.equal(twin(tokens).logits, expected)


def test_the_ways_of_older_tools(tmp_path):
    tensors, stock = quantised_folder(tmp_path, "llama", "gptq")
    extra = {f"{Q_PROJ}.bias": torch.zeros(64), "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}
    write(tmp_path, {**tensors, **extra, "draft.weight": torch.ones(1)})
    change_config(tmp_path, quantization_config=None, dtype="float32")
    (tmp_path / "model.safetensors").rename(tmp_path / "gptq_model-4bit-32g.safetensors")
    (tmp_path / "quantize_config.json").write_text('{"bits": 4, "group_size": 32}', "utf-8-sig")
    with pytest.warns(UserWarning, match=r"no place for draft\.weight$"):
        model = load(tmp_path, device="cpu", model_class=transformers.AutoModelForCausalLM)
    layer = model.get_submodule(Q_PROJ)
    assert layer.bias is None and model.dtype == torch.bfloat16
    assert torch.equal(layer.weight.dequantize(torch.bfloat16), stock.get_submodule(Q_PROJ).weight)


def test_a_quantised_embedding_is_expanded(tmp_path):
    tensors, _ = quantised_folder(tmp_path, "llama", "compressed")
    parts, weight = compressed(64, 64)
    del tensors["model.embed_tokens.weight"]
    write(tmp_path, {**tensors, **{f"model.embed_tokens.{suffix}": x for suffix, x in parts.items()}})
    with pytest.warns(UserWarning, match=r"no packed layer for model\.embed_tokens\.weight"):
        assert torch.equal(load(tmp_path, device="cpu").model.embed_tokens.weight, weight.bfloat16())


@pytest.mark.parametrize(
    ("format", "name", "change", "words"),
    [
        ("gptq", f"{Q_PROJ}.qzeros", None, "it is missing"),
        ("gptq", "model.norm.weight", None, "it is missing"),
        ("act_order", f"{Q_PROJ}.g_idx", None, "it is missing"),
        ("compressed", f"{Q_PROJ}.weight_zero_point", None, "it is missing"),
        ("gptq", f"{Q_PROJ}.scales", lambda x: x[:, :8], "must have"),
        ("gptq", f"{Q_PROJ}.scales", lambda x: x / 0, "not finite"),
        ("gptq", f"{Q_PROJ}.qweight", lambda x: x.float(), "must be int32"),
        ("gptq", f"{Q_PROJ}.g_idx", lambda x: x + 7, ""),
        ("gptq", f"{Q_PROJ}.bias", lambda _: torch.ones(64), "no bias"),
        ("gptq", "model.norm.weight", lambda x: x[:5], r"the shape \(5,\)"),
        ("gptq", "model.norm.weight", lambda x: x.int(), "has no scales"),
        ("awq", "model.layers.0.mlp.act_fn.scales", lambda _: torch.ones(64), "part of no weight"),
        ("fp8", f"{Q_PROJ}.weight_scale_inv", lambda x: x[:1], "one for each block"),
        ("fp8", f"{Q_PROJ}.weight", lambda x: x.half(), "must be float8"),
    ],
)
def test_a_damaged_tensor_is_named_with_its_file(format, name, change, words, tmp_path):
    tensors, _ = quantised_folder(tmp_path, "llama", format)
    old = tensors.pop(name, None)
    write(tmp_path, tensors if change is None else {name: change(old), **tensors}, shards=2)
    file = "model.safetensors.index.json" if change is None else "model-00001-of-00002.safetensors"
    with pytest.raises(ValueError, match=f"^{re.escape(f'{tmp_path / file}: {name}: ')}.*{words}"):
        load(tmp_path, device="cpu")


def test_an_asymmetric_weight_of_eight_bits_needs_its_zero_points(tmp_path):
    quantised_folder(tmp_path, "llama", "compressed_int8")
    change_config(tmp_path, quantization_config=compressed_config("int-quantized", num_bits=8, symmetric=False))
    with pytest.raises(ValueError, match=r"model\.safetensors: .*_proj\.weight_zero_point: it is missing"):
        load(tmp_path)


@pytest.mark.filterwarnings("error")
def test_a_bias_of_one_expert_is_dropped_only_if_it_is_zero(tmp_path):
    tensors, _ = quantised_folder(tmp_path, "qwen3_moe", "gptq")
    name = "model.layers.0.mlp.experts.1.up_proj.bias"
    write(tmp_path, {**tensors, name: torch.ones(64)})
    with pytest.raises(ValueError, match=f"model.safetensors: {name}: it is part of no weight"):
        load(tmp_path)
    write(tmp_path, {**tensors, name: torch.zeros(64)})
    assert isinstance(load(tmp_path).model.layers[0].mlp.experts, PackedExperts)


def test_weights_that_lost_a_part_are_refused(tmp_path):
    tensors, _ = quantised_folder(tmp_path, "qwen3_moe", "fp8")
    for lost, words in [
        ("q_proj.weight_scale_inv", r"q_proj\.weight: it is torch\.float8_e4m3fn, but has no scales"),
        ("experts.1.up_proj.weight_scale_inv", r"experts\.1\.up_proj\.weight: .*has no scales"),
        ("experts.2.up_proj", r"has 4 experts, but mlp\.experts\.2\.up_proj\.weight is missing"),
    ]:
        write(tmp_path, {name: x for name, x in tensors.items() if lost not in name})
        with pytest.raises(ValueError, match=words):
            load(tmp_path, device="cpu")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"quantization_config": None}, "it has no quantization_config"),
        ({"quantization_config": [4]}, "quantization_config must be an object"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quant_method is 'bitsandbytes', but"),
        ({"quantization_config": {**GPTQ, "bits": 3}}, "bits is 3, but heddle reads only 4, 8"),
        ({"quantization_config": {**GPTQ, "group_size": "32"}}, "group_size is '32', but"),
        ({"quantization_config": {**GPTQ, "checkpoint_format": "marlin"}}, "checkpoint_format is 'marlin'"),
        ({"quantization_config": {"quant_method": "awq", "version": "gemv"}}, "version is 'gemv'"),
        ({"quantization_config": {"quant_method": "heddle", "version": 2}}, "version is 2"),
        ({"quantization_config": compressed_config("pack-quantized", num_bits=2)}, r"group_0\.weights\.num_bits is 2"),
        ({"model_type": "unheard"}, "model_type is 'unheard'"),
        ({"architectures": ["pipeline"]}, "names no model"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ({"note": json.loads("[" * 70 + "]" * 70)}, "nested more than 64 deep"),
    ],
)
def test_an_unsupported_setting_is_named(fields, words, tmp_path):
    quantised_folder(tmp_path, "llama", "gptq")
    change_config(tmp_path, **fields)
    with pytest.raises(ValueError, match=f"(?s)^{re.escape(str(tmp_path / 'config.json'))}: .*{words}"):
        load(tmp_path, device="cpu")


def test_damaged_files_are_named(tmp_path):
    tensors, _ = quantised_folder(tmp_path, "llama", "gptq")
    shard, index = tmp_path / "model-00002-of-00002.safetensors", tmp_path / "model.safetensors.index.json"
    for damage, file, words in [
        (lambda: shard.write_bytes(shard.read_bytes()[:-9]), shard, "damaged, incomplete"),
        (shard.unlink, shard, "there is no such file"),
        (lambda: save_file({}, shard), shard, "it is missing, though"),
        (lambda: index.write_text(index.read_text()[:-9]), index, "it is not JSON"),
        (lambda: index.write_text("[" * 10**6), index, "nested"),
        (lambda: index.write_text('{"weight_map": {"x": "../y"}}'), index, "not the name of a file in this folder"),
        (index.unlink, tmp_path, "there is neither"),
        (lambda: change_config(tmp_path, intermediate_size=128), tmp_path, r"_proj\.qweight: it gives the shape"),
        ((tmp_path / "config.json").unlink, tmp_path / "config.json", "no such file"),
    ]:
        write(tmp_path, tensors, shards=2)
        damage()
        with pytest.raises((ValueError, FileNotFoundError), match=f"^{re.escape(str(file))}.*{words}"):
            load(tmp_path, device="cpu")


# How far a weight may move, as a share of the largest magnitude in its group.
STEPS = {"int4": 1 / 15, "int4_symmetric": 1 / 15, "int8": 1 / 254, "fp8": 1 / 28, "mxfp4": 1 / 4}


@pytest.mark.parametrize("format", STEPS)
def test_rounding_moves_no_weight_further_than_half_a_step(format, device):
    layer = torch.nn.Linear(96 if format == "mxfp4" else 88, 24, device=device, dtype=torch.bfloat16)
    with torch.no_grad():
        layer.weight *= torch.logspace(-3, 3, layer.in_features, device=device)
        layer.weight[1], layer.weight[2] = 0, layer.weight[2].abs()
    weight, bias, calls = layer.weight.detach().float(), layer.bias, []
    layer.register_forward_pre_hook(lambda *_: calls.append(1))
    assert quantize(layer, format, group_size=32) is layer
    assert type(layer) is PackedLinear and layer.bias is bias and len(layer._forward_pre_hooks) == 1
    largest = torch.cat([x.abs().amax(1, keepdim=True).expand_as(x) for x in weight.split(32, 1)], 1)
    # A scale in bfloat16 may be 2^-8 too small, and the ends of the range are then cut.
    bound = largest * (STEPS[format] + 2**-7)
    assert ((layer.weight.dequantize(torch.float32) - weight).abs() <= bound).all()


@long
@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_oss", "mixtral"])
def test_a_model_that_is_exact_in_four_bits_keeps_its_logits(family, device, tmp_path):
    stock = small(family, device)
    with torch.no_grad():
        for name, weight in stock.named_parameters():
            if weight.dim() > 1 and re.search("proj|c_attn|c_fc", name) and "bias" not in name:
                # Each row and each column of a group has both ends of the grid.
                grid = torch.randint(-8, 8, weight.shape)
                diagonals = (torch.arange(weight.shape[-2])[:, None] + torch.arange(weight.shape[-1])) % 32
                weight.copy_(grid.where(diagonals != 0, -8).where(diagonals != 1, 7) / 32)
    model = quantize(heddle.torch.accelerate(copy.deepcopy(stock)), group_size=32)
    assert type(model.lm_head) is heddle.torch.Linear
    assert not any(x.dim() > 2 or ("proj" in name and "bias" not in name) for name, x in model.named_parameters())
    assert_same_logits(model, stock, device)
    model.save_pretrained(tmp_path)
    assert_same_logits(load(tmp_path, device=device), stock, device)
    tokens = torch.randint(3, 64, (2, 9), device=device)
    model(tokens, labels=tokens).loss.backward()
    assert all(x.grad is not None and x.grad.isfinite().all() for x in model.parameters())


def test_rounding_leaves_what_it_must_and_changes_nothing_on_an_error():
    model = torch.nn.ModuleDict({name: torch.nn.Linear(32, 16) for name in ("a", "b", "router", "tied", "twin")})
    model["twin"].weight, model["attention"] = model["tied"].weight, torch.nn.MultiheadAttention(32, 2)
    for keywords, words in [
        ({"format": "int3"}, "format is 'int3'"),
        ({"group_size": 24}, "multiple of 16"),
        ({"format": "mxfp4", "group_size": 64}, "32 for mxfp4"),
        ({"skip": ["c"]}, "the name of no module"),
    ]:
        with pytest.raises(ValueError, match=words):
            quantize(model, **keywords)
    model["b"].weight.data[3, 3] = torch.nan
    with pytest.raises(ValueError, match="the weight of b has a number that is not finite"):
        quantize(model)
    assert not any(isinstance(x, PackedLinear) for x in model.modules())
    with pytest.warns(UserWarning, match=r"attention\.out_proj: its parent reads its weight"):
        quantize(model, skip="b*")
    assert [name for name, x in model.named_modules() if isinstance(x, PackedLinear)] == ["a"]
