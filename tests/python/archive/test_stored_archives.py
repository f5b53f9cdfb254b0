"""Files that earlier versions wrote still open, and give what eager PyTorch gave then. They are never written again."""

import io
import json
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from reloading import load_here, run_alone, saved, saved_alone
from support import assert_same
from test_command import COMMAND
from torch.utils._pytree import tree_map_only

import rushlight as jit

STORE = Path(__file__).parents[2] / "archives"
ARCHIVES = sorted(STORE.glob("*/*.pt"))

each_archive = pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.stem}")


def from_json(value):
    if isinstance(value, dict) and "dtype" in value:
        return torch.tensor(value["data"], dtype=getattr(torch, value["dtype"])).view(value["shape"])
    if isinstance(value, dict):
        return {key: from_json(item) for key, item in value.items()}
    return [from_json(item) for item in value] if isinstance(value, (list, tuple)) else value


def stored_calls(path):
    """The input, the methods that are called on it in turn, and their results."""
    results = json.loads(path.with_name("results.json").read_text())
    methods, expected = zip(*results[path.stem], strict=True)
    return torch.tensor(results["input"]), methods, from_json(expected)


def assert_close(actual, expected):
    """The float64 results were computed from float32 ones."""
    single = lambda tree: tree_map_only(torch.Tensor, lambda x: (str(x.dtype), x.float()), tree)  # noqa: E731
    assert_same(single(from_json(actual)), single(expected), strides=False)


def assert_runs(module, path):
    x, methods, expected = stored_calls(path)
    with torch.no_grad():
        assert_close([getattr(module, method)(x) for method in methods], expected)


def test_the_version_that_save_writes_has_its_files():
    def attempt(x):
        try:
            return x[0]
        except IndexError:
            return x

    version = zipfile.ZipFile(io.BytesIO(saved(jit.script(attempt))[0])).read("archive/rushlight/version")
    assert (
        zipfile.ZipFile(STORE / version.decode().strip() / "extended.pt").read("archive/rushlight/version") == version
    )


@each_archive
def test_it_runs(path):
    assert_runs(jit.load(path), path)


@each_archive
def test_it_runs_after_it_is_saved_again(path):
    for archive in (saved(jit.load(path))[0], saved_alone(path.read_bytes())):
        assert_runs(load_here(archive), path)


@each_archive
def test_it_runs_without_pytorch(path):
    x, methods, expected = stored_calls(path)
    outcomes = run_alone(path.read_bytes(), [(method, (x,)) for method in methods])
    assert_close([result for result, _ in outcomes], expected)


@each_archive
def test_the_command_runs_it(path, tmp_path):
    x, methods, expected = stored_calls(path)
    np.save(tmp_path / "x.npy", x.numpy())
    output = subprocess.check_output([COMMAND, "run", path, tmp_path / "x.npy", "--method", methods[0], "--json"])
    assert_close(json.loads(output)["result"], expected[0])


@each_archive
@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_torch_jit_runs_it_or_says_why_not(path):
    if path.stem == "portable":
        assert_runs(torch.jit.load(path), path)
    else:
        with pytest.raises(Exception, match="needs Rushlight"):
            torch.jit.load(path)


@each_archive
def test_it_holds_no_absolute_path(path):
    archive = zipfile.ZipFile(path)
    assert not [name for name in archive.namelist() if re.search(rb"(?<![\w/])(/[\w.-]+)+\.py", archive.read(name))]
