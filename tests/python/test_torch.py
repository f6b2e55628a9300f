"""PyTorch, on a GPU or else on the emulator. Small integers keep every value exact, so results must be equal."""

import contextlib
import copy
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import heddle

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
from tensors import Calls, assert_equal, assert_same_gradients, compiled, wide  # noqa: E402

import heddle.torch  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
F = torch.nn.functional


def test_views_and_out(integers):
    a, b = integers(64, 64), integers(64, 64)
    for view in lambda x: x[:32, :32].T, lambda x: x[1:33, 3:35], lambda x: x[0, :32].expand(32, 32):
        assert_equal(heddle.matmul(view(a), view(b)), view(wide(a)) @ view(wide(b)))
    a, b = integers(32, 32), integers(32, 32)
    assert_equal(heddle.matmul(torch._neg_view(a), b), -wide(a) @ wide(b))
    out = torch.full_like(a, torch.nan)
    version = out._version
    assert heddle.matmul(a, b, out=out) is out and out._version > version
    assert_equal(out, wide(a) @ wide(b))
    with torch.inference_mode():
        assert_equal(heddle.matmul(a, b, out=torch.empty_like(a)), out)
    assert heddle.matmul(a.to("meta"), b[0].to("meta")).shape == (32,)


@pytest.mark.parametrize(
    ("dtype", "options", "result"),
    [(torch.int8, {}, torch.int32), (torch.float8_e4m3fn, {"out_dtype": torch.float32}, torch.float32)],
)
def test_8_bit_types(integers, dtype, options, result):
    a, b = integers(32, 32, dtype=dtype), integers(32, 32, dtype=dtype)
    product = heddle.linear(a, b, **options)
    assert product.dtype == result
    assert_equal(product, wide(a) @ wide(b).T)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 16, 32), (32, 32)),
        ((2, 1, 32, 32), (2, 32, 32)),
        ((32,), (2, 32, 32)),
        ((2, 16, 32), (32,)),
        ((32,), (32,)),
    ],
)
def test_gradients_of_matmul(integers, left, right):
    assert_same_gradients(heddle.matmul, torch.matmul, integers(*left, grad=True), integers(*right, grad=True))


def test_gradients_of_linear_and_of_c(integers):
    x, weight, bias = integers(2, 16, 32, grad=True), integers(32, 32, grad=True), integers(32, grad=True)
    assert_same_gradients(heddle.linear, F.linear, x, weight, bias)
    for matmul in heddle.matmul, torch.ops.heddle.matmul:
        assert_same_gradients(
            lambda a, b, c, matmul=matmul: matmul(a, b.T, c=c, alpha=2, beta=-3),
            lambda a, b, c: 2 * a @ b.T - 3 * c,
            *(x, weight, bias),
        )
    assert torch.autograd.grad(heddle.linear(x, weight), weight, torch.ones_like(x))[0].is_contiguous()


def test_second_gradients(integers):
    def slope(matmul):
        return lambda a, b, g: torch.autograd.grad(matmul(a, b), a, g, create_graph=True)[0] + a

    assert_same_gradients(slope(heddle.matmul), slope(torch.matmul), *(integers(32, 32, grad=True) for _ in range(3)))


def test_where_there_is_no_gradient_it_says_so(integers):
    a, scale = integers(32, 32, grad=True), integers(32, dtype=torch.float32)
    for options in {"out": torch.empty_like(a)}, {"a_scale": scale}:
        with pytest.raises(NotImplementedError, match=f"no gradient.*{next(iter(options))}"):
            heddle.matmul(a, a, **options)
    with pytest.raises(NotImplementedError, match="no gradient"):
        torch.ops.heddle.matmul(a, a, None, scale)
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        heddle.matmul(forward.make_dual(a.detach(), a.detach()), a.detach(), epilogue="relu(acc)")
    with pytest.raises(TypeError, match="one is a ndarray"):
        heddle.matmul(a, a.detach().cpu().numpy())


def test_opcheck_of_matmul(integers):
    a, b, c = integers(2, 16, 32, grad=True), integers(32, 32, grad=True), integers(32, grad=True)
    torch.library.opcheck(torch.ops.heddle.matmul.default, (a, b))
    torch.library.opcheck(torch.ops.heddle.matmul.default, (a, b.detach().T, c), {"alpha": 2.0, "beta": 0.5})
    bytes_ = integers(32, 32, dtype=torch.int8)
    torch.library.opcheck(torch.ops.heddle.matmul.default, (bytes_, bytes_.T))


