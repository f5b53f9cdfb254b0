"""The files to publish, which `./dev wheel --all` builds."""

import re
import subprocess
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


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_a_wheel(version, tmp_path):
    [wheel] = RELEASE.glob(f"*-cp{version.replace('.', '')}-manylinux_2_28_x86_64.whl")
    printed(ROOT / f"build-manylinux/python-{version}/bin/python", "-m", "venv", tmp_path)
    printed(tmp_path / "bin/pip", "install", "-q", wheel)
    (tmp_path / "portable.pt").symlink_to(ROOT / "tests/archives/2/portable.pt")
    assert printed(tmp_path / "bin/python", "-c", PROGRAM, folder=tmp_path).split() == ["3.0", "refused"]
    command = tmp_path / "bin/rushlight"
    assert "tensor" in printed(command, "run", "portable.pt", "ones:3x4", "--kernels", "kernels.so", folder=tmp_path)
    for file in (command, *tmp_path.glob("lib/python3.1?/site-packages/rushlight*/**/*.so*")):
        needs = printed("readelf", "--wide", "--dyn-syms", file)
        assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", needs))) <= 28 and "@GLIBCXX" not in needs


def test_the_source_distribution_has_all_that_a_build_reads():
    [archive] = RELEASE.glob("*.tar.gz")
    names = {name.partition("/")[2] for name in tarfile.open(archive).getnames()}  # noqa: SIM115
    tracked = printed("git", "ls-files", "CMakeLists.txt", "cmake", "include", "python", "src", folder=ROOT).split()
    assert set(tracked) <= names and not [name for name in names if name.startswith(("build", "dist", ".venv"))]
