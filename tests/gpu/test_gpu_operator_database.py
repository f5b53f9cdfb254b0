"""A sample of PyTorch's operator database. `./dev check gpu_operator_database` runs it all."""

import pytest
import torch

pytest.importorskip("expecttest")

from gpu_operator_database import on_gpu
from operator_database import ENTRIES, compare

FUNCTIONS = """
    adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d conv1d conv2d conv_transpose2d cross_entropy embedding
    embedding_bag gelu grid_sample group_norm interpolate.bilinear layer_norm linear max_pool1d pad.reflect softplus
"""
OTHERS = """
    acosh addmm amax atan2 baddbmm cat clamp cumprod cumsum digamma div.floor_rounding einsum erfinv flip fmod gather
    index_add index_put index_select lgamma log_softmax logsumexp masked_select matmul pow prod remainder roll
    scatter_reduce.amax scatter_reduce.prod sinh take_along_dim tan tril var_mean where
"""
NAMES = OTHERS.split() + [f"nn.functional.{name}" for name in FUNCTIONS.split()]
EXACT = ["amin", "sum", "cat", "flip", "gather", "index_put", "nonzero", "scatter_reduce.amax", "where"]


@pytest.mark.parametrize("name", NAMES)
def test_results_and_gradients(name):
    assert compare(ENTRIES[name], torch.float32, True, slice(0, 12, 3), on_gpu) > 0


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool])
@pytest.mark.parametrize("name", EXACT)
def test_other_dtypes(name, dtype):
    assert compare(ENTRIES[name], dtype, False, slice(4), on_gpu) > 0
