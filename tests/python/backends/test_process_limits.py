"""Threads, folders, processors and restrictions of the process."""

import ctypes
import importlib
import os
import platform
import shutil
import subprocess
import sys
import threading

import pytest
import torch


def run_python(code, *prefix, cwd=None, **variables):
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in sys.path if path)
    command = [*prefix, os.path.realpath(sys.executable), "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=200, check=False)
    assert done.returncode == 0, done.stderr[-600:]


KERNEL = """
import numpy, rushlight as jit
assert jit.CompilationUnit("def f(x): return x * 2 + 1").f(numpy.ones(100000, "float32"))[0] == 3
"""

# Every float16, and the float32s at and beside each point halfway between two of them.
HALVES = """
import numpy as np, rushlight as jit
unit = jit.CompilationUnit("def widen(x): return x.float()\\ndef narrow(x): return x.half()")
halves = np.arange(1 << 16, dtype="uint16").view("float16")
singles = halves.astype("float32")
assert np.array_equal(unit.widen(halves), singles, equal_nan=True)
ties = np.append((singles[:0x7BFF] + singles[1:0x7C00]) / 2, np.float32([65520, 1e30]))
singles = np.concatenate([singles, ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
assert np.array_equal(unit.narrow(singles), singles.astype("float16"), equal_nan=True)
assert jit.stats().kernels_compiled > 0
"""


def test_set_num_threads_of_torch_holds_in_a_new_thread():
    importlib.import_module("rushlight")
    with open("/proc/self/maps") as maps:
        core = ctypes.CDLL(next(line.split()[-1] for line in maps if "librushlight" in line))
    before, seen = torch.get_num_threads(), []
    torch.set_num_threads(before + 5)
    try:
        thread = threading.Thread(target=lambda: seen.append(core.rushlight_get_num_threads()))
        thread.start()
        thread.join()
    finally:
        torch.set_num_threads(before)
    assert seen == [before + 5]


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_float16_on_a_processor_without_f16c(tmp_path):
    run_python(HALVES, "qemu-x86_64", "-cpu", "Nehalem", RUSHLIGHT_CACHE_DIR=str(tmp_path), OPENBLAS_CORETYPE=None)


def test_a_process_that_may_not_make_code_hears_why():
    run_python(f"""
import ctypes
PR_SET_MDWE = 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0) == 0:
    try:
        exec({KERNEL!r})
    except RuntimeError as error:
        assert "no permission to make executable memory" in str(error), error
    else:
        raise AssertionError("it made code")
    assert jit.CompilationUnit("def f(x): return x * 2", optimize=False).f(numpy.ones(100000))[0] == 2
""")


def test_a_relative_xdg_cache_home_is_ignored(tmp_path):
    run_python(KERNEL, cwd=tmp_path, RUSHLIGHT_CACHE_DIR=None, XDG_CACHE_HOME="relative", HOME=str(tmp_path / "home"))
    assert not (tmp_path / "relative").exists()
    assert (tmp_path / "home/.cache/rushlight").exists()
