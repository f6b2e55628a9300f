import os

import pytest

import heddle


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not os.environ.get("HEDDLE_LONG_TESTS"):
        pytest.skip("HEDDLE_LONG_TESTS asks for none")


@pytest.fixture(autouse=True)
def checked_emulator():
    heddle.configure_emulator(checks=True)


@pytest.fixture
def integers(device):
    """Makes tensors of -1, 0 and 1, whose sums are exact in any dtype."""
    import torch

    def make(*shape, dtype=torch.float16, grad=False):
        return torch.randint(-1, 2, shape, device=device).to(dtype).requires_grad_(grad)

    return make


@pytest.fixture
def device():
    """PyTorch's tests run on a GPU if there is one, and otherwise on the emulator."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return os.environ.get("HEDDLE_TEST_DEVICE", "cuda" if torch.cuda.is_available() else "cpu")
