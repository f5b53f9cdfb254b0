"""Runs the samples of PyTorch's operator tests on a GPU, beside eager PyTorch on the CPU.

As a script it surveys the whole database, and takes the options of tests/python/ops/operator_database.py.
"""

import os
import sys

import simulator

if __name__ == "__main__" and not os.environ.get("RUSHLIGHT_TEST_GPU"):
    simulator.start()

import operator_database
import torch
from torch.utils._pytree import tree_map_only


def moved(arguments, dtype=None):
    """With a dtype, floats are cast to it."""
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: x.to("cuda", dtype if x.is_floating_point() else None), arguments
    )
    return args, {name: "cuda" if name == "device" else value for name, value in kwargs.items()}


def on_gpu(op, arguments):
    trace = operator_database.traced(op, moved(arguments))

    def run(*args, **kwargs):
        gpu_args, gpu_kwargs = moved((args, kwargs))
        results = operator_database.tensors_in(trace(*gpu_args, **gpu_kwargs))
        assert op.name == "to" or all(result.is_cuda for result in results), "a result is not on the GPU"
        return [result.to(kwargs.get("device") or "cpu") for result in results]

    return run


if __name__ == "__main__":
    torch._C._set_cudnn_allow_tf32(False)
    # These give other statistics on a GPU than on the CPU. gpu_autocast.py compares them there.
    for name in ("native_batch_norm", "_native_batch_norm_legit"):
        del operator_database.ENTRIES[name]
    operator_database.CAPTURES["trace"] = on_gpu
    sys.exit(operator_database.main())
