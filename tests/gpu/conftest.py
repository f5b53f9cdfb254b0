"""These tests run on the simulator, or with RUSHLIGHT_TEST_GPU=1 on a real GPU. They need a process of their own."""

import os
import tempfile

import pytest
import simulator

os.environ["RUSHLIGHT_STRICT"] = "1"
_scratch = tempfile.TemporaryDirectory(prefix="rushlight-tests-")
os.environ.setdefault("RUSHLIGHT_CACHE_DIR", _scratch.name)
if not os.environ.get("RUSHLIGHT_TEST_GPU"):
    os.environ["SIMULATOR_PTX_DIR"] = _scratch.name
    simulator.start()


def pytest_collection_modifyitems(items):
    """The assembler checks the kernels of all the other tests."""
    items.sort(key=lambda item: item.path.name == "test_assembler.py")


@pytest.fixture(autouse=True)
def _clean_gpu():
    import torch

    torch.manual_seed(0)
    torch._C._set_cudnn_allow_tf32(False)  # importing the operator database locks the public switch
    yield
    if simulator.is_running():
        # Even one that has been caught.
        faults, simulator.number("faults").value = simulator.number("faults").value, 0
        assert faults == 0, simulator.last_fault()
