"""What `explain` says of a call besides its launches."""

import json

import pytest
import torch

import rushlight as jit
from rushlight import _native

X = torch.ones(300, 100)
LOG = []


def block(x):
    y = x @ x.t()
    return y.softmax(-1)


def clamping(x):
    y = x * 2
    return y.clamp(max=y.mean().item())


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (block, X, None),
        (clamping, X, "reads a tensor's values"),
        (lambda x: x + torch.randn(100), X, None),
        (lambda x: x * 2 if x.sum() > 0 else -x, X, None),
        (lambda x: (LOG.append(1), x * 2), X, "changes Python's objects"),
        (block, X.clone().requires_grad_(), "records gradients"),
    ],
)
def test_it_says_whether_warm_calls_are_replayed(function, argument, reason):
    compiled = jit.script(function)
    report, before = jit.explain(compiled, argument), _native.replayed_calls()
    for _ in range(6):
        compiled(argument)
    assert (_native.replayed_calls() > before) == (reason is None) == (report.replay_obstacle is None)
    assert (reason or "are replayed") in str(report).splitlines()[1]


def test_an_obstacle_has_its_line():
    obstacle = jit.explain(jit.script(clamping), X).replay_obstacle
    assert (obstacle.file, obstacle.line) == (__file__, clamping.__code__.co_firstlineno + 2)


def test_the_summary_adds_up_by_kind_and_by_line():
    report = jit.explain(jit.script(block), X)
    _, by_kind, by_line, table = str(report).split("\n\n")
    for summary in (by_kind, by_line):
        assert sum(int(row.split()[2]) for row in summary.splitlines()[1:]) == len(report.kernels)
    assert "matmul" in by_kind
    assert "y = x @ x.t()" in by_line
    assert len(table.splitlines()) == len(report.kernels) + 1


def test_the_timeline_has_each_launch(tmp_path):
    report = jit.explain(jit.script(block), X)
    report.write_timeline(tmp_path / "call.json")
    events = json.loads((tmp_path / "call.json").read_text())["traceEvents"]
    assert [(event["cat"], event["dur"]) for event in events] == [
        (each.kind, 1e6 * each.seconds) for each in report.kernels
    ]
    assert events[-1]["ts"] == pytest.approx(sum(event["dur"] for event in events[:-1]))
