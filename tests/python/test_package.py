"""The package as a whole: what importing it costs, its command, and its manners towards threads and signals."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import heddle


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True)


def test_importing_loads_no_array_library_and_nothing_of_cuda():
    done = python("-c", "import sys, heddle; print(*sys.modules, open('/proc/self/maps').read())")
    assert done.returncode == 0, done.stderr
    assert not {"numpy", "torch", "jax", "cupy"} & set(done.stdout.split())
    assert "libnvrtc" not in done.stdout and "libcuda" not in done.stdout


def test_the_headers_are_included():
    assert (Path(heddle.get_include()) / "heddle/tile.cuh").is_file()


def test_the_command_gives_answers_and_statuses():
    assert python("-m", "heddle", "--version").stdout == f"heddle {heddle.__version__}\n"
    assert json.loads(python("-m", "heddle", "eval", "size((4,6))", "--json").stdout)["integer"] == 24
    refused = python("-m", "heddle", "eval", "size(")
    assert (refused.returncode, refused.stdout) == (2, "") and refused.stderr.startswith("heddle: error: column")


def test_the_command_runs_the_self_test_in_children_of_the_interpreter(tmp_path):
    line = "selftest --family chain --case shared-memory --device emulator --arch sm_89"
    done = python("-m", "heddle", *line.split(), "-o", str(tmp_path / "report.json"))
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["families"][0]["verdict"] == "passed"


def test_other_threads_run_during_a_call():
    a = np.ones((64, 64), np.float16)
    heddle.matmul(a, a)
    go, ran = threading.Event(), threading.Event()
    helper = threading.Thread(target=lambda: go.wait() and ran.set())
    helper.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The helper then gets the GIL only if a call gives it up.
    try:
        go.set()
        for _ in range(200):
            if not ran.is_set():
                heddle.matmul(a, a)
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        helper.join()


def test_threads_share_the_emulator():
    results = {}

    def work(value):
        a = np.full((64, 64), value, np.float16)
        results[value] = heddle.matmul(a, a)

    threads = [threading.Thread(target=work, args=(value,)) for value in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all((results[value] == 64 * value**2).all() for value in range(1, 5))


def test_a_long_emulation_warns_and_can_be_interrupted():
    a = np.ones((8192, 8192), np.float16)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(RuntimeWarning, match="emulator"), pytest.raises(KeyboardInterrupt):
            timer.start()
            heddle.matmul(a, a)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (heddle.matmul(a[:64, :64], a[:64, :64]) == 64).all()


INTERRUPTED = """if True:
    import os, signal, threading, time, numpy as np, heddle
    signal.signal(signal.SIGINT, signal.default_int_handler)
    small, large = np.ones((64, 64), "f2"), np.ones((2048, 2048), "f2")
    heddle.matmul(small, small)
    def interrupted(call):
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            call()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
    def keep_the_emulator_busy():
        out = np.zeros((2048, 2048), "f2")
        def work():
            while True:
                heddle.matmul(large, large, out=out)
        threading.Thread(target=work, daemon=True).start()
        while not out.any():
            time.sleep(0.01)
"""


def test_a_loop_of_short_launches_can_be_interrupted():
    code = """
    x, y = np.ones((64, 1, 64, 1, 1, 16), "f2"), np.ones((1, 64, 1, 64, 16, 1), "f2")
    out = np.zeros((64, 64, 64, 64, 1, 1), "f2")
    interrupted(lambda: heddle.matmul(x, y, out=out))
    print(out.all())"""
    done = python("-c", INTERRUPTED + code)
    assert done.stdout.split() == ["interrupted", "False"], done.stderr


def test_a_child_that_is_forked_during_a_call_can_make_its_own():
    code = """
    keep_the_emulator_busy()
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(0 if (heddle.matmul(small, small) == 64).all() else 1)
    print(os.waitpid(child, 0)[1], flush=True)
    os._exit(0)"""
    done = python("-c", INTERRUPTED + code)
    assert done.stdout == "0\n", done.stderr


def test_a_signal_handler_that_needs_the_busy_emulator_gets_an_error():
    a = np.ones((4096, 2048), np.float16)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, lambda *_: heddle.matmul(a[:64, :64], a[:64, :64]))
    try:
        with pytest.raises(RuntimeError, match="signal handler"):
            timer.start()
            heddle.matmul(a, a.T)
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_result_too_large_for_the_host_is_a_memory_error():
    a = np.broadcast_to(np.float16(1), (2**30, 8))
    with pytest.raises(MemoryError):
        heddle.matmul(a, a.T)


def test_a_missing_compiler_is_an_exception():
    code = "import os; os.environ['HEDDLE_NVRTC'] = '/nonexistent'\n"
    done = python("-c", code + "import heddle, numpy; a = numpy.ones((64, 64), 'f2'); heddle.matmul(a, a)")
    assert done.returncode == 1 and "RuntimeError: NVRTC cannot be loaded from HEDDLE_NVRTC" in done.stderr
