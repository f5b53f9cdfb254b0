"""Scripted modules and steps under DistributedDataParallel. Run as a script, this file is one of the two processes."""

import datetime
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.nn  # before there is a process group, as in the example
import torch.nn.functional as F
from support import assert_same
from torch import distributed, nn

import rushlight as jit

PROCESSES = 2
SECONDS = 240
WRAPPER_OPTIONS = [{}, {"find_unused_parameters": True}, {"gradient_as_bucket_view": True}]
EXAMPLE = Path(__file__).parents[3] / "examples/train_distributed.py"
needs_gloo = pytest.mark.skipif(
    not (distributed.is_available() and distributed.is_gloo_available()), reason="PyTorch has no gloo"
)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6)
        self.extra, self.last = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x, deep):
        x = self.norm(self.first(x)).tanh()
        return self.last(self.extra(x) if deep else x)


def train(prepare, rank, skips_a_layer):
    """Each process starts from other weights and sees other data, and accumulates one batch without the other."""
    torch.manual_seed(rank)
    module = prepare(Branching())
    model = nn.parallel.DistributedDataParallel(module, find_unused_parameters=skips_a_layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    data = torch.Generator().manual_seed(rank)

    def backpropagate(deep):
        batch, labels = torch.randn(8, 4, generator=data), torch.randint(3, (8,), generator=data)
        loss = F.cross_entropy(model(batch, deep), labels)
        loss.backward()
        return loss.detach()

    losses = []
    for count in range(4):
        deep = not skips_a_layer or count > rank
        optimizer.zero_grad()
        with model.no_sync():
            backpropagate(deep)
        losses.append(backpropagate(deep))
        optimizer.step()
    weights = {name: parameter.detach() for name, parameter in module.named_parameters()}
    return {"losses": losses, "weights": weights, "buffers": dict(module.named_buffers())}


def whole_step(optimizer, model, batches, deep):
    optimizer.zero_grad()
    with model.no_sync():
        F.cross_entropy(model(batches[0][0], deep), batches[0][1]).backward()
    loss = F.cross_entropy(model(batches[1][0], deep=deep), batches[1][1])
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    total = loss.detach().clone()
    distributed.all_reduce(total)
    return loss.detach(), total / distributed.get_world_size(), norm


def train_by_steps(step, rank, options):
    torch.manual_seed(rank)
    module = Branching()
    model = nn.parallel.DistributedDataParallel(module, **options)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses = []
    for count in range(6):
        batches = [(torch.randn(8, 4), torch.randint(3, (8,))) for _ in range(2)]
        losses.append(step(optimizer, model, batches, "find_unused_parameters" not in options or count > rank + 1))
    weights = {name: parameter.detach() for name, parameter in module.named_parameters()}
    return {"losses": losses, "weights": weights, "buffers": dict(module.named_buffers())}


def work(rank, folder):
    distributed.init_process_group(
        "gloo",
        init_method=(folder / "meeting").as_uri(),
        rank=rank,
        world_size=PROCESSES,
        timeout=datetime.timedelta(seconds=SECONDS),
    )
    results = [[train(prepare, rank, skips) for skips in (False, True)] for prepare in (jit.script, lambda m: m)]
    for found, step in zip(results, (jit.script(whole_step), whole_step), strict=True):
        found += [train_by_steps(step, rank, options) for options in WRAPPER_OPTIONS]
    torch.save(results, folder / f"{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


def environment():
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}


@needs_gloo
def test_the_example_under_torchrun():
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={PROCESSES}", EXAMPLE]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as launcher:
        try:
            printed = launcher.communicate(timeout=SECONDS)[0]
        finally:
            launcher.terminate()  # which, unlike a kill, lets it end its workers
    assert launcher.returncode == 0
    loss, eager_loss, from_eager, among_processes = map(float, re.findall(r"\d+\.\d+", printed))
    assert loss == pytest.approx(eager_loss, abs=1e-4) and loss < 0.5  # guessing gives 0.69
    assert from_eager < 1e-4 and among_processes == 0


@needs_gloo
def test_two_processes_train_as_eager_does(tmp_path):
    commands = [[sys.executable, __file__, str(rank), tmp_path] for rank in range(PROCESSES)]
    workers = [subprocess.Popen(command, env=environment()) for command in commands]
    try:
        assert [worker.wait(SECONDS) for worker in workers] == [0] * PROCESSES
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    (first, first_eager), (second, second_eager) = [torch.load(tmp_path / f"{rank}.pt") for rank in range(PROCESSES)]
    assert_same(first, first_eager)
    assert_same(second, second_eager)
    for ours, theirs in zip(first, second, strict=True):
        assert ours["losses"] != theirs["losses"]
        torch.testing.assert_close(ours["weights"], theirs["weights"], rtol=0, atol=0)


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
