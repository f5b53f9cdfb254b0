"""Every way to write a file treats the old one alike."""

import os
import resource
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from test_command import COMMAND
from torch import nn

import rushlight as jit

OLD = b"old" * 10
NOBODY = 65534


@pytest.fixture(scope="module")
def model():
    return jit.script(nn.Linear(64, 64))


@pytest.fixture(scope="module")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("written") / "model.pt"
    model.save(path)
    return path


@pytest.fixture(params=["save", "onnx", "npy", "npz"])
def way(request, model, model_file, tmp_path):
    """A path, a function that writes over 16 kB to any path, and the bytes that it writes."""

    def write(path):
        if request.param == "save":
            jit.save(model, path)
        elif request.param == "onnx":
            jit.export_onnx(model, torch.ones(1, 64), path, check=False)
        else:
            words = [COMMAND, "run", model_file, "ones:64x64", "-o", path]
            done = subprocess.run(words, capture_output=True, text=True, check=False, restore_signals=False)
            if done.returncode != 0:
                raise jit.Error(done.stderr)

    reference = model_file.with_name(f"reference.{request.param}")
    if not reference.exists():
        write(reference)
    return tmp_path / f"out.{request.param}", write, reference.read_bytes()


def test_a_file_keeps_what_it_had(way):
    path, write, new = way
    real = path.with_name("real")
    real.write_bytes(OLD)
    path.symlink_to("real")
    if os.geteuid() == 0:
        os.chown(real, 1234, 4321)
    real.chmod(0o2654)
    before = real.stat()
    with real.open("rb") as reader:
        write(path)
        assert reader.read() == OLD
    after = real.stat()
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, before.st_mode)
    assert path.is_symlink()
    assert real.read_bytes() == new
    assert sorted(os.listdir(path.parent)) == [path.name, "real"]


def test_a_file_keeps_its_extended_attributes(model, tmp_path):
    path = tmp_path / "model.pt"
    path.touch()
    try:
        os.setxattr(path, "user.origin", b"run 7")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    model.save(path)
    assert os.getxattr(path, "user.origin") == b"run 7"


@pytest.mark.parametrize("old", [OLD, OLD * 10_000], ids=["shorter", "longer"])
def test_hard_links_see_the_new_file(way, old):
    path, write, new = way
    path.write_bytes(old)
    os.link(path, path.with_name("twin"))
    write(path)
    assert path.with_name("twin").read_bytes() == new


def test_an_open_temporary_file_sees_the_new_bytes(way):
    path, write, new = way
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=path.suffix) as file:
        write(file.name)
        assert file.read() == new


def test_a_new_file_follows_the_umask(way):
    path, write, _ = way
    previous = os.umask(0o027)
    try:
        write(path)
    finally:
        os.umask(previous)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize("is_linked", [False, True])
def test_a_failed_write_leaves_the_old_file_whole(way, is_linked):
    path, write, _ = way
    path.write_bytes(OLD)
    if is_linked:
        os.link(path, path.with_name("twin"))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
    try:
        with pytest.raises(jit.Error, match=f"{path.name}.*too large"):
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [OLD] * (1 + is_linked)


def test_a_pipe_that_another_thread_reads(way):
    path, write, new = way
    os.mkfifo(path)
    found = []
    reader = threading.Thread(target=lambda: found.append(path.read_bytes()), daemon=True)
    reader.start()
    write(path)
    reader.join()
    assert found == [new]


def in_python(code, folder, **options):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, check=False, **options).returncode


def test_a_killed_save_leaves_nothing(model_file, tmp_path):
    (tmp_path / "model.pt").write_bytes(OLD)
    code = f"""if True:
        import resource, signal, rushlight
        model = rushlight.load({str(model_file)!r})
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
        model.save("model.pt")
    """
    assert in_python(code, tmp_path) == -signal.SIGXFSZ
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("model.pt", OLD)]


def test_a_writable_file_in_a_folder_that_is_not(model_file, tmp_path):
    for name, mode in (("open.pt", 0o666), ("locked.pt", 0o444)):
        (tmp_path / name).write_bytes(OLD)
        (tmp_path / name).chmod(mode)
    code = f"""if True:
        import os, rushlight
        model = rushlight.load({str(model_file)!r})
        model.save_to_buffer()
        if os.geteuid() == 0:
            os.seteuid({NOBODY})
        model.save("open.pt")
        for name in "locked.pt", "new.pt":
            try:
                model.save(name)
            except rushlight.Error as error:
                assert "Permission denied" in str(error)
    """
    tmp_path.chmod(0o555)
    try:
        assert in_python(code, tmp_path) == 0
    finally:
        tmp_path.chmod(0o755)
    assert {file.name: file.read_bytes()[:2] for file in tmp_path.iterdir()} == {"open.pt": b"PK", "locked.pt": b"ol"}


def test_the_path_of_a_descriptor(model, model_file, tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        model.save(f"/proc/self/fd/{file.fileno()}")
        assert file.read() == model_file.read_bytes()
    assert not os.listdir(tmp_path)
    near, far = socket.socketpair()
    with near, far, far.makefile("rb") as stream:
        model.save(f"/dev/fd/{near.fileno()}")
        near.close()
        assert stream.read() == model_file.read_bytes()


def test_standard_output(model_file, tmp_path):
    words = [COMMAND, "run", model_file, "ones:64", "-o", "/dev/stdout"]
    piped = subprocess.run(words, capture_output=True, check=True).stdout
    for mode in ("wb", "ab"):
        with (tmp_path / "out.npy").open(mode) as file:
            subprocess.run(words, stdout=file, check=True)
    assert np.load(tmp_path / "out.npy").shape == (64,)
    assert (tmp_path / "out.npy").read_bytes() == 2 * piped


def test_links_that_lead_nowhere(model, tmp_path):
    (tmp_path / "dangling").symlink_to("model.pt")
    model.save(tmp_path / "dangling")
    assert (tmp_path / "model.pt").read_bytes()[:2] == b"PK"
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(jit.Error, match="symbolic links"):
        model.save(tmp_path / "loop")


def test_external_weights_are_written_like_any_file(model, monkeypatch, tmp_path):
    monkeypatch.setattr("rushlight._onnx.files._LARGEST_INLINE", 1000)
    path = tmp_path / "model.onnx"
    jit.export_onnx(model, torch.ones(1, 64), path)
    assert Path(f"{path}.data").stat().st_mode == path.stat().st_mode
    with tempfile.TemporaryFile() as file, pytest.raises(jit.Error, match="second file"):
        jit.export_onnx(model, torch.ones(1, 64), f"/proc/self/fd/{file.fileno()}")
