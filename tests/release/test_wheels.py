"""The files to publish, which `./dev wheel --all` builds."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "dist/release"
PROGRAM = """
import numpy as np, rushlight as jit

model = jit.load("portable.pt")
print(round(float(model(np.ones((3, 4), "float32"))[0].sum()), 4))
try:
    model(np.ones((3, 5), "float32"))
except RuntimeError:
    print("refused")
jit.build_kernels("portable.pt", (np.ones((3, 4), "float32"),), "kernels.so")
jit.load_kernels("kernels.so")
"""


def printed(*words, folder=None):
    return subprocess.check_output(words, text=True, cwd=folder)


def install_and_try(python, package, folder, **options):
    printed(python, "-m", "venv", folder)
    subprocess.run([folder / "bin/pip", "install", "-q", "--no-cache-dir", package], check=True, **options)
    (folder / "portable.pt").symlink_to(ROOT / "tests/archives/2/portable.pt")
    assert printed(folder / "bin/python", "-c", PROGRAM, folder=folder).split() == ["3.0", "refused"]
    command = folder / "bin/rushlight"
    assert "tensor" in printed(command, "run", "portable.pt", "ones:3x4", "--kernels", "kernels.so", folder=folder)
    return command


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_a_wheel(version, tmp_path):
    [wheel] = RELEASE.glob(f"*-cp{version.replace('.', '')}-manylinux_2_28_x86_64.whl")
    command = install_and_try(ROOT / f"build-manylinux/python-{version}/bin/python", wheel, tmp_path)
    for file in (command, *tmp_path.glob("lib/python3.1?/site-packages/rushlight*/**/*.so*")):
        needs = printed("readelf", "--wide", "--dyn-syms", file)
        assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", needs))) <= 28 and "@GLIBCXX" not in needs


def test_the_source_distribution_has_all_that_a_build_reads():
    [archive] = RELEASE.glob("*.tar.gz")
    names = {name.partition("/")[2] for name in tarfile.open(archive).getnames()}  # noqa: SIM115
    tracked = printed("git", "ls-files", "CMakeLists.txt", "cmake", "include", "python", "src", folder=ROOT).split()
    assert set(tracked) <= names and not [name for name in names if name.startswith(("build", "dist", ".venv"))]


def test_a_source_install(tmp_path):
    """`./dev source-install` runs it, since it takes a whole build. pip has to bring its own CMake and Ninja."""
    (tools := tmp_path / "tools").mkdir()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith(("cmake", "ninja", "make", "gmake", "ccache", "pkg-config")):
            (tools / program.name).symlink_to(program)
    [archive] = RELEASE.glob("*.tar.gz")
    install_and_try(sys.executable, archive, tmp_path / "venv", env=os.environ | {"PATH": str(tools)})
    [runtime] = tmp_path.glob("venv/lib/*/site-packages/rushlight/lib/librushlight_runtime.so")
    assert runtime.stat().st_size < 5_000_000
