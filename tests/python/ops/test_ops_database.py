"""A sample of PyTorch's own operator tests. operator_database.py runs them all."""

import pytest
import torch
from operator_database import CAPTURES, ENTRIES, compare, compare_altered, compare_errors

pytestmark = pytest.mark.filterwarnings("ignore")


def entries(names):
    return pytest.mark.parametrize("name", names.split())


@entries("""
    addmm cumsum cummax div.floor_rounding einsum gather index_put kthvalue masked_scatter mode nonzero remainder roll
    scatter_reduce.amax searchsorted sort sum_to_size topk unique var_mean where nn.functional.conv2d
    nn.functional.pad.reflect nn.functional.interpolate.bicubic nn.functional.max_pool2d nn.functional.group_norm
""")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.bool], ids=str)
def test_values(name, dtype):
    assert compare(ENTRIES[name], dtype, samples=slice(0, 12, 3)) or dtype not in ENTRIES[name].supported_dtypes("cpu")


@entries("""
    ldexp sinh linalg.multi_dot linalg.norm.subgradients_at_zero nn.functional.conv_transpose3d nn.functional.conv3d
    nn.functional.grid_sample nn.functional.embedding_bag nn.functional.cross_entropy nn.functional.layer_norm
""")
def test_gradients(name):
    assert compare(ENTRIES[name], gradients=True, samples=slice(0, 9, 2))


@entries("cholesky_solve cov norm nn.functional.pdist pow")
def test_gradients_to_the_last_digits(name):
    assert compare(ENTRIES[name], torch.float64, gradients=True, samples=slice(2, 20, 3))


@entries("cdist norm tensordot H mH gradient nn.functional.interpolate.bilinear")
def test_saved_traces_run_in_torch(name):
    assert compare(ENTRIES[name], samples=slice(0, 9, 3), capture=CAPTURES["torch.jit"])


@entries("addmm baddbmm linalg.norm masked.prod sort split split.list_args nn.functional.interpolate.bilinear")
def test_traces_saved_without_pytorch_run_in_torch(name):
    assert compare(ENTRIES[name], samples=slice(0, 9, 3), capture=CAPTURES["saved alone"])


@entries("""
    cov diag gradient index_add kthvalue masked_fill multinomial nn.functional.avg_pool2d nn.functional.conv1d
    nn.functional.embedding nn.functional.group_norm nn.functional.max_pool3d reshape roll scatter
""")
def test_calls_that_must_raise(name):
    assert compare_errors(ENTRIES[name])


@entries("""
    addr cdist H sum_to_size nn.functional.avg_pool3d nn.functional.huber_loss nn.functional.soft_margin_loss
    nn.functional.group_norm
""")
def test_altered_calls_raise_or_agree(name):
    assert compare_altered(ENTRIES[name], slice(1, 4))
