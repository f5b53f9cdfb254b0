"""SmolLM2 with each kind of weights: its file, its perplexity, the command's memory, and how fast weights are read."""

import copy
import re
import shutil
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from examples import chat
from torch import Tensor, nn

import rushlight as jit

from .processes import cost_of, scratch_folder

FORMATS = ["float32", "bfloat16", "int8", "int4"]
MANUAL = Path(__file__).resolve().parent.parent / "docs"
PAGES = ["tutorial.md", "choosing.md", "training.md", "objects.md", "reliability.md", "tracing.md"]
PASSAGE_TOKENS = 512
QUESTION = "Write a long story about a lighthouse."
MIB = 2**20


def passages_of(tokenizer: chat.Tokenizer) -> Tensor:
    """The prose of our own manual, which the model cannot have seen."""
    text = re.sub(r"(?s)```.*?```", "", "".join((MANUAL / page).read_text() for page in PAGES))
    paragraphs = [" ".join(part.split()) for part in text.split("\n\n") if part[:1].isalpha()]
    tokens = tokenizer.encode("\n\n".join(paragraphs))
    return torch.tensor(tokens).unfold(0, PASSAGE_TOKENS, PASSAGE_TOKENS)


class Scorer(nn.Module):
    def __init__(self, llama: chat.Llama) -> None:
        super().__init__()
        self.llama = llama

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.llama(tokens[:-1], self.llama.new_cache(tokens.size(0)), 0)
        return F.cross_entropy(self.llama.logits(states), tokens[1:])


def perplexity(llama: chat.Llama, passages: Tensor) -> float:
    scorer = jit.freeze(jit.script(Scorer(llama).eval()))
    return float(torch.stack([scorer(tokens) for tokens in passages]).mean().exp())


def plainly_rounded(llama: chat.Llama) -> chat.Llama:
    """Each group of 32 goes to the nearest of 16 levels from its least to its greatest weight."""
    llama = copy.deepcopy(llama)
    for groups in (weight.view(-1, 32) for weight in llama.parameters() if weight.dim() == 2):
        least, most = groups.aminmax(dim=1, keepdim=True)
        step = (most - least) / 15
        groups.copy_(((groups - least) / step).round() * step + least)
    return llama


def seconds_of(work: Callable[[], object], runs: int = 15) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def row_bandwidth(weights: str) -> float:
    """GB/s, for products with one row whose weights are far larger than the caches."""
    layers = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(16))).eval()
    layers = layers if weights == "float32" else jit.quantize(layers, weights)
    size = sum(x.nbytes for x in layers.state_dict().values())
    return size / seconds_of(partial(jit.freeze(jit.script(layers)), torch.randn(1, 4096))) / 1e9


def memory_bandwidth() -> float:
    """GB/s, by the fastest way that PyTorch has to read an array."""
    array, row = torch.ones(2**14, 2**14), torch.ones(2**14)
    return float(array.nbytes / min(map(seconds_of, (array.sum, array.amax, partial(torch.mv, array, row)))) / 1e9)


def tokens_a_second(path: Path) -> float:
    model = jit.load(path)
    model.ask(QUESTION, 128)
    return 1 / seconds_of(model.next_piece, 100)


def measure(options: Namespace) -> dict[str, dict[str, float]]:
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    model = chat.pretrained()
    passages, bandwidth = passages_of(model.tokenizer), memory_bandwidth()
    table = {"plain int4": {"perplexity": perplexity(plainly_rounded(model.llama), passages)}}
    print(f"PyTorch reads memory at {bandwidth:.1f} GB/s. Plain rounding to int4 has {table['plain int4']}")
    for weights in FORMATS:
        with scratch_folder() as folder:
            chat.export(model, path := folder / "chat.pt", weights)
            command = shutil.which("rushlight"), "run", path, QUESTION, 100
            table[weights] = {
                "file, MiB": path.stat().st_size / MIB,
                "peak, MiB": cost_of(*command, threads=options.threads).peak_mib,
                "tokens/s": tokens_a_second(path),
            }
        narrow = model.llama if weights == "float32" else jit.quantize(model.llama, weights)
        table[weights] |= {"perplexity": perplexity(narrow, passages), "share": row_bandwidth(weights) / bandwidth}
        figures = (f"{title} {figure:.2f}" for title, figure in table[weights].items())
        print(f"{weights:9}", *figures, sep="   ", flush=True)
    return table
