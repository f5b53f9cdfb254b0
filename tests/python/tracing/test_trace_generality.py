"""What a trace need not assume: the order of keys, sizes that pass through a cache, and the like."""

import collections
import copy
import functools
import json
import random

import pytest
import torch
from support import assert_same, load_in_torch, saved
from torch import distributions, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from tracing_support import GUARD, check_trace, rand

import rushlight as jit

A, B = rand(2), rand(2)


@pytest.mark.parametrize("cls", [dict, collections.OrderedDict])
def test_keys_that_are_only_looked_up_may_come_in_any_order(cls):
    def difference(batch):
        return batch["a"] - batch.get("b") * len(batch) + ("c" in batch), batch

    check_trace(difference, cls(a=A, b=B), cls(b=A, a=B), fails=[cls(a=A, c=B), cls(a=A, b=B, c=B)])


def moved_to_the_end(batch):
    batch["b"] = batch.pop("b")
    return batch["a"]


@pytest.mark.parametrize(
    "function",
    [
        lambda batch: torch.cat(list(batch.values())),
        lambda batch: batch[next(iter(batch))],
        lambda batch: [batch[key] for key in reversed(batch)],
        lambda batch: {**batch},
        lambda batch: dict(batch),
        lambda batch: (lambda **named: [*named.values()])(**batch),
        lambda batch: [*copy.copy(batch).values()],
        lambda batch: batch[max(batch, key=len)],
        lambda batch: torch.utils._pytree.tree_leaves(batch),
        lambda batch: json.dumps(batch, default=lambda tensor: 0),
        jit.script(lambda batch: [*batch.values()]),
        moved_to_the_end,
    ],
)
def test_an_order_that_the_code_can_see_is_guarded(function):
    traced = jit.trace(lambda batch: function(batch), {"a": A, "b": B})
    with pytest.raises(jit.Error, match="the keys of `batch`"):
        traced({"b": B, "a": A})


def test_an_order_that_is_written_back_is_guarded():
    def extend(batches):
        batches.append(batches[0]["a"])

    with pytest.raises(jit.Error, match="the keys of"):
        jit.trace(extend, ([{"a": A, "b": B}],))([{"b": B, "a": A}])


def squashed(x):
    normal = distributions.Normal(x, x.exp())
    return distributions.TransformedDistribution(normal, [distributions.SigmoidTransform()])


@pytest.mark.parametrize(
    "policy",
    [
        lambda x: distributions.Categorical(logits=x),
        lambda x: distributions.Bernoulli(x.sigmoid()),
        lambda x: distributions.Independent(distributions.Normal(x, 2.0), 1),
        lambda x: distributions.Beta(x.exp(), 1.5),
        squashed,
    ],
)
def test_a_distribution_is_a_result(policy):
    traced, x = jit.trace(policy, rand(2, 3)), rand(4, 5).requires_grad_()
    actual, expected = traced(x), policy(x)
    traced(rand(1, 2))  # each call has an object of its own
    assert (type(actual), actual.batch_shape) == (type(expected), expected.batch_shape)
    value = expected.sample()
    scores = [each.log_prob(value) for each in (actual, expected)]
    assert_same(*((score, torch.autograd.grad(score.sum(), x)) for score in scores), strides=False)


def test_a_distribution_is_an_argument():
    traced = jit.trace(lambda d, x: d.log_prob(x), (distributions.Normal(A, 1.0), B))
    other = distributions.Normal(B, 3.0)
    assert_same(traced(other, A), other.log_prob(A))
    with pytest.raises(jit.Error, match=GUARD):
        traced(distributions.Laplace(B, 3.0), A)


@pytest.mark.parametrize("cell", [nn.RNN, nn.GRU, nn.LSTM])
def test_packed_sequences_of_other_sizes(cell):
    layer = cell(2, 3, bidirectional=True)

    def encode(x, lengths):
        output, state = layer(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(output)[0], state

    check_trace(encode, (rand(4, 2, 2), torch.tensor([4, 2])), (rand(6, 3, 2), torch.tensor([1, 5, 3])))


@pytest.mark.parametrize("size", [None, 2])
def test_sizes_pass_through_a_cache(size):
    @functools.lru_cache(size)
    def recipe(shape, first=1, group=1):
        if shape[1] % group:
            raise ValueError("it does not divide")
        return {"sizes": [first * shape[0] * shape[1] // group, group]}

    def regroup(x):
        return x.reshape(recipe(x.shape, group=2)["sizes"])

    regroup(rand(2, 4))
    check_trace(regroup, rand(2, 4), rand(3, 6), fails=[rand(2, 3)])
    assert [type(part) for part in recipe(torch.Size([2, 4]), group=2)["sizes"]] == [int, int]


@pytest.mark.parametrize(
    "make", [lambda n: torch.randn(n), lambda n: torch.randperm(n).tolist()[0], lambda n: random.random() * n]
)
def test_a_cache_that_makes_a_difference_is_kept(make):
    cached = functools.cache(lambda shape: make(shape[0]))

    def shift(x):
        return x + cached(x.shape)

    shift(rand(50))
    check_trace(shift, rand(50), rand(50), fails=[rand(3)])


def test_a_stale_answer_in_a_cache_is_kept():
    gain = [2]
    cached = functools.cache(lambda shape: shape[0] * gain[0])
    cached(A.shape)
    gain[0] = 3
    check_trace(lambda x: x * cached(x.shape), A, B, fails=[rand(3)])


def test_is_on_other_values_adds_no_guard():
    def total(*tensors):
        kind, other = type(A), type(B)
        return sum(tensors) if kind is other else tensors[0]

    traced = jit.trace(total, tuple(rand(2) for _ in range(20)))
    archive, is_portable = saved(traced)
    assert is_portable
    assert_same(load_in_torch(archive)(*[A] * 20), A * 20)
