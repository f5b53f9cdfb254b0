import os
import tempfile

import pytest
import torch

os.environ["RUSHLIGHT_STRICT"] = "1"  # what PyTorch computes for us is not ours
_cache = tempfile.TemporaryDirectory(prefix="rushlight-tests-")
os.environ.setdefault("RUSHLIGHT_CACHE_DIR", _cache.name)


def pytest_collectstart(collector):
    """The layers among a test's parameters draw their weights when its file is imported."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
