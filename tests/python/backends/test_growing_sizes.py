"""Graphs that come with a new size in every call, as when text is generated, and so are cut into stages."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import assert_same
from torch import nn

import rushlight as jit

WIDTH, HEADS, LONGEST = 32, 4, 12


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.register_buffer("cache", torch.zeros(2, HEADS, LONGEST, WIDTH // HEADS))
        self.register_buffer("grown", torch.zeros(2, HEADS, 0, WIDTH // HEADS))
        self.register_buffer("mask", torch.randn(LONGEST, LONGEST))

    def forward(self, x, position: int, grows: bool):
        parts = self.qkv(self.norm(x)).view(3, HEADS, 1, -1)
        if grows:
            self.grown = seen = torch.cat([self.grown, parts[1:]], 2)
        else:
            self.cache[:, :, position : position + 1] = parts[1:]
            seen = self.cache[:, :, : position + 1]
        scores = parts[0] @ seen[0].transpose(1, 2) + self.mask[position, : position + 1]
        # What is written later must not change what was read before.
        before = self.cache[0, 0, 0].clone()
        self.cache[0, 0, 0] += 0.01
        return x + self.out((scores.softmax(-1) @ seen[1]).view(1, -1)) + before.sum()


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.places = nn.Embedding(50, WIDTH), nn.Parameter(torch.randn(LONGEST, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, token, position: int, grows: bool):
        x = self.embed(token) + self.places[position]
        notes = torch.zeros(3, WIDTH)
        for index, block in enumerate(self.blocks):
            notes[index] = x[0]
            x = block(x, position, grows)
        return F.linear(x, self.embed.weight), notes, torch.ones(position + 1)


@pytest.mark.parametrize("grows", [False, True], ids=["written in place", "grown by cat"])
@pytest.mark.parametrize("prepare", [lambda module: module, jit.freeze], ids=["scripted", "frozen"])
def test_each_step_agrees_with_eager(prepare, grows):
    model = Decoder().eval().requires_grad_(False)
    compiled = prepare(jit.script(copy.deepcopy(model)))
    for position in range(LONGEST):
        token = torch.randint(50, (1,))
        # A call that comes again is replayed, stage by stage.
        for _ in range(1 if grows or position != 7 else 5):
            assert_same(compiled(token, position, grows), model(token, position, grows))
    with pytest.raises(IndexError):
        compiled(token + 50, LONGEST - 2, grows)


def test_a_new_length_plans_only_what_has_changed():
    compiled, token = jit.freeze(jit.script(Decoder().eval())), torch.tensor([3])
    planned = []
    for position in range(LONGEST - 2):
        before = jit._native.nodes_planned()
        compiled(token, position, False)
        planned.append(jit._native.nodes_planned() - before)
    assert 3 * planned[-1] < planned[2]
