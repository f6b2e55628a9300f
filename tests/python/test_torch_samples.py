"""PyTorch's own sample inputs for matmul and linear: values, gradients in both modes, and the operator's contract."""

import pytest

import heddle

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's sample inputs need expecttest")
from tensors import Calls  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

from heddle._torch import layers  # noqa: E402

FUNCTIONS = {"matmul": [heddle.matmul], "nn.functional.linear": [heddle.linear, layers.linear]}


def samples(name, device):
    (info,) = (each for each in op_db if each.name == name and not each.variant_test_name)
    found = [(sample.input, *sample.args) for sample in info.sample_inputs(device, torch.float64, requires_grad=True)]
    assert len(found) > 10
    return info.op, found


def results(function, tensors):
    result = function(*tensors)
    weights = torch.linspace(-1, 1, result.numel()).view(result.shape).to(result)
    tangent = torch.func.jvp(function, tensors, tuple(x.detach().cos() for x in tensors))[1]
    return result, torch.autograd.grad(result, tensors, weights), tangent


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(name, device):
    reference, found = samples(name, device)
    for tensors in found:
        for function in FUNCTIONS[name]:
            arguments = tensors if function is not layers.linear or len(tensors) == 3 else None
            call = function if arguments else lambda x, w: layers.linear(x, w, None)
            with Calls() as calls:
                call(*tensors)
            assert "heddle::matmul" in calls.names
            torch.testing.assert_close(results(call, tensors), results(reference, tensors), rtol=1e-12, atol=1e-11)


@pytest.mark.long
def test_opcheck(device):
    for tensors in samples("matmul", device)[1]:
        torch.library.opcheck(torch.ops.heddle.matmul.default, tensors)
