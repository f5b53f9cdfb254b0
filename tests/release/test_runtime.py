"""The runtime as it is shipped, which `./dev runtime` builds."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
LIBRARY = next((ROOT / "build-runtime/installed").glob("lib*/librushlight_runtime.so"))


def test_it_is_under_five_megabytes():
    assert LIBRARY.stat().st_size < 5_000_000


def test_it_shows_only_the_public_interface():
    symbols = subprocess.check_output(["nm", "-DC", "--defined-only", LIBRARY], text=True).splitlines()
    assert len(symbols) > 100
    assert [line for line in symbols if not re.match(r"\w+ \w (.* for )?rushlight(_|::)", line)] == []


def test_it_passes_the_tests_of_deployment():
    command = sys.executable, "-m", "pytest", ROOT / "tests/python/deployment"
    subprocess.run(command, env=os.environ | {"RUSHLIGHT_TESTED_RUNTIME": str(LIBRARY.parent)}, check=True)
