"""What the core needs of PyTorch's CUDA side: its devices, streams, settings, memory and random numbers."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

_C: Any = torch._C
_OLDEST_CAPABILITY = (7, 5)
_OLDEST_CUDA = (12, 1)
_OLDEST_CUDNN = 90000


@functools.cache
def is_usable() -> bool:
    if torch.version.cuda is None or not (torch.cuda.is_initialized() or torch.cuda.is_available()):
        return False
    return (
        tuple(map(int, torch.version.cuda.split(".")[:2])) >= _OLDEST_CUDA
        and hasattr(_C, "_cudnn")
        and _C._cudnn.getVersionInt() >= _OLDEST_CUDNN
        and all(torch.cuda.get_device_capability(i) >= _OLDEST_CAPABILITY for i in range(torch.cuda.device_count()))
    )


def current_device() -> int:
    """-1 if there is none that we can use. It starts PyTorch's CUDA side, which all the rest needs."""
    return int(torch.cuda.current_device()) if is_usable() else -1


def queue(index: int) -> tuple[int, bool, bool, bool, bool]:
    """The fields of the core's Queue."""
    # Where PyTorch has the newer switches, the older ones raise once those have been set.
    if precision := getattr(_C, "_get_fp32_precision_getter", None):
        products, convolutions = precision("cuda", "matmul") == "tf32", precision("cuda", "conv") == "tf32"
    else:
        products, convolutions = _C._get_cublas_allow_tf32(), _C._get_cudnn_allow_tf32()
    is_deterministic = _C._get_deterministic_algorithms() or _C._get_cudnn_deterministic()
    return _C._cuda_getCurrentRawStream(index), products, convolutions, is_deterministic, threading.active_count() == 1


def autocast_widens_rms_norm() -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA"))


@functools.cache
def _device(index: int) -> torch.device:
    return torch.device("cuda", index)


def allocate(index: int, size: int) -> tuple[Any, int]:
    storage = torch.UntypedStorage(size, device=_device(index))
    return storage, storage.data_ptr()


def tensor_over(storage: Any, dtype: str, offset: int, sizes: list[int], strides: list[int]) -> Any:
    """Unlike one made through DLPack, it obeys record_stream. This way takes a third of the time of `set_`."""
    layout = {"dtype": getattr(torch, dtype), "storage_offset": offset, "size": sizes, "stride": strides}
    return _C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)


def draw_seed(index: int) -> int:
    """Moves the GPU's generator on, as an operator of PyTorch's would, without waiting for the GPU."""
    generator = torch.cuda.default_generators[index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return hash((generator.initial_seed(), offset))


def generators() -> tuple[torch.Generator, ...]:
    """The default ones, of the CPU and of each GPU once those are in use."""
    return (torch.default_generator, *torch.cuda.default_generators)


def random_state() -> list[tuple[torch.Generator, torch.Tensor]]:
    return [(generator, generator.get_state()) for generator in generators()]


def set_random_state(states: list[tuple[torch.Generator, torch.Tensor]]) -> None:
    for generator, state in states:
        generator.set_state(state)


def seconds_of(work: Any) -> tuple[Any, float]:
    """The result, and the time from when the current stream could start on the work until it had finished."""
    start, end = (_C._CudaEventBase(enable_timing=True) for _ in range(2))
    start.record(torch.cuda.current_stream())
    result = work()
    end.record(torch.cuda.current_stream())
    end.synchronize()
    return result, start.elapsed_time(end) / 1000
