"""The files that `save` writes."""

import io
import os
import random
import resource
import signal
import struct
import zipfile

import pytest
import torch
from reloading import load_here, saved
from support import assert_same
from torch import nn

import rushlight as jit

X = torch.linspace(-1, 1, 8)


@pytest.fixture
def model():
    return jit.script(nn.Linear(8, 2048))


def guarded(x):
    try:
        return [x * scale for scale in {1, 2}]
    except KeyError:
        return None


def rezipped(archive, change):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return buffer.getvalue()


def test_extra_files_reach_both_loaders(model, tmp_path):
    path = tmp_path / "modèle final.pt"
    jit.save(model, path, _extra_files={"labels.txt": "café", "a/b": b"\0\xff"})
    for load in (jit.load, torch.jit.load):
        extra = {"labels.txt": "", "a/b": ""}
        assert_same(load(str(path), _extra_files=extra)(X), model(X))
        assert extra == {"labels.txt": "café".encode(), "a/b": b"\0\xff"}


def test_a_plain_model_has_nothing_of_ours_and_aligned_weights(model):
    archive, _ = saved(model)
    assert archive == saved(model)[0]
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        assert file.testzip() is None
        assert not [name for name in file.namelist() if "rushlight" in name]
        for record in file.infolist():
            lengths = struct.unpack_from("<HH", archive, record.header_offset + 26)
            assert "/data/" not in record.filename or (record.header_offset + 30 + sum(lengths)) % 64 == 0


def test_a_failed_save_leaves_the_old_file_whole(model, tmp_path):
    path = tmp_path / "m.pt"
    path.write_bytes(b"old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(jit.Error, match=r"m\.pt.*too large"):
            jit.save(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("m.pt", b"old")]


def test_saving_follows_links_and_keeps_permissions(model, tmp_path):
    target, link = tmp_path / "real.pt", tmp_path / "link.pt"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to("real.pt")
    jit.save(model, link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    jit.save(jit.load(target), target)
    assert_same(jit.load(target)(X), model(X))


def test_saving_to_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    small = jit.script(nn.Linear(8, 2))
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        jit.save(small, tmp_path / "pipe")
        assert_same(jit.load(pipe)(X), small(X))


def test_wrong_arguments_are_named(model, tmp_path):
    with pytest.raises(jit.Error, match="No such file"):
        jit.save(model, tmp_path / "missing" / "m.pt")
    with pytest.raises(jit.Error, match="directory"):
        jit.save(model, tmp_path)
    with pytest.raises(jit.Error, match="call script or trace first"):
        jit.save(nn.ReLU(), tmp_path / "m.pt")
    with pytest.raises(TypeError, match="path"):
        jit.save(model, 3)


def test_a_newer_version_of_our_format_is_refused():
    archive = rezipped(
        saved(jit.script(guarded))[0], lambda name, data: b"99\n" if "rushlight/version" in name else data
    )
    with pytest.raises(jit.Error, match=r"version 99.*update Rushlight"):
        load_here(archive)


def test_a_damaged_program_never_crashes():
    archive, dice, refused = saved(jit.script(guarded))[0], random.Random(0), 0

    def damage(name, data):
        data = bytearray(data)
        if name.endswith("program.pkl"):
            data[dice.randrange(len(data))] = dice.choice([0, 1, 2, 3, 9, ord("N"), ord(")"), 255])
        return data

    for _ in range(600):
        try:
            load_here(rezipped(archive, damage))(X)
        except Exception:
            refused += 1
    assert refused > 300
