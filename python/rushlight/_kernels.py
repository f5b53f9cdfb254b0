"""Kernels that are compiled ahead of time."""

from __future__ import annotations

import contextlib
import io
import operator
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._load import load
from rushlight._save import save

# A module's state and a plan's scalars settle only after the first calls.
_REPEATS = 3


def build_kernels(
    model: Any,
    examples: tuple[Any, ...] | list[tuple[Any, ...]] | Callable[[Any], object],
    output: str | os.PathLike[str],
    *,
    targets: str | Iterable[str] = "native",
    threads: int | Iterable[int] = (),
    symbol: str = "",
    progress: bool = True,
) -> None:
    """Writes a .so or a .a file with the kernels that a saved model needs for some calls.

    `model` is the path of an archive, or a compiled module, which is taken as it would be saved. `examples` is the
    arguments of a call, a list of such tuples, or a function that takes the loaded model and calls it. Gradients are
    off meanwhile. The kernels are tuned for each number of `threads`: unless that is given, for 1 and the present one.
    """
    calls = [examples] if isinstance(examples, tuple) else examples
    if not callable(calls) and not (isinstance(calls, list) and all(isinstance(call, tuple) for call in calls)):
        raise TypeError("examples must be a tuple of arguments, a list of such tuples, or a function of the model")
    archive = None
    if not isinstance(model, (str, bytes, os.PathLike)):
        save(model, archive := io.BytesIO())

    def run_examples() -> None:
        loaded = load(model if archive is None else io.BytesIO(archive.getvalue()))
        with contextlib.nullcontext() if loaded_torch() is None else loaded_torch().no_grad():
            if callable(calls):
                calls(loaded)
                return
            for arguments in calls:
                for _ in range(_REPEATS):
                    loaded(*arguments)

    def show(target: str, done: int, total: int) -> None:
        if progress and total:
            print(f"\r{target}: {done} of {total} kernels", end="\n" if done == total else "", file=sys.stderr)

    names = [targets] if isinstance(targets, str) else list(targets)
    counts = [operator.index(count) for count in (threads if isinstance(threads, Iterable) else [threads])]
    _native.build_kernels(os.fsencode(output), run_examples, names, counts, symbol, show)


def load_kernels(path: str | os.PathLike[str]) -> None:
    """Has all later calls in this process take their kernels from a .so file, where it has them."""
    _native.load_kernels(os.fsencode(path))
