"""The calls that hard_values.py tries. An entry takes a dtype and a count, and gives functions with their arguments."""

import functools
import itertools
import random

import torch
import torch.nn.functional as F
from operator_database import ARBITRARY, ENTRIES, tensors_in
from torch.testing._internal.opinfo.core import BinaryUfuncInfo

MOST_ELEMENTS = 5000


def from_database(op, dtype, count):
    if dtype not in op.supported_dtypes("cpu"):
        return []
    gradients = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    calls, state = [], random.getstate()
    for sample in itertools.islice(op.sample_inputs("cpu", dtype, requires_grad=gradients), 60):
        arguments = (sample.input, *sample.args), sample.kwargs
        sizes = [x.numel() if x.layout == torch.strided else 0 for x in tensors_in(arguments)]
        if sizes and 0 < min(sizes) <= max(sizes) <= MOST_ELEMENTS and not sample.kwargs.get("dropout_p"):
            calls.append((op.op, arguments))
    random.setstate(state)  # the database seeds it for each sample
    torch.manual_seed(random.getrandbits(32))
    random.shuffle(calls)
    return sorted(calls, key=lambda call: all(x.numel() == 1 for x in tensors_in(call[1])))[:count]


def with_shapes(function, *shapes):
    """A shape in a list is that of a mask."""

    def calls(dtype, count):
        tensors = [
            torch.rand(shape) > 0.3 if isinstance(shape, list) else torch.randn(shape, dtype=dtype, requires_grad=True)
            for shape in shapes
        ]
        return [(function, (tuple(tensors), {}))]

    return calls


def running_statistics(x):
    mean, variance = torch.zeros(x.size(1), dtype=x.dtype), torch.zeros(x.size(1), dtype=x.dtype)
    return F.batch_norm(x, mean, variance, training=True), mean, variance


HEADS = (1, 2, 6, 8)

# The database's samples are too small for a sum to drift, and few have masks.
LAYERS = {
    "long sum": with_shapes(lambda x, y: (x.sum(0), y.sum(1), x.sum()), (4000, 9), (9, 4000)),
    "long mean": with_shapes(lambda x: (x.mean(0), x.mean((0, 2)), x.mean(2)), (60, 9, 60)),
    "long var": with_shapes(lambda x: torch.var_mean(x, 0), (4000, 9)),
    "long std": with_shapes(lambda x: x.std(1), (3, 4000)),
    "long norm": with_shapes(lambda x: x.norm(dim=0), (4000, 9)),
    "long cumsum": with_shapes(lambda x: x.cumsum(0), (4000, 2)),
    "long cov": with_shapes(torch.cov, (3, 4000)),
    "long softmax": with_shapes(lambda x: x.softmax(1), (3, 4000)),
    "long log_softmax": with_shapes(lambda x: x.log_softmax(0), (4000, 3)),
    "long mse_loss": with_shapes(F.mse_loss, (4000,), (4000,)),
    "long layer_norm": with_shapes(lambda x, w, b: F.layer_norm(x, (4000,), w, b), (3, 4000), (4000,), (4000,)),
    "long rms_norm": with_shapes(lambda x: F.rms_norm(x, (4000,), eps=1e-6), (3, 4000)),
    "long group_norm": with_shapes(lambda x: F.group_norm(x, 2), (2, 4, 40, 40)),
    "long instance_norm": with_shapes(F.instance_norm, (2, 2, 60, 60)),
    "long batch_norm": with_shapes(running_statistics, (4000, 9)),
    "attention with a mask": with_shapes(F.scaled_dot_product_attention, HEADS, HEADS, HEADS, [6, 6]),
    "attention with a bias": with_shapes(F.scaled_dot_product_attention, (2, 6, 8), (2, 5, 8), (2, 5, 4), (6, 5)),
    "causal attention": with_shapes(lambda q, v: F.scaled_dot_product_attention(q, q, v, is_causal=True), HEADS, HEADS),
    "relu cell": with_shapes(lambda x, h, w: torch.rnn_relu_cell(x, h, w, w), (3, 4), (3, 4), (4, 4)),
    "gru cell": with_shapes(lambda x, h, w: torch.gru_cell(x, h, w, w), (3, 4), (3, 4), (12, 4)),
    "lstm cell": with_shapes(lambda x, h, w: torch.lstm_cell(x, (h, h), w, w), (3, 4), (3, 4), (16, 4)),
    "smoothed cross_entropy": with_shapes(
        lambda x: F.cross_entropy(x, torch.arange(6) - 1, ignore_index=-1, label_smoothing=0.1), (6, 40)
    ),
    "pooled relu": with_shapes(lambda x: F.max_pool2d(x.relu(), 3, 2, 1), (2, 3, 9, 9)),
    "weight_norm": with_shapes(torch._weight_norm, (4, 30), (4, 1)),
    "saturated probabilities": with_shapes(
        lambda z, y: F.binary_cross_entropy((z * 4).sigmoid(), y.sigmoid(), reduction="none"), (40,), (40,)
    ),
}

SCALARS = (0.1, 3, 65536.0, 1e-8, -1e9)


def with_scalars(function, dtype, count):
    """A number, or a float32 tensor with no dimensions, on either side."""
    x = torch.randn(40, dtype=dtype, requires_grad=True)
    operands = [form(value) for value in SCALARS for form in (lambda value: value, torch.tensor)]
    pairs = [pair for operand in operands for pair in ((x, operand), (operand, x))]
    return [(function, (pair, {})) for pair in random.sample(pairs, min(len(pairs), 7 * count))]


SCALAR_FUNCTIONS = {
    **{name: op.op for name, op in ENTRIES.items() if isinstance(op, BinaryUfuncInfo) and not name.startswith("_")},
    "a + b": lambda a, b: a + b,
    "a - b": lambda a, b: a - b,
    "a * b": lambda a, b: a * b,
    "a / b": lambda a, b: a / b,
    "a // b": lambda a, b: a // b,
    "a % b": lambda a, b: a % b,
    "a ** b": lambda a, b: a**b,
    "a < b": lambda a, b: a < b,
    "add with alpha": lambda a, b: torch.add(a, a.flip(0), alpha=b),
    "addcmul with a scalar": lambda a, b: torch.addcmul(a, a.flip(0), b),
    "addcdiv with a value": lambda a, b: torch.addcdiv(a, a.flip(0), a, value=b),
    "lerp with a scalar": lambda a, b: torch.lerp(a, a.flip(0), b),
    "where with a scalar": lambda a, b: torch.where(a > 0, a, b),
    "masked_fill with a scalar": lambda a, b: a.masked_fill(a > 0, b),
}

FAMILIES = {
    "layers": LAYERS,
    "database": {
        name: functools.partial(from_database, op)
        for name, op in ENTRIES.items()
        if not any(word in op.name for word in ARBITRARY) and not op.name.endswith("normal")
    },
    "scalars": {name: functools.partial(with_scalars, function) for name, function in SCALAR_FUNCTIONS.items()},
}
