"""Small random models of transformers, and the comparison of an accelerated one with its stock twin."""

import copy

import pytest
import torch
import transformers

import heddle.torch

# Every product is 64 wide and deep, or twice that, so that the models share their kernels.
SIZES = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
SHARED_HEADS = {"num_key_value_heads": 2, "head_dim": 16}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TWO_KINDS = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 4}

CONFIGS = {
    "llama": SHARED_HEADS,
    "mistral": {**SHARED_HEADS, "sliding_window": 4},
    "gemma2": {**SHARED_HEADS, **TWO_KINDS, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 4},
    "gpt_oss": {**SHARED_HEADS, **TWO_KINDS, "num_local_experts": 4, "num_experts_per_tok": 4},
    "qwen3_moe": {**SHARED_HEADS, "moe_intermediate_size": 64, "num_experts": 4, "num_experts_per_tok": 4},
    "mixtral": {**SHARED_HEADS, "num_local_experts": 4, "num_experts_per_tok": 4},
    "gpt2": {"n_inner": 64, "attn_pdrop": 0.0},
    "bert": {},
}


def small(family, device, dtype=torch.bfloat16, attention=None, **changes):
    """Every token takes every expert, so that rounding cannot change a route."""
    settings = {**SIZES, **TOKENS, "initializer_range": 0.15, **CONFIGS[family], **changes}
    config = transformers.AutoConfig.for_model(family, **settings)
    auto = transformers.AutoModelForMaskedLM if family == "bert" else transformers.AutoModelForCausalLM
    attention = attention or ("eager" if family in ("gemma2", "gpt_oss") else "sdpa")
    model = auto.from_config(config, attn_implementation=attention)
    for name, parameter in model.named_parameters():
        if name.endswith(("bias", "sinks")):
            torch.nn.init.normal_(parameter, std=1 if name.endswith("sinks") else 0.1)
    return model.to(device, dtype).eval()


@pytest.fixture
def whatever_the_speed(monkeypatch):
    """On a GPU, attention as small as a test's would otherwise stay with PyTorch."""
    monkeypatch.setattr("heddle._torch.hf.attention._is_timed", lambda q: False)


def twins(stock):
    """The model in float32, which is the reference, and an accelerated copy."""
    return copy.deepcopy(stock).float(), heddle.torch.accelerate(copy.deepcopy(stock))


def assert_within_rounding(ours, stock, exact):
    """No element is further from the reference than a few times the stock model's worst."""
    assert ours.shape == stock.shape and ours.dtype == stock.dtype
    bound = 3 * (stock.float() - exact).abs().max().item()
    assert bound < 0.5 * exact.abs().max(), "the stock model is too noisy to judge by"
    torch.testing.assert_close(ours.float(), exact.float(), rtol=0, atol=bound)


def reasons(report, kind):
    """Those of each call of this kind, with None for a call that heddle ran."""
    return {entry.reason for entry in report.entries if entry.kind == kind}