EXPRESSION = "pre = acc + bias; relu(pre) * gain + shift"


def test_opcheck_of_epilogues(integers):
    operands = integers(2, 16, 32), integers(32, 32).T, None, None, None
    inputs, outputs = (
        [integers(32), integers(2, 16, 1, dtype=torch.float32)],
        [integers(2, 16, 32, dtype=torch.float32)],
    )
    saving = (*operands, "bias,gain,shift,pre", inputs, [3.0], outputs)
    torch.library.opcheck(torch.ops.heddle.fused_matmul_saving.default, saving, {"epilogue": EXPRESSION})
    torch.library.opcheck(torch.ops.heddle.fused_matmul.default, (*operands, "", [], []), {"epilogue": "reglu(acc)"})


def test_chain_and_conv(integers, device):
    def layers(x, w0, w1, b0, images, filters):
        mlp = heddle.chain(x, w0, w1, activation="reglu", b0=b0, out_dtype=torch.float32)
        return mlp, heddle.conv(images.permute(0, 2, 3, 1), filters.permute(0, 2, 3, 1), stride=(2, 1), padding=1)

    tensors = integers(2, 16, 32), integers(32, 64), integers(32, 32), integers(64)
    tensors += integers(2, 16, 7, 6), integers(16, 16, 3, 3)
    x, w0, w1, b0, images, filters = map(wide, tensors)
    gate, up = (x @ w0 + b0).chunk(2, -1)
    expected = gate.relu() * up @ w1, F.conv2d(images, filters, stride=(2, 1), padding=1).permute(0, 2, 3, 1)
    with torch.autocast(device, torch.float16):
        cast = layers(*(x if x.dim() == 1 else x.float() for x in tensors))
    for results in layers(*tensors), compiled(layers, device, inductor=True)(*tensors), cast:
        assert_equal(results[0], expected[0])
        assert_equal(results[1], expected[1])

    flags = {"first": "reglu(acc + b0)", "out_dtype": torch.float32}
    torch.library.opcheck(torch.ops.heddle.chain.default, (*tensors[:3], "b0", [tensors[3]], []), flags)
    operands = *(x.permute(0, 2, 3, 1) for x in tensors[4:]), "", [], []
    torch.library.opcheck(torch.ops.heddle.conv.default, operands, {"stride": [2, 1], "padding": [1]})


def test_compile_with_gradients_and_changing_shapes(integers, device):
    ours = compiled(lambda x, w, b: heddle.matmul(heddle.linear(x, w, b), w), device, dynamic=True)
    for rows in 16, 12:
        tensors = integers(2, rows, 32, grad=True), integers(32, 32, grad=True), integers(32, grad=True)
        assert_same_gradients(ours, lambda x, w, b: F.linear(x, w, b) @ w, *tensors)


def test_inductor_takes_every_operator(integers, device):
    def layers(x, w, bias, gain, before):
        inputs = {"bias": bias, "gain": gain, "shift": 3}
        fused = heddle.linear(x, w, epilogue=EXPRESSION, inputs=inputs, outputs={"pre": before})
        return fused, heddle.linear(x, w, epilogue="reglu(acc)"), heddle.linear(x, w, kernel="hopper")

    tensors = integers(2, 16, 32), integers(32, 32), integers(32), integers(2, 16, 1, dtype=torch.float32)
    ours, eager = (integers(2, 16, 32, dtype=torch.float32) for _ in range(2))
    results = compiled(layers, device, inductor=True)(*tensors, ours)
    for result, expected in zip((*results, ours), (*layers(*tensors, eager), eager), strict=True):
        assert_equal(result, expected)


def test_compile_with_epilogues_and_out(integers, device):
    def layer(x, w, bias, gain, before, out):
        inputs = {"bias": bias, "gain": gain, "shift": 3}
        heddle.linear(x, w, epilogue=EXPRESSION, inputs=inputs, outputs={"pre": before}, out=out)
        return heddle.linear(x, w, epilogue="reglu(acc)")

    x, w, bias, gain = integers(2, 16, 32), integers(32, 32), integers(32), integers(2, 16, 1, dtype=torch.float32)
    before, out = torch.full_like(x, torch.nan, dtype=torch.float32), torch.full_like(x, torch.nan)
    gated, product = compiled(layer, device)(x, w, bias, gain, before, out), wide(x) @ wide(w).T
    assert_equal(before, product + wide(bias))
    assert_equal(out, wide(before).relu() * wide(gain) + 3)
    assert_equal(gated, product[..., :16].relu() * product[..., 16:])


