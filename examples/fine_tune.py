#!/usr/bin/env python3
"""Teaches a language model a few sentences, with its forward and backward passes on heddle."""

import argparse

import torch
import transformers

import heddle.torch

SENTENCES = [
    "A heddle lifts one thread of the warp.",
    "The shuttle carries the weft through the shed.",
    "The reed beats each pick into place, close against the one before.",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the Hub, or a folder")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--save", metavar="FOLDER", help="where to save the result, which loads without heddle")
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"  # On the CPU the emulator takes minutes for each step.
tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, padding_side="right")
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device).train()
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)

heddle.torch.accelerate(model)

batch = tokenizer(SENTENCES, padding=True, return_tensors="pt").to(device)
labels = batch.input_ids.where(batch.attention_mask.bool(), -100)
for step in range(1, arguments.steps + 1):
    with torch.autocast(device, torch.bfloat16):
        loss = model(**batch, labels=labels, use_cache=False).loss
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}")

if arguments.save:
    model.save_pretrained(arguments.save)
    tokenizer.save_pretrained(arguments.save)
