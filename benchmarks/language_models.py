"""A small transformer that generates text, and one that learns to."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.wide = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        seen = F.scaled_dot_product_attention(q, keys, values, is_causal=x.size(1) > 1)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        return x + self.wide(self.norms[1](x)), keys, values


class Decoder(nn.Module):
    """Greedy generation, with a cache of keys and values that grows in every step."""

    def __init__(self, width: int, layers: int, words: int) -> None:
        super().__init__()
        self.heads = width // 64
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        self.blocks = nn.ModuleList(Block(width, self.heads) for _ in range(layers))

    def forward(self, tokens: Tensor) -> Tensor:
        empty = torch.zeros(tokens.size(0), self.heads, 0, 64, device=tokens.device)
        cache = [(empty, empty) for _ in range(len(self.blocks))]
        confidence = []
        for _ in range(24):
            x = self.embed(tokens)
            for i, block in enumerate(self.blocks):
                x, keys, values = block(x, cache[i][0], cache[i][1])
                cache[i] = (keys, values)
            score, tokens = self.head(x[:, -1:]).max(-1)
            confidence.append(score)
            if bool((tokens == 0).all()):
                break
        return torch.cat(confidence, 1)


class NextWord(nn.Module):
    def __init__(self, width: int, words: int) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(words, width), nn.Linear(width, words)
        self.blocks = nn.ModuleList(Block(width, width // 64) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed(tokens)
        empty = x.new_zeros(x.size(0), x.size(2) // 64, 0, 64)
        for block in self.blocks:
            x = block(x, empty, empty)[0]
        return self.head(x).flatten(0, 1).log_softmax(-1)