def test_the_first_call_of_a_process_may_be_compiled(device):
    code = f"""if True:
        import heddle, torch
        torch._dynamo.config.error_on_recompile = True
        a = torch.ones(32, 32, dtype=torch.float16, device="{device}")
        square = torch.compile(lambda x: heddle.matmul(x, x), fullgraph=True, backend="eager")
        assert (square(a) == 32).all() and (heddle.matmul(a, a) == square(a)).all()"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("route", ["eager", "operator", "compiled"])
def test_autocast(integers, device, route):
    def operator(x, w, b):
        return torch.ops.heddle.matmul(x, w.T, b)

    linear = {"eager": heddle.linear, "operator": operator, "compiled": compiled(heddle.linear, device)}[route]

    def cast(*tensors):
        with torch.autocast(device, torch.float16):
            result = linear(*tensors)
        assert result.dtype == torch.float16
        return result

    shapes = (2, 16, 32), (32, 32), (32,)
    assert_same_gradients(cast, F.linear, *(integers(*shape, dtype=torch.float32, grad=True) for shape in shapes))


def test_linear_drops_in(integers, device):
    stock = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 32, bias=False))
    stock.to(device, torch.float16).load_state_dict(
        {name: integers(*x.shape) for name, x in stock.state_dict().items()}
    )
    ours = heddle.torch.replace_linears(copy.deepcopy(stock))
    assert [type(layer) for layer in ours[::2]] == [heddle.torch.Linear] * 2
    x = integers(32, 32)
    results = ours(x), stock.cpu().double()(wide(x))
    assert_equal(*results)
    for result in results:
        result.sum().backward()
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        assert_equal(mine.grad, theirs.grad)
    assert_equal(torch.export.export(ours, (x,)).module()(x), results[1])


@needs_gpu
def test_a_cuda_graph_replays_on_new_values(integers):
    a, b = integers(32, 4096), integers(4096, 32)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # This is also the first call of its kind, and it has a workspace.
        result = heddle.matmul(a, b, reduce="stream", out_dtype=torch.float32)
    for _ in range(3):
        a.copy_(integers(32, 4096))
        graph.replay()
        assert_equal(result, wide(a) @ wide(b))


@needs_gpu
def test_compile_with_cuda_graphs(integers, device):
    ours = compiled(heddle.linear, device, mode="reduce-overhead")
    for _ in range(4):
        x, w = integers(32, 32), integers(32, 32)
        assert_equal(ours(x, w), wide(x) @ wide(w).T)


@needs_gpu
def test_calls_take_the_current_stream(integers):
    a, late = integers(32, 32), integers(32, 32)
    heddle.matmul(a, a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        a.copy_(late)
        assert_equal(heddle.matmul(a, a), wide(late) @ wide(late))
    with pytest.raises(ValueError, match="b is on the CPU, but a is on GPU 0"):
        heddle.matmul(a, a.cpu())


def test_an_older_pytorch_is_told_which_is_needed(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.3.1"))
    with pytest.raises(ImportError, match=r"needs PyTorch 2\.4 or later, and this is 2\.3\.1"):
        runpy.run_path(str(Path(heddle.__file__).parent / "_torch/__init__.py"))


@needs_gpu
def test_pytorchs_switch_for_tf32_is_followed():
    a, one = torch.full((64, 64), 1 + 2**-20, device="cuda"), torch.eye(64, device="cuda")
    assert_equal(heddle.matmul(a, one), a)
    torch.set_float32_matmul_precision("high")
    try:
        assert_equal(heddle.matmul(a, one), torch.ones_like(a))
        assert_equal(heddle.matmul(a, one, tf32=False), a)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_one_meta_tensor_among_real_ones_is_refused(integers):
    a = integers(8, 8)
    meta = a.to("meta")
    for call in (
        lambda: heddle.matmul(a, meta),
        lambda: heddle.matmul(meta, a),
        lambda: heddle.linear(a, a, meta[0]),
        lambda: heddle.matmul(a, a, out=meta),
        lambda: heddle.matmul(a, a, alpha=meta[0, 0]),
        lambda: heddle.matmul(a, a, a_scale=meta[0].float()),
        lambda: heddle.matmul(a, a, epilogue="acc * s", inputs={"s": meta[0, 0]}),
        lambda: heddle.matmul(a, a, epilogue="p = acc; p", outputs={"p": meta}),
        lambda: heddle.chain(a, a, meta),
        lambda: heddle.conv(a[None], meta[:, None]),
        lambda: torch.ops.heddle.matmul(a, meta),
    ):
        with pytest.raises(ValueError, match="meta"):
            call()


def test_tensors_that_are_not_dense_are_refused(integers):
    a = integers(8, 8)
    for other in a.to_sparse(), torch.nested.nested_tensor([a, a[:4]], layout=torch.jagged):
        with pytest.raises(TypeError, match="dense tensors"):
            heddle.matmul(other, a)


def test_flops_of_every_operator():
    from torch.utils.flop_counter import FlopCounterMode

    def counted(function, *shapes, **options):
        with FlopCounterMode(display=False) as counter:
            function(*(torch.empty(shape, device="meta") for shape in shapes), **options)
        return counter.get_total_flops()

    assert counted(heddle.matmul, (2, 3, 4), (4, 6), epilogue="swiglu(acc)") == 2 * 6 * 4 * 6
    assert counted(heddle.chain, (3, 4), (4, 6), (3, 5), activation="swiglu") == 2 * 3 * (4 * 6 + 3 * 5)
    convolution = counted(F.conv2d, (2, 4, 9, 8), (6, 4, 3, 2), stride=2)
    assert counted(heddle.conv, (2, 9, 8, 4), (6, 3, 2, 4), stride=2) == convolution


def test_inductors_code_skips_the_dispatcher(integers, device):
    from torch._inductor.utils import run_and_get_code

    def layers(x, w, bias):
        hidden = heddle.linear(x[:, 1:], w, bias, alpha=2, out_dtype=torch.float16, sum_order="batch_invariant")
        return heddle.matmul(hidden[0], w), heddle.matmul(bias, bias)

    function = compiled(layers, device, inductor=True, dynamic=True)
    tensors = integers(2, 17, 32), integers(32, 32), integers(32)
    _, (code,) = run_and_get_code(function, *tensors)
    assert code.count("heddle.matmul.default.launch(") == 3
    for rows in 17, 9:
        given = integers(2, rows, 32), *tensors[1:]
        for result, expected in zip(function(*given), layers(*given), strict=True):
            assert_equal(result, expected)


@pytest.mark.parametrize("route", ["eager", "operator"])
def test_outputs_that_cannot_hold_a_result_are_refused(integers, route):
    x, w = integers(2, 3, 5, 8), integers(8, 8)
    overlapping, sound = x.new_zeros(500).as_strided(x.shape, (8, 100, 8, 1)), torch.zeros_like(x)
    saving = {"epilogue": "p = acc; p + 1"}
    with Calls() if route == "operator" else contextlib.nullcontext():
        for bad, error, words in (
            (torch.zeros_like(x, dtype=torch.bool), TypeError, "bool"),
            (overlapping, ValueError, "overlap"),
        ):
            with pytest.raises(error, match=words):
                heddle.matmul(x, w, out=bad)
            with pytest.raises(error, match=words):
                heddle.matmul(x, w, outputs={"p": bad}, **saving)
            assert not bad.any()
        with pytest.raises(ValueError, match="overlap"):
            heddle.matmul(x, w, out=sound, outputs={"p": sound}, **saving)


def test_bools_are_read_as_bytes_and_give_numbers(integers, device):
    def counts(mask):
        return heddle.matmul(mask, mask), heddle.matmul(mask, mask, out_dtype=torch.uint8, reduce="split")

    mask = integers(256, 256) > 0
    for results in counts(mask), compiled(counts, device)(mask):
        assert [x.dtype for x in results] == [torch.int32, torch.uint8]
        for result in results:
            assert_equal(result, wide(mask) @ wide(mask))


def test_plain_eager_calls_skip_the_dispatcher(integers):
    layer, x = heddle.torch.Linear(8, 8).to(integers(1)), integers(8, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        layer(x).sum().backward()
        with torch.inference_mode():
            layer(layer(x))
        torch.ops.heddle.chain(x, x, x, "", [], [])
    names = {event.name for event in profile.events()}
    assert "heddle::chain" in names and not names & {"heddle::matmul", "aten::linear"}
