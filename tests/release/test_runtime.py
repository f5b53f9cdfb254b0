"""The runtime as it is shipped, which `./dev runtime` builds."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LIBRARY = next((ROOT / "build-runtime/installed").glob("lib*/librushlight_runtime.so"))


def test_it_is_under_five_megabytes():
    assert LIBRARY.stat().st_size < 5_000_000


@pytest.mark.parametrize(("suffix", "table"), [(".so", "--dynamic"), (".a", "--extern-only")])
def test_it_shows_only_the_public_interface(suffix, table):
    printed = subprocess.check_output(["nm", "-Cg", table, "--defined-only", LIBRARY.with_suffix(suffix)], text=True)
    symbols = re.findall(r"^\w+ \w (.*)", printed, re.MULTILINE)
    assert len(symbols) > 100
    assert [name for name in symbols if not re.search(r"(^| )rushlight(_|::)", name)] == []


def test_it_passes_the_tests_of_deployment():
    command = sys.executable, "-m", "pytest", ROOT / "tests/python/deployment"
    subprocess.run(command, env=os.environ | {"RUSHLIGHT_TESTED_RUNTIME": str(LIBRARY.parent)}, check=True)
