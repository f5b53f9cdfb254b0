"""Small models of other libraries, unchanged. `./dev test -m libraries` installs those and runs these."""

import pickle
import subprocess
import sys

import pytest
import torch
from benchmarks.contest import tensors_in
from benchmarks.library_models import MODELS
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import rushlight as jit

pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore")]

WITHOUT_PYTORCH = """
import pickle, sys
sys.modules["torch"] = None
import numpy, rushlight

def arrays_in(value):
    if isinstance(value, numpy.ndarray):
        return [value]
    parts = value.values() if hasattr(value, "values") else value or ()
    return [array for part in parts for array in arrays_in(part)]

model = rushlight.load(sys.argv[1])
results = [arrays_in(model(*arguments)) for arguments in pickle.load(sys.stdin.buffer)]
assert "libtorch" not in open("/proc/self/maps").read()
pickle.dump(results, sys.stdout.buffer)
"""


def run_without_pytorch(path, calls):
    given = pickle.dumps(tree_map_only(torch.Tensor, lambda x: x.detach().numpy(), calls))
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_PYTORCH, path], input=given)
    return [[torch.from_numpy(array) for array in arrays] for arrays in pickle.loads(printed)]


@pytest.mark.parametrize("name", MODELS)
def test_script_freeze_save_and_run_without_pytorch(name, tmp_path):
    model = MODELS[name]()
    calls = [model.inputs(size) for size in (1, 2)]
    results = {}
    # Eager comes last, so that it prepares nothing for the others.
    with torch.set_grad_enabled(model.takes_gradients):
        scripted = jit.script(model.module.eval())
        results["scripted"] = [scripted(*arguments) for arguments in calls]
        frozen = jit.freeze(scripted)
        results["frozen"] = [frozen(*arguments) for arguments in calls]
        frozen.save(tmp_path / "model.pt")
        results["saved"] = run_without_pytorch(tmp_path / "model.pt", calls)
        expected = tensors_in([model.module(*arguments) for arguments in calls])
    assert len(expected) >= len(calls)
    for stage, result in results.items():
        for got, want in zip(tensors_in(result), expected, strict=True):
            assert_close(got, want, rtol=0, atol=1e-4 * want.abs().max().item(), msg=f"{stage}: {{}}".format)
