"""A driver for Triton that launches on the emulator.

Triton still binds, specialises and compiles as it does for a GPU, so the PTX that is checked is the PTX that would run.
"""

from __future__ import annotations

import contextlib
import struct
import sys
import threading
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, driver
from triton.runtime.cache import get_cache_manager
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from heddle import _core
from heddle._check.arguments import TensorMap, Value, checked_view, to_sizes, to_value, view_of

# Triton numbers element types as tensormap.replace does, which differs from the driver in these three.
_DRIVER_TYPES = {8: 10, 9: 8, 10: 9}
_TF32 = 11

# Triton has one driver for the whole process, so threads take turns to replace it.
_REDIRECTED = threading.RLock()


class _Driver:
    """What Triton asks of a driver and of its `utils`."""

    def __init__(self, checker: _core.Checker, lock: threading.Lock, all_configs: bool) -> None:
        self.checker, self.lock, self.all_configs = checker, lock, all_configs
        self.utils = self
        self.launcher_cls = _Launcher
        self.config: Any = None  # The autotuner's, while it runs.
        self.keeps_results = True

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.checker.arch, 32)

    def get_current_device(self) -> str:
        """Triton keeps its compiled kernels by this, so a GPU never gets one that launches here."""
        return f"emulated sm_{self.checker.arch}"

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(self.checker.arch, 10)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_properties(self, device: object) -> dict[str, int]:
        return {
            "max_shared_mem": self.checker.shared_bytes,
            "max_num_regs": 65536,
            "multiprocessor_count": self.checker.sm_count,
            "warpSize": 32,
        }

    def load_binary(self, name: str, *unused: object) -> tuple[None, str, int, int, int]:
        """The module, the function, its registers, its spills and its most threads. PTX does not fix the registers."""
        return None, name, 64, 0, 1024

    def set_printf_fifo_size(self, size: int) -> None:
        """The emulator prints at once."""


def _half_bytes(value: float, kind: str) -> bytes:
    """A bf16 is cut off and not rounded, as by Triton's launcher."""
    return struct.pack("e", value) if kind == "fp16" else struct.pack("f", value)[2:]


def _memory_of(name: str, tensor: Any) -> _core.KernelArray:
    if isinstance(tensor, TensorWrapper | _NumpyTensor):
        tensor = tensor.base
    return view_of(name, tensor).memory()


def _descriptor_values(name: str, descriptor: Any, layout: dict[str, Any] | None) -> list[Value]:
    """Before sm_90 there is no TMA and no `layout`, and the kernel gets the descriptor's fields."""
    memory, sizes = _memory_of(name, descriptor.base), [*map(int, descriptor.shape), *map(int, descriptor.strides)]
    flags = [descriptor.padding == "nan"]
    if hasattr(descriptor, "round_f32_to_tf32"):
        flags.append(descriptor.round_f32_to_tf32)
    if layout is None:
        return [memory, *sizes, *map(int, flags), *sizes]
    if layout.get("is_im2col"):
        raise NotImplementedError(f"{name} is an im2col descriptor, and heddle.check makes only tiled ones")
    # Triton counts bytes, and the driver counts elements of 4 bits.
    inner = descriptor.shape[-1] * (2 if layout.get("fp4_padded") else 1)
    tensor_map = _core.KernelTensorMap(
        memory,
        _TF32 if any(flags[1:]) else _DRIVER_TYPES.get(layout["elem_type"], layout["elem_type"]),
        [inner, *descriptor.shape[-2::-1]],
        [stride * layout["elem_size"] for stride in descriptor.strides[-2::-1]],
        layout["block_size"][::-1],
        layout["swizzle"],
        flags[0],
    )
    return [tensor_map, *sizes]


def _parameters(name: str, kind: Any, value: Any, layouts: Iterator[dict[str, Any]]) -> Iterator[tuple[str, Value]]:
    """The parameters of the PTX that stand for one argument, whose type in Triton's signature is `kind`."""
    if isinstance(kind, tuple):
        for index, (inner, item) in enumerate(zip(kind, value, strict=True)):
            yield from _parameters(f"{name}[{index}]", inner, item, layouts)
    elif kind.startswith("tensordesc"):
        yield from ((name, each) for each in _descriptor_values(name, value, next(layouts, None)))
    elif kind.startswith("*"):
        yield name, to_value(name, value) if value is None or isinstance(value, int) else _memory_of(name, value)
    elif kind in ("fp16", "bf16"):
        yield name, _half_bytes(value, kind)
    elif kind != "constexpr":
        yield name, float(value) if kind.startswith("f") else int(value)


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self.signature, self.metadata = source.signature, metadata
        # Triton hands a driver only the cubin, and keeps the PTX beside it in its cache.
        file = get_cache_manager(metadata.hash).get_file(f"{source.name[:150]}.ptx")
        if file is None:
            raise RuntimeError(f"Triton has not kept the PTX of {metadata.name}; unset TRITON_STORE_BINARY_ONLY")
        self.source = _core.KernelSource(file, None, 1, [])

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        """The kernel's arguments follow a stream, a function, two kinds of metadata and two hooks."""
        active, metadata = driver.active, self.metadata
        if not isinstance(active, _Driver):
            raise RuntimeError(f"{metadata.name} was compiled for heddle.Checker, and runs only inside its block")
        grid = to_sizes("grid", (x * metadata.num_ctas, y, z))
        if 0 in grid:
            return
        layouts = iter(metadata.tensordesc_meta or ())
        arguments = [
            parameter
            for (name, kind), value in zip(self.signature.items(), rest[6:], strict=True)
            for parameter in _parameters(name, kind, value, layouts)
        ]
        for size in metadata.global_scratch_size, metadata.profile_scratch_size:
            scratch = _core.KernelScratch(size * grid[0] * grid[1] * grid[2]) if size else 0
            arguments.append(("Triton's scratch memory", scratch))
        with active.lock:
            active.checker.launch(
                self.source,
                metadata.name,
                arguments,
                grid,
                (32 * metadata.num_warps, 1, 1),
                (metadata.num_ctas, 1, 1) if metadata.num_ctas > 1 else None,
                metadata.shared,
                metadata.launch_cooperative_grid,
                active.keeps_results,
                "" if active.config is None else f"the autotuner's configuration was {active.config}",
            )


