"""Runs models on the small library, and a model that needs every form of kernel."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import rushlight as jit

PACKAGE = Path(jit._native.__file__).parent
# `./dev runtime` tries the one that is shipped.
RUNTIME_FOLDER = Path(os.environ.get("RUSHLIGHT_TESTED_RUNTIME", PACKAGE / "lib"))
# PR_SET_MDWE, which a program inherits, forbids making executable memory. Linux has it from 6.3 on.
FORBID_CODE = "import ctypes, os, sys; ctypes.CDLL(None).prctl(65, 1, 0, 0, 0); os.execvp(sys.argv[1], sys.argv[1:])"


@functools.cache
def _runtime_in_disguise():
    """A folder in which the runtime has the name that the command asks the loader for."""
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "librushlight.so").symlink_to(RUNTIME_FOLDER / "librushlight_runtime.so")
    return folder


def run(*words, status=0, **environment):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, env=os.environ | environment, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def without_new_code(*words, **options):
    return run(sys.executable, "-IS", "-c", FORBID_CODE, *words, RUSHLIGHT_CACHE_DIR="/nowhere", **options)


def on_runtime(*words, **options):
    """The command, with the runtime in place of the full library."""
    return without_new_code("rushlight", *words, LD_LIBRARY_PATH=_runtime_in_disguise().name, **options)


def result_of(command, archive, x, *options):
    """What a model gives for a tensor, and what is printed on stderr."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(given := Path(folder, "x.npy"), x.numpy())
        done = command("run", archive, given, "-o", output := Path(folder, "y.npy"), *options)
        return torch.from_numpy(np.load(output)), done.stderr


def json_of(command, *words):
    return json.loads(command(*words, "--json").stdout)


class Zoo(nn.Module):
    """It takes [batch, length, 64], and gives a row of all its results."""

    def __init__(self):
        super().__init__()
        self.wide, self.thin, self.table = nn.Linear(64, 300), nn.Linear(64, 2), nn.Embedding(50, 64)
        self.narrow = nn.ModuleList(jit.quantize(nn.Linear(64, 256), kind) for kind in ("bfloat16", "float16", "int8"))
        self.stem, self.dense = nn.Conv2d(1, 32, 3, 2, 1), nn.Conv2d(32, 32, 3, padding=1)
        self.depthwise = nn.Conv2d(32, 32, 5, padding=2, groups=32)

    def forward(self, x):
        heads = x.unflatten(2, (2, 32)).transpose(1, 2)
        image = self.dense(self.stem(x[:, None]).relu()).relu()
        picks = x.argmax(2) % 50
        results = [
            F.gelu(self.wide(F.layer_norm(x, [64]))).softmax(2),
            self.thin(x).sigmoid(),
            F.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
            F.max_pool2d(self.depthwise(image), 3, 2, 1),
            image.mean((2, 3)),
            self.table(picks).cumsum(2),
            torch.zeros(50, 64).index_add(0, picks.flatten(), x.flatten(0, 1)),
            (x.half().float().abs() + 1).log10().pow(x.tanh()),
            x.double().sin().float(),
            x.sort(2).values,
        ]
        return torch.cat([y.flatten() for y in results + [layer(x) for layer in self.narrow]])
