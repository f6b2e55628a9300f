"""Small public models give stock PyTorch's outputs within rounding. They come from Hugging Face's Hub."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", "2.8", reason="the report needs PyTorch 2.8")
transformers = pytest.importorskip("transformers", "5.17")

from models import assert_within_rounding, reasons, small, twins, whatever_the_speed  # noqa: E402, F401

import heddle.torch  # noqa: E402

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("whatever_the_speed")]

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@torch.no_grad()
def test_a_language_model_generates_stock_text(device):
    heddle.configure_emulator()  # Its checks would take minutes.
    tokenizer = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL, padding_side="left")
    prompts = tokenizer(["The capital of France is", "1, 2, 3,"], padding=True, return_tensors="pt").to(device)
    stock = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.bfloat16).to(device)
    exact, ours = twins(stock)
    options = {"max_new_tokens": 2, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    with heddle.torch.Report() as report:
        found = [ours.generate(**prompts, **options)]
    found += [model.generate(**prompts, **options) for model in (stock, exact)]
    assert report.share > 0.999 and reasons(report, "attention") == {None}
    assert torch.equal(found[0].sequences, found[1].sequences) and "Paris" in tokenizer.decode(found[0].sequences[0])
    assert_within_rounding(*(torch.stack(each.logits) for each in found))


@torch.no_grad()
def test_a_resnet_gives_stock_logits(device):
    heddle.configure_emulator()
    stock = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", dtype=torch.bfloat16)
    exact, ours = twins(stock.to(device, memory_format=torch.channels_last))
    count, size = (64, 224) if device == "cuda" else (1, 64)  # A GPU leaves small convolutions to PyTorch.
    image = torch.nn.functional.interpolate(torch.randn(count, 3, 8, 8, device=device), size=size, mode="bilinear")
    image = image.bfloat16().contiguous(memory_format=torch.channels_last)
    with heddle.torch.Report() as report:
        logits = ours(image).logits
    assert None in reasons(report, "convolution")
    assert_within_rounding(logits, stock(image).logits, exact(image.float()).logits)


def test_the_examples_run(tmp_path):
    """On a small random model, with the real one's tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
    tokenizer.save_pretrained(tmp_path)
    small("llama", "cpu", vocab_size=len(tokenizer)).save_pretrained(tmp_path)

    def run(example, *options):
        command = [sys.executable, EXAMPLES / example, *options]
        return subprocess.run(command, env=os.environ, stdout=subprocess.PIPE, text=True, check=True).stdout

    printed = run("fine_tune.py", "--model", tmp_path, "--steps", "2", "--save", tmp_path / "tuned")
    first, second = map(float, re.findall(r"loss (\S+)", printed))
    assert second < first
    assert "heddle ran 100.0%" in run("generate.py", "--model", tmp_path / "tuned", "--tokens", "2", "--int4")
