"""The command's arguments are checked against the method's parameters."""

import json
import struct
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from test_command import command
from torch import Tensor, nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")

A, B = np.array([1, 2], np.float32), np.array([10, 20], np.float32)


class Pair(NamedTuple):
    x: Tensor
    y: Tensor


class Typed(nn.Module):
    def forward(self, x: Tensor, flip: bool = False, mode: str = "plain", limit: int | None = None):
        return float((-x if flip else x).sum()), mode, limit

    @torch.jit.export
    def subtract(self, x: Tensor, y: Tensor):
        return x - y

    @torch.jit.export
    def names(self, table: dict[str, Tensor]):
        return list(table.keys())

    @torch.jit.export
    def last(self, items: list[Tensor]):
        return items[-1]

    @torch.jit.export
    def first(self, pair: Pair):
        return pair.x


def untyped(value, flip=False, *, scale: float = 1.0):
    return (-value if flip else value), scale


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arguments")
    torch.jit.script(Typed()).save(folder / "theirs.pt")
    jit.script(Typed()).save(folder / "ours.pt")
    jit.script(untyped).save(folder / "untyped.pt")
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    np.savez("one.npz", A)
    np.savez("two.npz", A, B)
    np.savez_compressed("named.npz", y=A, x=B)


def result(*words):
    found = json.loads(command("run", "--json", *words))["result"]
    return found["data"] if isinstance(found, dict) and "data" in found else found


@pytest.mark.parametrize("model", ["theirs.pt", "ours.pt"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("ones:2 false", [2, "plain", None]),
        ("ones:2 TRUE", [-2, "plain", None]),
        ("ones:2 flip=False", [2, "plain", None]),
        ("limit=3 mode=a.txt x=one.npz flip=true", [-3, "a.txt", 3]),
        ("two.npz:arr_1 False false", [30, "false", None]),
        ("ones:2 False 'a=b'", [2, "a=b", None]),
        ("-m subtract two.npz", [-9, -18]),
        ("-m subtract named.npz", [9, 18]),
        ("-m subtract named.npz:x one.npz", [9, 18]),
        ("-m names named.npz", ["y", "x"]),
        ("-m last two.npz", [10, 20]),
        ("-m first named.npz", [10, 20]),
    ],
)
def test_arguments(model, words, expected):
    assert result(model, *words.split()) == expected


@pytest.mark.parametrize("model", ["theirs.pt", "ours.pt"])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("x.npx", "'x' takes Tensor, but x.npx is not"),
        ("3", "'x' takes Tensor, but is given 3"),
        ("ones:2 no", "'flip' takes bool, but no is not"),
        ("ones:2 'False'", "'flip' takes bool, but is given 'False'"),
        ("ones:2 flop=False", "no argument 'flop'; it has x, flip, mode, limit"),
        ("ones:2 True flip=False", "flip"),
        ("ones:2 limit=2.5", "'limit' takes Optional[int]"),
        ("x=two.npz", "holds the arrays [arr_0, arr_1]"),
        ("two.npz:x", "no array 'x', but only [arr_0, arr_1]"),
        ("absent.NPZ", "'absent.NPZ': No such file"),
        ("-m last [a.npx]", "'items' takes Tensor, but a.npx"),
    ],
)
def test_misfits(model, words, cause):
    assert cause in command("run", model, *words.split(), status=1)


def test_a_parameter_with_no_annotation():
    assert result("untyped.pt", "3", "false", "scale=2") == [3, 2]
    assert result("untyped.pt", "word") == ["word", 1]
    assert result("untyped.pt", "'x.npx'") == ["x.npx", 1]
    for word in ("false", "off", "none", "x.npx", "data/x", "rand:3", "1,5", "[false]"):
        assert "for a string, write" in command("run", "untyped.pt", word, status=1)
    assert "'flip' takes bool" in command("run", "untyped.pt", "3", "never", status=1)


@pytest.mark.parametrize("name", ["X.NPY", "seed=1.npy"])
def test_names_of_files(name):
    with open(name, "wb") as file:
        np.save(file, A)
    assert result("ours.pt", name)[0] == 3


def test_a_npy_file_from_python_2():
    header = b"{'descr': u'<f4', 'fortran_order': False, 'shape': (1L, 2L), }".ljust(69) + b"\n"
    Path("old.npy").write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", 70) + header + A.tobytes())
    assert result("-m", "subtract", "ours.pt", "old.npy", "ones:2") == [[0, 1]]


def test_compressed_output():
    command("run", "untyped.pt", "ones:10000", "-o", "OUT.NPZ", "--compress")
    assert Path("OUT.NPZ").stat().st_size < 1000
    np.testing.assert_array_equal(np.load("OUT.NPZ")["arr_0"], np.ones(10000, np.float32), strict=True)
    assert ".npz" in command("run", "untyped.pt", "3", "-o", "out.npy", "--compress", status=2)


def test_bad_npz(tmp_path):
    path, whole = tmp_path / "bad.npz", Path("one.npz").read_bytes()
    for contents, cause in (
        (b"", "not a .npz"),
        (whole[:-30], "truncated"),
        (whole.replace(A.tobytes(), B.tobytes()), "checksum"),
    ):
        path.write_bytes(contents)
        assert cause in command("run", "ours.pt", path, status=1)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("x.npy", Path("ours.pt").read_bytes())
    assert "'x.npy': it is not a .npy file" in command("run", "ours.pt", path, status=1)
    np.savez(path, x=A, notes=np.array([{}]))
    assert "'notes.npy': its dtype" in command("run", "ours.pt", path, status=1)
    assert result("ours.pt", f"{path}:x")[0] == 3
