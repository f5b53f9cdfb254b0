"""Whatever state the disk cache is in, it costs time only."""

import os
import stat
import subprocess
import sys

import pytest

PROGRAM = """
import numpy as np, rushlight
f = rushlight.CompilationUnit("def f(x):\\n    return (x @ x).softmax(-1), (x * 2).sum(0)\\n").f
weights, sums = f(np.ones((128, 128), "f4"))
assert np.allclose(weights, 1 / 128) and (sums == 256).all()
print(rushlight.stats().kernels_compiled)
"""


def start(cache, prelude=""):
    environment = {**os.environ, "RUSHLIGHT_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, "-c", prelude + PROGRAM], env=environment, stdout=subprocess.PIPE)


def finish(process):
    printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return int(printed)


def compiled(cache, prelude=""):
    return finish(start(cache, prelude))


def entries(cache):
    [folder] = cache.iterdir()
    return sorted(folder.iterdir())


def test_many_processes_fill_one_cache(tmp_path):
    cold = max(finish(process) for process in [start(tmp_path) for _ in range(8)])
    assert len(entries(tmp_path)) >= cold > 0
    assert not any(entry.name.startswith("draft") for entry in entries(tmp_path))
    assert compiled(tmp_path) == 0


DAMAGE = {
    "changed": lambda file, content, other: file.write_bytes(content[:-9] + bytes(range(9))),
    "cut short": lambda file, content, other: file.write_bytes(content[:200]),
    "empty": lambda file, content, other: file.touch(),
    "another kernel": lambda file, content, other: file.write_bytes(other.read_bytes()),
    "huge": lambda file, content, other: (file.touch(), os.truncate(file, 2**36)),
    "a pipe": lambda file, content, other: os.mkfifo(file),
    "a link": lambda file, content, other: file.symlink_to(other),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(tmp_path, damage):
    compiled(tmp_path)
    file, other, *_ = entries(tmp_path)
    content = file.read_bytes()
    file.unlink()
    DAMAGE[damage](file, content, other)
    assert (compiled(tmp_path), compiled(tmp_path)) == (1, 0)


def test_a_cache_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert compiled(tmp_path / "file" / "cache") == compiled(tmp_path / "file" / "cache") > 0


def test_a_read_only_cache_still_serves(tmp_path):
    compiled(tmp_path)
    missing = entries(tmp_path)[0]
    missing.unlink()
    missing.mkdir()  # which stops even root from writing the entry
    missing.parent.chmod(0o500)
    assert compiled(tmp_path) == compiled(tmp_path) == 1
    missing.parent.chmod(0o700)


def test_a_cache_with_no_room(tmp_path):
    full = (
        "import resource, signal\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    )
    assert compiled(tmp_path, full) == compiled(tmp_path, full) > 0
    assert entries(tmp_path) == []


def test_the_cache_is_private(tmp_path):
    cold = compiled(tmp_path, "import os; os.umask(0)\n")
    [folder] = tmp_path.iterdir()
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in [folder, *folder.iterdir()])
    folder.chmod(0o777)
    assert compiled(tmp_path) == cold
    folder.chmod(0o700)
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    assert compiled(tmp_path) == cold
