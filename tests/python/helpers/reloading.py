"""Runs saved programs again: in a process that cannot import torch, and in torch.jit."""

import atexit
import functools
import io
import pickle
import subprocess
import sys
import warnings

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

import rushlight as jit

# Pickling keeps the memory that arrays share, and their strides, only if they are described.
WORKER = """
import pickle, sys
sys.modules["torch"] = None
import io, numpy as np, rushlight

class Reader(pickle.Unpickler):
    def persistent_load(self, description):
        memory, offset, shape, strides = description
        return np.lib.stride_tricks.as_strided(memory[offset:], shape, [s * memory.itemsize for s in strides])

def plain(value):
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value

answers, sys.stdout = sys.stdout.buffer, sys.stderr
while request := pickle.load(sys.stdin.buffer):
    try:
        module = rushlight.load(io.BytesIO(request[0]))
        if request[1] is None:
            rushlight.save(module, again := io.BytesIO())
            answer = pickle.dumps(again.getvalue())
        else:
            calls = Reader(io.BytesIO(request[1])).load()
            answer = pickle.dumps([plain((getattr(module, name)(*args), args)) for name, args in calls])
    except Exception as error:
        answer = pickle.dumps(error)
    assert "libtorch" not in open("/proc/self/maps").read()
    pickle.dump(answer, answers)
    answers.flush()
"""


class NeedsTorch(Exception):
    """The arguments or the results are such that only a process with torch can have them."""


class _Writer(pickle.Pickler):
    def __init__(self, file):
        super().__init__(file)
        self.memories = {}
        self.descriptions = {}

    def persistent_id(self, value):
        if not isinstance(value, torch.Tensor):
            return None
        if value.dtype == torch.bfloat16 or value.requires_grad:
            raise NeedsTorch
        storage = value.untyped_storage()
        memory = torch.empty(0, dtype=value.dtype).set_(storage).numpy()
        memory = self.memories.setdefault((storage.data_ptr(), value.dtype), memory)
        return memory, value.storage_offset(), tuple(value.shape), value.stride()

    def reducer_override(self, value):
        module = getattr(value, "__module__", None) or type(value).__module__
        if module.partition(".")[0] not in ("builtins", "numpy", "collections"):
            raise NeedsTorch
        return NotImplemented


@functools.cache
def _worker():
    process = subprocess.Popen([sys.executable, "-c", WORKER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(process.communicate, pickle.dumps(None))
    return process


def saved(compiled):
    """The archive, and whether torch.jit can load it."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jit.save(compiled, buffer)
    return buffer.getvalue(), not any("only Rushlight" in str(warning.message) for warning in caught)


def _ask_worker(archive, calls):
    if _worker().poll() is not None:
        _worker.cache_clear()
    pickle.dump((archive, calls), _worker().stdin)
    _worker().stdin.flush()
    answer = pickle.loads(pickle.load(_worker().stdout))
    if isinstance(answer, Exception):
        raise NeedsTorch if "NumPy has no" in str(answer) or "not understood" in str(answer) else answer
    return answer


def run_alone(archive, calls):
    """Makes the (method, args) calls in order with no PyTorch. Gives each result, and the arguments afterwards."""
    described = io.BytesIO()
    _Writer(described).dump(calls)
    return tree_map_only(np.ndarray, torch.from_numpy, _ask_worker(archive, described.getvalue()))


def saved_alone(archive):
    """The archive after it has been loaded and saved again with no PyTorch."""
    return _ask_worker(archive, None)


def load_here(archive):
    return jit.load(io.BytesIO(archive))


def load_in_torch(archive):
    return torch.jit.load(io.BytesIO(archive))
