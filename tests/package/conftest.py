"""These tests try the wheel that `./dev wheel` has built, in a new environment outside the checkout."""

import pytest
from installation import ROOT, Installation, run


@pytest.fixture(scope="session")
def wheel():
    wheels = list((ROOT / "dist").glob("rushlight-*.whl"))
    assert len(wheels) == 1, "run ./dev wheel first"
    return wheels[0]


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    return Installation(wheel, tmp_path_factory.mktemp("environment"))


@pytest.fixture(scope="session")
def examples(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    flags = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Wpedantic -Werror" for language in ("C", "CXX")]
    run("cmake", "-S", ROOT / "examples", "-B", folder, f"-DRushlight_DIR={installed.ask('--cmake-dir')}", *flags)
    run("cmake", "--build", folder, "--parallel", "2")
    return folder


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "kernels"))
