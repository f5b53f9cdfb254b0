"""Takes SmolLM2 to one quantized file, with its tokenizer inside, and streams its answers. chat.cpp does that too.

python chat.py export chat.pt int4
python chat.py ask chat.pt "Why is the sky blue?"
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import rushlight as jit

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURN_START, TURN_END = 1, 2
CONTRACTIONS = ("'s", "'t", "'re", "'ve", "'m", "'ll", "'d")


def rotated(x: Tensor, angles: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.cat([low * angles.cos() - high * angles.sin(), high * angles.cos() + low * angles.sin()], -1)


class Layer(nn.Module):
    def __init__(self, width: int, hidden: int, head: int, key_heads: int, eps: float) -> None:
        super().__init__()
        self.head = head
        self.input_layernorm, self.post_attention_layernorm = nn.RMSNorm(width, eps), nn.RMSNorm(width, eps)
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(width, key_heads * head, bias=False) for _ in range(2))
        self.gate_proj, self.up_proj = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, angles: Tensor, cache: Tensor, start: int) -> Tensor:
        end, normed = start + x.size(0), self.input_layernorm(x)
        projections = (self.q_proj, self.k_proj, self.v_proj)
        q, k, v = (project(normed).unflatten(1, (-1, self.head)).transpose(0, 1) for project in projections)
        cache[0, :, start:end], cache[1, :, start:end] = rotated(k, angles), v
        keys, values = cache[0, :, :end], cache[1, :, :end]
        seen = F.scaled_dot_product_attention(rotated(q, angles), keys, values, is_causal=start == 0, enable_gqa=True)
        x = x + self.o_proj(seen.transpose(0, 1).flatten(1))
        normed = self.post_attention_layernorm(x)
        return x + self.down_proj(F.silu(self.gate_proj(normed)) * self.up_proj(normed))


class Llama(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        self.head, self.key_heads = width // config["num_attention_heads"], config["num_key_value_heads"]
        self.embed_tokens, self.norm = nn.Embedding(config["vocab_size"], width), nn.RMSNorm(width, eps)
        sizes = width, config["intermediate_size"], self.head, self.key_heads, eps
        self.layers = nn.ModuleList(Layer(*sizes) for _ in range(config["num_hidden_layers"]))
        self.register_buffer("rates", config["rope_theta"] ** (-torch.arange(0, self.head, 2) / self.head), False)

    def new_cache(self, length: int) -> list[Tensor]:
        return [torch.zeros(2, self.key_heads, length, self.head) for _ in range(len(self.layers))]

    def forward(self, tokens: Tensor, cache: list[Tensor], start: int) -> Tensor:
        """It takes a whole prompt, or else one token."""
        x = self.embed_tokens(tokens)
        angles = torch.arange(start, start + tokens.size(0))[:, None] * self.rates
        for index, layer in enumerate(self.layers):
            x = layer(x, angles, cache[index], start)
        return self.norm(x)

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.embed_tokens.weight)


def kind_of(letter: str) -> int:
    return 0 if letter.isspace() else 1 if letter.isalpha() else 2 if letter.isnumeric() else 3


def end_of_word(text: str, start: int) -> int:
    """A word is a contraction, a digit, a run of spaces, or a run of letters or of signs with the space before it."""
    for contraction in CONTRACTIONS:
        if text[start : start + len(contraction)] == contraction:
            return start + len(contraction)
    takes_space = text[start] == " " and start + 1 < len(text) and kind_of(text[start + 1]) % 2 == 1
    end = start + 2 if takes_space else start + 1
    kind = kind_of(text[end - 1])
    while kind != 2 and end < len(text) and kind_of(text[end]) == kind:
        end += 1
    return end - 1 if kind == 0 and start + 1 < end < len(text) and kind_of(text[end]) != 2 else end


def utf8(letter: str) -> list[int]:
    code = ord(letter)
    if code < 0x80:
        return [code]
    extra = 1 if code < 0x800 else 2 if code < 0x10000 else 3
    first = (0xFF80 >> extra) & 0xFF | code >> 6 * extra
    return [first] + [0x80 | code >> 6 * (extra - 1 - i) & 0x3F for i in range(extra)]


class Tokenizer(nn.Module):
    """Byte-pair encoding. The tables are tensors, which take far less memory than dicts."""

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        vocabulary, merges = description["model"]["vocab"], description["model"]["merges"]
        # The vocabulary writes each byte as a printable letter.
        plain = [byte for byte in range(256) if 32 < byte < 127 or (byte > 160 and byte != 173)]
        others = [byte for byte in range(256) if byte not in plain]
        byte_of = {chr(byte): byte for byte in plain} | {chr(256 + i): byte for i, byte in enumerate(others)}
        self.singles = [vocabulary.get(letter, 0) for letter in sorted(byte_of, key=byte_of.__getitem__)]
        words = sorted(vocabulary, key=vocabulary.get)
        self.register_buffer("bytes", torch.tensor([byte_of[c] for word in words for c in word], dtype=torch.uint8))
        self.register_buffer("starts", torch.tensor([0, *map(len, words)]).cumsum(0))
        parts = [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]
        table = sorted((vocabulary[a] << 32 | vocabulary[b], vocabulary[a + b]) for a, b in parts)
        self.register_buffer("pairs", torch.tensor([pair for pair, _ in table]))
        self.register_buffer("merged", torch.tensor([token for _, token in table]))
        self.code = self.bytes_due = 0

    def joined(self, left: int, right: int) -> int:
        """The token that they make, or 0. An earlier merge makes a lower one."""
        pair, low, high = left << 32 | right, 0, self.pairs.size(0) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if int(self.pairs[middle]) < pair else (low, middle)
        return int(self.merged[low]) if int(self.pairs[low]) == pair else 0

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        start = 0
        while start < len(text):
            end = end_of_word(text, start)
            word = [self.singles[byte] for letter in text[start:end] for byte in utf8(letter)]
            while True:
                best, place = 0, 0
                for i in range(len(word) - 1):
                    token = self.joined(word[i], word[i + 1])
                    if token > 0 and (best == 0 or token < best):
                        best, place = token, i
                if best == 0:
                    break
                word = [*word[:place], best, *word[place + 2 :]]
            tokens += word
            start = end
        return tokens

    def decode(self, token: int) -> str:
        """A letter whose bytes go on in the next token comes with that one."""
        text = ""
        for place in range(int(self.starts[token]), int(self.starts[token + 1])):
            byte = int(self.bytes[place])
            if self.bytes_due > 0 and byte >> 6 == 2:
                self.code, self.bytes_due = self.code << 6 | byte & 0x3F, self.bytes_due - 1
            else:
                self.bytes_due = 3 if byte >= 0xF0 else 2 if byte >= 0xE0 else 1 if byte >= 0xC0 else 0
                self.code = byte & 0x7F >> self.bytes_due
            if self.bytes_due == 0:
                text += chr(self.code if self.code < 0xD800 or 0xE000 <= self.code < 0x110000 else 0xFFFD)
        return text


class Chat(nn.Module):
    cache: list[Tensor]
    unread: list[int]

    def __init__(self, llama: Llama, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.llama, self.tokenizer = llama, tokenizer
        self.cache, self.unread, self.position, self.tokens_left = [], [], 0, 0

    @jit.export
    def ask(self, question: str, most_tokens: int = 200) -> None:
        encode = self.tokenizer.encode
        self.unread = [TURN_START, *encode("user\n" + question), TURN_END, *encode("\n")]
        self.unread += [TURN_START, *encode("assistant\n")]
        self.cache = self.llama.new_cache(len(self.unread) + most_tokens)
        self.position, self.tokens_left = 0, most_tokens

    @jit.export
    def next_piece(self, temperature: float = 0.0) -> str | None:
        """The text of one more token of the answer, or None at its end."""
        if self.tokens_left == 0:
            return None
        logits = self.llama.logits(self.llama(torch.tensor(self.unread), self.cache, self.position)[-1])
        token = int(torch.multinomial((logits / temperature).softmax(0), 1) if temperature > 0 else logits.argmax())
        self.position += len(self.unread)
        self.unread = [token]
        self.tokens_left = 0 if token == TURN_END else self.tokens_left - 1
        return None if token == TURN_END else self.tokenizer.decode(token)

    def forward(self, question: str, most_tokens: int = 200, temperature: float = 0.0) -> str:
        self.ask(question, most_tokens)
        answer = ""
        while (piece := self.next_piece(temperature)) is not None:
            answer += piece
        return answer


def pretrained(name: str = MODEL) -> Chat:
    """From a folder, or else from Hugging Face."""
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file

    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))
    config, tokenizer = (json.loads((folder / file).read_bytes()) for file in files[:2])
    llama, weights = Llama(config), load_file(folder / files[2])
    llama.load_state_dict({re.sub(r"model\.|self_attn\.|mlp\.", "", key): x for key, x in weights.items()})
    return Chat(llama, Tokenizer(tokenizer)).eval()


def export(chat: Chat, path: Path, weights: str) -> None:
    narrow = chat if weights == "float32" else jit.quantize(chat, weights)
    jit.freeze(jit.script(narrow)).save(path)


def stream(path: Path, question: str, temperature: float) -> None:
    chat = jit.load(path)
    chat.ask(question)
    while (piece := chat.next_piece(temperature)) is not None:
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["export", "ask"])
    parser.add_argument("file", type=Path)
    parser.add_argument("text", help="the question, or the weights: float32, bfloat16, float16, int8 or int4")
    parser.add_argument("--model", default=MODEL, help="a name at Hugging Face, or a folder")
    parser.add_argument("--seed", type=int, help="sample with this seed, and do not take the likeliest tokens")
    options = parser.parse_args()
    if options.action == "export":
        export(pretrained(options.model), options.file, options.text)
    else:
        torch.manual_seed(options.seed or 0)
        stream(options.file, options.text, 0.0 if options.seed is None else 0.7)