def _run_configs(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
    """Stands in for Autotuner.run. A GPU may pick any configuration, so each is checked, all on the same inputs."""
    active = driver.active
    named = tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
    configs = tuner.prune_configs(keywords) if len(tuner.configs) > 1 else tuner.configs
    tuner.nargs = None

    def run(config: Any, **changes: Any) -> Any:
        settings = keywords | config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(named | settings)
        return tuner.fn.run(*arguments, **settings | changes)

    if keywords.get("warmup"):
        return run(configs[0])
    # The autotuner passes over a configuration that does not compile or does not fit, and so does this.
    usable, refusal = [], None
    for config in configs:
        try:
            run(config, warmup=True)._init_handles()
            usable.append(config)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError) as error:
            refusal = error
        if usable and not active.all_configs:
            break
    if refusal is not None and not usable:
        raise refusal
    try:
        for config in usable[1:]:
            active.config, active.keeps_results = config, False
            run(config)
        active.config, active.keeps_results = usable[0], True
        tuner.best_config = usable[0]
        return run(usable[0])
    finally:
        active.config, active.keeps_results = None, True


def redirect(checker: _core.Checker, lock: threading.Lock, all_configs: bool) -> contextlib.ExitStack:
    """Makes Triton launch on this checker until the result is closed."""
    stack = contextlib.ExitStack()
    stack.enter_context(_REDIRECTED)
    stack.enter_context(mock.patch.dict(vars(driver)))
    stack.enter_context(mock.patch.object(Autotuner, "run", _run_configs))
    emulated = _Driver(checker, lock, all_configs)
    driver.set_active(emulated)
    # Functions that launch kernels ask these to choose a code path, and the grid of a persistent kernel.
    if torch := sys.modules.get("torch"):
        major, minor = emulated.get_device_capability()
        gpu = SimpleNamespace(
            name=emulated.get_current_device(), major=major, minor=minor, multi_processor_count=checker.sm_count
        )
        stack.enter_context(mock.patch.object(torch.cuda, "get_device_capability", emulated.get_device_capability))
        stack.enter_context(mock.patch.object(torch.cuda, "get_device_properties", lambda device=None: gpu))
    return stack


class _NumpyTensor:
    """A NumPy array with those methods of a tensor that Triton and heuristics call."""

    def __init__(self, array: Any) -> None:
        self.base, self.dtype, self.shape, self.ndim = array, array.dtype, array.shape, array.ndim

    def data_ptr(self) -> int:
        return int(self.base.ctypes.data)

    def element_size(self) -> int:
        return int(self.base.itemsize)

    def numel(self) -> int:
        return int(self.base.size)

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(stride // self.base.itemsize for stride in self.base.strides)
        return strides if axis is None else strides[axis]


def _for_triton(name: str, value: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if isinstance(value, TensorMap):
        view = checked_view(name, value)
        strides = [stride // view.element_bytes for stride in view.strides]
        return TensorDescriptor(_for_triton(name, value.array), list(view.shape), strides, list(value.box), value.fill)
    if isinstance(value, tuple):
        items = [_for_triton(name, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if numpy and isinstance(value, numpy.ndarray):
        return _NumpyTensor(value)
    return value.item() if numpy and isinstance(value, numpy.generic) else value


def launch(kernel: Any, grid: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
    """As `kernel[grid](*arguments, **keywords)`, but it also takes NumPy's arrays and numbers."""
    inner = kernel
    while hasattr(inner, "fn") and type(inner).__name__ != "InterpretedFunction":
        inner = inner.fn
    if type(inner).__name__ == "InterpretedFunction":
        raise RuntimeError("TRITON_INTERPRET is set, so Triton would not compile the kernel")
    kernel[grid if callable(grid) else tuple(to_sizes("grid", grid))](
        *(_for_triton(f"argument {position + 1}", value) for position, value in enumerate(arguments)),
        **{name: _for_triton(name, value) for name, value in keywords.items()},
    )
