"""Bags of embeddings, packed sequences and the fused transformer operators, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from samples import cases, sample
from support import check, check_raises
from torch import nn

LENGTHS = torch.tensor([4, 2, 2])
TOKENS = torch.tensor([1, 4, 4, 0, 2, 3, 1, 0])


@cases(
    lambda w, mode: F.embedding_bag(TOKENS, w, torch.tensor([0, 3, 3, 7]), mode=mode),
    lambda w, mode: F.embedding_bag(TOKENS.view(4, 2), w, mode=mode, padding_idx=-1),
    lambda w, mode: F.embedding_bag(TOKENS, w, torch.tensor([0, 1, 8]), mode=mode, include_last_offset=True),
    lambda w, mode: F.embedding_bag(TOKENS.view(2, 4), w, mode="sum", per_sample_weights=w[:2, :4]),
)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(function, mode):
    check(function, sample(5, 6), mode)


@cases(
    lambda x: torch._pack_padded_sequence(x, LENGTHS, False),
    lambda x: torch._pad_packed_sequence(*torch._pack_padded_sequence(x.transpose(0, 1), LENGTHS, True), True, 2, 6),
    lambda x: nn.utils.rnn.pad_sequence([x[0], x[1, :1], x[2, :2]], True, -1.0, "left"),
)
def test_packing(function):
    check(function, sample(5, 3, 2))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_on_packed_data(kind):
    weights = [weight.detach() for weight in kind(2, 4, 2, bidirectional=True).parameters()]
    run = {nn.LSTM: torch.lstm, nn.GRU: torch.gru, nn.RNN: torch.rnn_tanh}[kind]
    state = (sample(4, 3, 4), sample(4, 3, 4, seed=1)) if kind is nn.LSTM else sample(4, 3, 4)
    packed = torch._pack_padded_sequence(sample(5, 3, 2), LENGTHS, False)
    check(lambda *args: run(*args, True, 2, 0.0, False, True), *packed, state, weights)


def test_packed_sequences_in_any_order():
    def run(layer, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, state = layer(packed)
        return nn.utils.rnn.pad_packed_sequence(output, batch_first=True), state

    layer = nn.LSTM(2, 3, bidirectional=True).requires_grad_(False)
    check(lambda x, lengths: run(layer, x, lengths), sample(3, 5, 2), torch.tensor([2, 5, 1]))


@pytest.mark.parametrize("mask_type", [None, 0, 1, 2])
def test_fused_transformer_operators(mask_type):
    shape = {None: (1,), 0: (5, 5), 1: (3, 5), 2: (3, 2, 5, 5)}[mask_type]
    mask = None if mask_type is None else sample(*shape, dtype=torch.bool) & (torch.arange(5) > 0)
    weights = [weight.detach() for weight in nn.TransformerEncoderLayer(8, 2, 6).parameters()]
    attention, feed, norms = weights[:4], weights[4:8], weights[8:]
    x = sample(3, 5, 8) / 4
    for flag in (False, True):
        arguments = x, x + 1, x * 2, 8, 2, *attention, mask, True, flag, mask_type
        check(lambda *args: torch._native_multi_head_attention(*args), *arguments)
        arguments = x, 8, 2, *attention, flag, flag, 1e-5, *norms, *feed, mask, mask_type
        check(lambda *args: torch._transformer_encoder_layer_fwd(*args), *arguments)


@cases(
    lambda x: torch._pack_padded_sequence(x, LENGTHS.flip(0), False),
    lambda x: torch._pack_padded_sequence(x, LENGTHS - 2, False),
    lambda x: F.embedding_bag(TOKENS, x[0], torch.tensor([0, 2])),
    lambda x: F.embedding_bag(TOKENS, x[:, 0], torch.tensor([1, 2])),
)
def test_errors(function):
    check_raises(function, sample(5, 3, 2))
