"""Puts the simulated GPU of tests/simulator behind PyTorch and Rushlight.

PyTorch's own CUDA kernels cannot run on it, so each of its operators copies its tensors to the CPU, and its results
back. Import this module, and call `start`, before torch is imported.
"""

import contextlib
import ctypes
import os
import sys
import warnings
from pathlib import Path

PATH = Path(
    os.environ.get("RUSHLIGHT_SIMULATOR") or Path(__file__).parents[2] / "build/tests/simulator/libsimulator.so"
)
# These need no kernel.
_KEPT = {"empty", "empty_strided", "set_", "resize_", "is_set_to", "record_stream", "_local_scalar_dense", "is_pinned"}
# These choose among libraries before they reach a kernel.
_ALSO = ["aten::copy_", "aten::convolution", "aten::convolution_backward"]
_library = None
_kernels = None


def is_running():
    return _library is not None


def number(name):
    """One of the simulator's counts or settings, whose `value` can be read and set."""
    return _library.simulator_number(name.encode()).contents


def last_fault():
    return _library.simulator_last_fault().decode()


def start():
    global _library
    assert "torch" not in sys.modules
    # So that each tensor's bounds are checked.
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    _library = ctypes.CDLL(PATH, ctypes.RTLD_GLOBAL)
    _library.simulator_number.restype = ctypes.POINTER(ctypes.c_int64)
    _library.simulator_last_fault.restype = ctypes.c_char_p
    _library.simulator_copy.argtypes = [ctypes.c_void_p] * 4
    _replace_kernels()


def _replace_kernels():
    global _kernels
    import torch

    torch.backends.cudnn.enabled = False
    for kind in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
    _kernels = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        for name in dict.fromkeys([*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), *_ALSO]):
            namespace, _, rest = name.partition("::")
            base, _, overload = rest.partition(".")
            if namespace == "aten" and base not in _KEPT:
                operator = getattr(getattr(torch.ops.aten, base), overload or "default")
                if not operator.is_view:
                    _kernels.impl(rest, _on_the_cpu(operator), "CUDA")


def _copy(to, source, size, device):
    stream = sys.modules["torch"]._C._cuda_getCurrentRawStream(device.index)
    if _library.simulator_copy(to, source, size, stream):
        raise RuntimeError(last_fault())


@contextlib.contextmanager
def _gpus_random_numbers(device):
    torch = sys.modules["torch"]
    generator, state = torch.cuda.default_generators[device.index or 0], torch.get_rng_state()
    generator.set_offset(generator.get_offset() + 4)
    torch.default_generator.manual_seed(hash((generator.initial_seed(), generator.get_offset())))
    yield
    torch.set_rng_state(state)


def _on_the_cpu(operator):
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    parameters = operator._schema.arguments
    written = [i for i, parameter in enumerate(parameters) if parameter.alias_info and parameter.alias_info.is_write]
    # Its schema does not say that it writes the running statistics.
    written += [3, 4] if operator is torch.ops.aten.native_batch_norm.default else []

    is_random = torch.Tag.nondeterministic_seeded in operator.tags

    def run(*args, **kwargs):
        storages, originals, devices = {}, {}, []

        def down(value):
            if isinstance(value, torch.device) and value.type == "cuda":
                devices.append(value)
                return torch.device("cpu")
            if not isinstance(value, torch.Tensor):
                return value
            mirror = value
            if value.is_cuda:
                devices.append(value.device)
                storage = value.untyped_storage()
                if (copy := storages.get(storage.data_ptr())) is None or not storage.nbytes():
                    copy = storages[storage.data_ptr()] = torch.UntypedStorage(storage.nbytes())
                    _copy(copy.data_ptr(), storage.data_ptr(), storage.nbytes(), value.device)
                mirror = torch.empty(0, dtype=value.dtype).set_(
                    copy, value.storage_offset(), value.shape, value.stride()
                )
                torch._C._set_conj(mirror, value.is_conj())
                torch._C._set_neg(mirror, value.is_neg())
            originals[id(mirror)] = value
            return mirror

        def write_back(tensor, mirror):
            if tensor.shape != mirror.shape:
                tensor.resize_(mirror.shape).as_strided_(mirror.shape, mirror.stride())
            if mirror.numel():
                reach = 1 + sum((size - 1) * step for size, step in zip(mirror.shape, mirror.stride(), strict=True))
                _copy(tensor.data_ptr(), mirror.data_ptr(), reach * mirror.element_size(), tensor.device)
            return tensor

        def up(value):
            if not isinstance(value, torch.Tensor) or id(value) in originals:
                return originals.get(id(value), value)
            value = value.resolve_conj()
            return write_back(
                torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=devices[0]), value
            )

        args, kwargs = tree_map(down, (args, kwargs))
        # Only a GPU's kernel widens its result.
        widens = operator.overloadpacket.__name__ in ("_softmax", "_log_softmax") and args[2]
        given = (args[0].float(), args[1], False) if widens else args
        # A tensor that wraps a number arrives as the number, which another overload takes.
        wraps = any(
            type(x) in (int, float, bool) and str(p.type) == "Tensor" for x, p in zip(args, parameters, strict=False)
        )
        with _gpus_random_numbers(devices[0]) if is_random else contextlib.nullcontext():
            result = (operator.overloadpacket if wraps else operator)(*given, **kwargs)
        for mirror in tree_leaves([args[i] if i < len(args) else kwargs.get(parameters[i].name) for i in written]):
            if mirror is not None and originals[id(mirror)].is_cuda:
                write_back(originals[id(mirror)], mirror)
        return tree_map(up, result)

    return run
