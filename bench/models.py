#!/usr/bin/env python3
"""Times whole models in bf16 under torch.compile: Inductor alone, and `accelerate` with the back end "heddle".

The weights are random, and both sides share them. Each model has a process of its own, so that all compile side by
side. The processes then take the GPU one at a time. Each time is the median of 7 rounds, in which the two sides take
turns to rest and then to run for 30 ms, as CUDA graphs unless the case is about the host. An error is the distance from
eager PyTorch's output, or in training from all of its gradients.

With --compilation it times the first step instead, as a user meets it: in a new process with empty caches, which has
the machine to itself.
"""

import argparse
import copy
import importlib
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

torch = importlib.import_module("torch")  # By name, as the linters run without it.

VOCABULARY = 16384


def decoder(family: str, **sizes: Any) -> Any:
    transformers = importlib.import_module("transformers")
    settings = transformers.AutoConfig.for_model(family, vocab_size=VOCABULARY, use_cache=False, **sizes)
    return transformers.AutoModelForCausalLM.from_config(settings)


def llama(width: int, inner: int) -> Any:
    heads = {"num_attention_heads": width // 128, "num_key_value_heads": 8}
    return decoder("llama", num_hidden_layers=4, hidden_size=width, intermediate_size=inner, **heads)


def mixture() -> Any:
    """Two layers of Qwen3-30B-A3B."""
    heads = {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
    experts = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    return decoder("qwen3_moe", num_hidden_layers=2, hidden_size=2048, **heads, **experts)


def classifier(name: str, **sizes: Any) -> Any:
    return importlib.import_module("timm").create_model(name, **sizes).to(memory_format=torch.channels_last)


class Case(NamedTuple):
    make: Callable[[], Any]
    shape: tuple[int, ...]  # Of the tokens, or of the images
    trains: bool = False
    as_graph: bool = True


IMAGES = 128, 3, 224, 224
CASES = {
    "llama_prefill": Case(lambda: llama(4096, 14336), (2, 1400)),
    "llama_step": Case(lambda: llama(4096, 14336), (8, 1)),
    "host": Case(lambda: llama(4096, 14336), (1, 1), as_graph=False),
    "llama_train": Case(lambda: llama(2048, 8192), (4, 2048), trains=True),
    "moe_prefill": Case(mixture, (4, 2048)),
    "moe_train": Case(mixture, (4, 2048), trains=True),
    "vit": Case(lambda: classifier("vit_base_patch16_224", depth=4), IMAGES),
    "vit_train": Case(lambda: classifier("vit_base_patch16_224", depth=4), IMAGES, trains=True),
    "resnet": Case(lambda: classifier("resnet50"), IMAGES),
    "resnet_train": Case(lambda: classifier("resnet50"), IMAGES, trains=True),
}

Step = Callable[[], list[Any]]


def step_of(case: Case, model: Any, x: Any) -> Step:
    """One run of the model, which gives its output, or in training all its gradients."""
    parameters = list(model.parameters())

    def step() -> list[Any]:
        with torch.set_grad_enabled(case.trains):
            output = model(x)
            output = getattr(output, "logits", output)
            return list(torch.autograd.grad(output.float().square().mean(), parameters)) if case.trains else [output]

    return step


def distance(found: list[Any], wanted: list[Any]) -> float:
    """The norm of the difference over all these tensors, relative to that of the second."""
    pairs = ((one, other.to(one.device)) for one, other in zip(found, wanted, strict=True))
    norms = torch.tensor(
        [[(one - other).norm(dtype=torch.float32), other.norm(dtype=torch.float32)] for one, other in pairs]
    )
    return float(norms[:, 0].norm() / norms[:, 1].norm())


def use_empty_caches(folder: str) -> None:
    for variable in "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "HEDDLE_CACHE_DIR":
        os.environ[variable] = f"{folder}/{variable}"


def models_and_input(case: Case) -> tuple[dict[str, Any], Any]:
    import heddle.torch

    torch.manual_seed(0)
    with torch.device("cuda"):
        stock = case.make().bfloat16().train(case.trains)
        if case.shape is IMAGES:
            x = torch.randn(IMAGES, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
        else:
            x = torch.randint(VOCABULARY, case.shape)
    shared = {id(parameter): parameter for parameter in stock.parameters()}
    return {"inductor": stock, "heddle": heddle.torch.accelerate(copy.deepcopy(stock, shared))}, x


def seconds_of_first_step(name: str, side: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        use_empty_caches(folder)
        models, x = models_and_input(CASES[name])
        torch.cuda.synchronize()
        start = time.perf_counter()
        step_of(CASES[name], torch.compile(models[side], backend=side, dynamic=False), x)()
        torch.cuda.synchronize()
        return time.perf_counter() - start


def prepare(case: Case, sides: list[str], room: Any) -> tuple[dict[str, Callable[[], Any]], dict[str, Any]]:
    """What to time for each side, and its distance from eager PyTorch."""
    torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.
    models, x = models_and_input(case)
    with room:  # Eager PyTorch takes so much memory that the cases cannot all do this at once.
        wanted = [tensor.cpu() for tensor in step_of(case, models["inductor"], x)()]
        torch.cuda.empty_cache()

    runs, facts = {}, {}
    for side in sides:
        step = step_of(case, torch.compile(models[side], backend=side, dynamic=False), x)
        step()
        facts[side] = {"error": distance(step(), wanted)}
        runs[side] = captured(step) if case.as_graph else step
        torch.cuda.empty_cache()
    return runs, facts


def captured(step: Step) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        step()
    return lambda: (graph.replay(), step)  # The step keeps the model and its input alive.


def milliseconds(run: Callable[[], Any], count: int) -> float:
    torch.cuda.synchronize()
    time.sleep(0.05)
    start = time.perf_counter()
    for _ in range(count):
        run()
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / count


def kernels_of(run: Callable[[], Any]) -> list[tuple[str, float]]:
    """Each kernel of one run in order, with the microseconds from the end of the one before to its own end."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
        torch.cuda.synchronize()
    events = sorted((x for x in profile.events() if x.device_type.name == "CUDA"), key=lambda x: x.time_range.end)
    ends = [events[0].time_range.start, *(event.time_range.end for event in events)]
    return [(event.name, round(end - start, 1)) for event, start, end in zip(events, ends, ends[1:], strict=False)]


def measure(name: str, sides: list[str], with_kernels: bool, room: Any, parent: Connection) -> None:
    """Tells the parent that it is ready, waits for its turn, and answers."""
    with tempfile.TemporaryDirectory() as folder:
        use_empty_caches(folder)
        try:
            runs, facts = prepare(CASES[name], sides, room)
        except Exception:
            return parent.send({"failure": traceback.format_exc()})
        parent.send({})
        parent.recv()
        count = max(round(30 / min(milliseconds(run, 2) for run in runs.values())), 2)
        rounds = [{side: milliseconds(run, count) for side, run in runs.items()} for _ in range(7)]
        for side, run in runs.items():
            facts[side]["ms"] = round(statistics.median(times[side] for times in rounds), 3)
            if with_kernels:
                facts[side]["kernels"] = kernels_of(run)
        parent.send(facts)


def row_of(name: str, facts: dict[str, Any]) -> str:
    if "failure" in facts:
        return f"{name} failed:\n{facts['failure']}"
    forms = {"ms": ".3g", "error": ".4f"}
    times, *others = (", ".join(format(facts[side][key], form) for side in facts) for key, form in forms.items())
    speed = f"{facts['inductor']['ms'] / facts['heddle']['ms']:.2f}" if len(facts) == 2 else ""
    return f"| {' | '.join([name, speed, times, *others])} |"


def time_compilation(names: list[str], sides: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    print(f"| Case | Seconds of the first step: {', '.join(sides)} |\n|---|---|")
    for name in names:
        facts = {}
        for side in sides:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                facts[side] = {"compile_s": round(process.submit(seconds_of_first_step, name, side).result(), 1)}
        print(f"| {name} | {', '.join(str(each['compile_s']) for each in facts.values())} |", flush=True)
        yield name, facts


def time_steps(names: list[str], sides: list[str], with_kernels: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    context, children = multiprocessing.get_context("spawn"), {}
    room = context.Semaphore(3)
    for name in names:
        children[name], theirs = context.Pipe()
        context.Process(target=measure, args=(name, sides, with_kernels, room, theirs)).start()
        theirs.close()
    failures = {name: child.recv() for name, child in children.items()}
    print(f"| Case | Speed | Milliseconds: {', '.join(sides)} | Error |\n|---|---|---|---|")
    for name, child in children.items():
        if not failures[name]:
            child.send("go")
        facts = failures[name] or child.recv()
        print(row_of(name, facts), flush=True)
        yield name, facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of {', '.join(CASES)}")
    parser.add_argument("--only", choices=("heddle", "inductor"), help="compile and time one side alone")
    parser.add_argument("--kernels", action="store_true", help="also put each kernel's time into the JSON")
    parser.add_argument("--compilation", action="store_true", help="time the first step, one case and side at a time")
    parser.add_argument("--json", type=Path, help="where to write the figures")
    given = parser.parse_args()
    if unknown := set(given.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")
    sides = [given.only] if given.only else ["heddle", "inductor"]
    names, results = given.cases or list(CASES), {}
    for name, facts in time_compilation(names, sides) if given.compilation else time_steps(names, sides, given.kernels):
        results[name] = facts
        if given.json:
            given.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
