#!/usr/bin/env python3
"""Answers a question with a language model that runs on heddle, and prints what ran where."""

import argparse

import torch
import transformers

import heddle.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="What is a loom?")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the Hub, or a folder")
parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
parser.add_argument("--int4", action="store_true", help="round the weights to 4 bits first")
arguments = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"  # On the CPU the emulator takes seconds for each token.
tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16).to(device)

heddle.torch.accelerate(model)
if arguments.int4:
    heddle.torch.quantize_weights(model, "int4", group_size=32)

chat = [{"role": "user", "content": arguments.question}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").to(device)
streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
model.generate(**prompt, max_new_tokens=arguments.tokens, do_sample=False, streamer=streamer)

with torch.no_grad(), heddle.torch.Report(model) as report:
    model(**prompt)
print(f"\n{report}")
