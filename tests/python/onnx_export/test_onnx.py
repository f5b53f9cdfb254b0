"""Export to ONNX: whole models, control flow, writes, the signature, and what is refused."""

import io
import subprocess
import sys
from collections import namedtuple

import pytest
import torch
import torch.nn.functional as F
from onnx_support import Exported, check, onnxruntime
from torch import nn

import rushlight as jit


def calibrated(model, *shape):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, *shape))
    return model.eval()


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(True))

        self.down = nn.ModuleList([block(3, 4), block(4, 8), block(8, 8)])
        self.up = nn.ModuleList([block(16, 4), block(8, 2)])

    def forward(self, x):
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for stage in self.up:
            skip = skips.pop()
            x = F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True)
            rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
            x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
            x = stage(torch.cat([skip, x], 1))
        return x


class LoopedLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_input, self.from_state = nn.Linear(4, 16), nn.Linear(4, 16)

    def forward(self, steps):
        hidden = cell = torch.zeros_like(steps[0])
        outputs = []
        for t in range(steps.size(0)):
            enter, keep, fresh, leave = (self.from_input(steps[t]) + self.from_state(hidden)).chunk(4, 1)
            cell = keep.sigmoid() * cell + enter.sigmoid() * fresh.tanh()
            hidden = leave.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs)


class Encoder(nn.Module):
    """A BERT's layers and habits."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 8), nn.Embedding(32, 8)
        self.register_buffer("positions", torch.arange(32)[None])
        self.project, self.norm = nn.Linear(8, 24), nn.LayerNorm(8)
        self.feed = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(), nn.Linear(16, 8))

    def forward(self, tokens, mask):
        x = self.words(tokens)
        x += self.places(self.positions[:, : tokens.size(1)])
        q, k, v = (part.view(*x.shape[:2], -1, 4).transpose(1, 2) for part in self.project(x).chunk(3, -1))
        bias = (1.0 - mask[:, None, None].to(x.dtype)) * torch.finfo(x.dtype).min
        seen = (q @ k.mT / q.size(-1) ** 0.5 + bias).softmax(-1) @ v
        x = self.norm(x + seen.transpose(1, 2).contiguous().view(x.shape))
        return {"hidden": x + self.feed(x), "pooled": x[:, 0].tanh()}


def sentences(batch, length):
    return torch.randint(50, (batch, length)), (torch.arange(length) < torch.randint(1, length + 1, (batch, 1))).long()


def reloaded(compiled):
    return jit.load(io.BytesIO(compiled.save_to_buffer()))


FORMS = {
    "script": lambda model, _: jit.script(model),
    "trace": jit.trace,
    "frozen": lambda model, _: jit.freeze(jit.script(model)),
    "loaded": lambda model, example: reloaded(jit.trace(model, example)),
}


@pytest.mark.parametrize("capture", ["script", "trace"])
def test_resnet18(capture):
    model = calibrated(pytest.importorskip("torchvision").models.resnet18(num_classes=5), 3, 64, 64)
    exported = check(model, (1, 3, 32, 32), (2, 3, 45, 70), capture=capture, check=False)
    assert exported.shapes == [["input_0", 3, "input_2", "input_3"]]
    assert set(exported.operators) <= {
        *("Conv", "BatchNormalization", "Relu", "MaxPool", "Add", "GlobalAveragePool", "MatMul"),
        *("Shape", "Concat", "Reshape", "Identity"),
    }


@pytest.mark.parametrize("form", FORMS)
def test_unet(form):
    model, example = calibrated(UNet(), 3, 8, 8), torch.randn(1, 3, 8, 8)
    Exported(FORMS[form](model, example), example).check(model, torch.randn(2, 3, 13, 18))


@pytest.mark.parametrize("form", FORMS)
def test_encoder(form):
    model, example = Encoder().eval(), sentences(2, 5)
    exported = Exported(FORMS[form](model, example), example)
    assert [output.name for output in exported.session.get_outputs()] == ["hidden", "pooled"]
    exported.check(model, *sentences(3, 11))
    exported.check(model, *sentences(1, 1))


def test_a_loop_over_time_stays_a_loop():
    assert "Loop" in check(LoopedLSTM(), (3, 2, 4), (9, 5, 4), (1, 1, 4)).operators


def test_a_traced_loop_fixes_its_axis():
    model, example = LoopedLSTM(), torch.randn(3, 2, 4)
    exported = Exported(jit.trace(model, example), example)
    assert exported.shapes == [[3, "input_1", 4]]
    [warning] = exported.warnings
    assert "axis 0 of `input` is fixed at 3" in warning and "for t in range(steps.size(0))" in warning
    exported.check(model, torch.randn(3, 7, 4))
    with pytest.raises(jit.Error, match=r"(?s)axis 0 of `input` cannot be dynamic.*for t in range"):
        Exported(jit.trace(model, example), example, dynamic_axes={"input": [0, 1]})


@pytest.mark.parametrize("capture", [lambda model, _: torch.jit.script(model), torch.jit.trace])
def test_an_archive_of_torchs(capture):
    model, example, file = calibrated(UNet(), 3, 8, 8), torch.randn(1, 3, 8, 8), io.BytesIO()
    torch.jit.save(capture(model.down[0], example), file)
    Exported(jit.load(io.BytesIO(file.getvalue())), example).check(model.down[0], torch.randn(2, 3, 5, 9))


def test_a_loaded_archive_needs_no_torch(tmp_path):
    model, steps = LoopedLSTM(), torch.randn(6, 3, 4)
    jit.script(model).save(tmp_path / "model.pt")
    code = (
        "import sys; sys.modules['torch'] = None; import numpy, rushlight\n"
        "rushlight.export_onnx(rushlight.load('model.pt'), numpy.ones((2, 1, 4), 'f'), 'model.onnx')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": steps.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), model(steps))


def branches(x):
    if x.size(0) > 2:
        x = x[1:] * 2
    elif x.sum() > 0:
        return x.t(), 1
    return x - 1, x.size(0) if x.mean() < 0 else -1


def loops(x):
    total, rounds = x.abs() + 0.1, 0
    while total.sum() < 100:
        total = torch.cat([total, total * 1.5])
        rounds += 1
        if rounds > x.size(1):
            break
    kept = [x[0]]
    for row in x:
        if row.sum() < 0:
            continue
        kept.append(row + kept[-1])
    for i in range(x.size(0) - 1, 0, -2):
        for j in range(i):
            if x[j, 0] > 1:
                return total, rounds, torch.cat(kept), i
    return total, rounds, torch.cat(kept), len(kept)


def writes(x):
    y = x * 2
    row, whole = y[0], y.view(-1)
    y[:, 1:] += x[:, :-1]
    y.t()[0].relu_()
    whole[::2] = 3
    left, right = y.chunk(2, 1)
    right.mul_(row[0])
    z = y.clone()
    z.detach().clamp_(max=1).unsqueeze_(0)
    return y, row, whole, left, z


def writes_on_some_paths(x):
    out, total = torch.zeros_like(x), torch.zeros(x.size(1))
    last = out[-1]
    for i in range(x.size(0)):
        total += x[i]
        out[i] = total
        if total[0] > 0:
            out[i, 1:].neg_()
    return out, total, last


def swaps_without_gradients(x):
    a, b = x, x * 2
    with torch.no_grad():
        for _ in range(x.size(0)):
            a, b = b, a
        if a.sum() > 0:
            return a, b
    return b.clamp(max=float("inf")), a


def asks_for_a_type(x):
    step = None if x.dim() > 2 else 3 if x.dim() == 2 else x
    return x + step if isinstance(step, int) else x


@pytest.mark.parametrize(
    "function", [branches, loops, writes, writes_on_some_paths, swaps_without_gradients, asks_for_a_type]
)
def test_control_flow_and_writes(function):
    check(function, (3, 4), *[(rows, columns) for rows in (1, 2, 2, 5, 8) for columns in (2, 3, 6)])


def test_guards_of_a_trace_stay():
    def decides(x):
        x = x[:4] if x.size(0) > 4 else x
        return x + 1 if x.sum() > 0 else x

    exported = Exported(jit.trace(decides, torch.ones(2, 3)), torch.ones(2, 3))
    exported.check(decides, torch.rand(4, 5))
    with pytest.raises(Exception, match=r"x.size\(0\) > 4` is False"):
        exported(torch.ones(5, 3))
    with pytest.raises(Exception, match=r"x.sum\(\) > 0"):
        exported(-torch.ones(2, 3))


def test_a_raise_stays_even_inside_a_loop():
    def asserts(x):
        for row in x:
            if row[0] > 0:
                assert row[1] > 0, "both or neither"
        return x + 1

    exported = Exported(jit.script(asserts), torch.ones(2, 2))
    exported.check(asserts, torch.tensor([[1.0, 1.0], [-1.0, -1.0], [2.0, 2.0]]))
    with pytest.raises(Exception, match="both or neither"):
        exported(torch.tensor([[1.0, 1.0], [1.0, -1.0]]))


def test_a_rank_that_depends_on_a_size_is_held_to_the_examples():
    def squeezes(x):
        return x.squeeze(0).sum(0)

    def picks(x):
        return x.sum(0) if x.size(0) < 2 else x

    for function in (squeezes, picks):
        exported = Exported(jit.script(function), torch.ones(2, 3))
        assert len(exported.warnings) == 1
        exported.check(function, torch.randn(4, 5))
        with pytest.raises(Exception, match="this file needs other inputs"):
            exported(torch.ones(1, 3))


def lost_by_reshape(x):
    y = x + 1
    y.t().reshape(-1).zero_()  # refused
    return y


def lost_by_branch(x):
    y = x + 1
    z = y if x.sum() > 0 else x * 2
    z.add_(1)  # refused
    return y * 2


def lost_in_a_list(x):
    state, kept = x[0] * 1, []
    for row in x:
        state += row
        kept.append(state)
    return torch.stack(kept)


def writes_its_input(x):
    x[0] += 1  # refused
    return x


def unknown_operator(x):
    return torch.linalg.inv(x)  # refused


def rank_from_data(x):
    return x if x.sum() > 0 else x[0]  # refused


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1  # refused
        return x + self.calls


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (lost_by_reshape, "may or may not share"),
        (lost_by_branch, "may or may not share"),
        (writes_its_input, "writes to its input `input`"),
        (unknown_operator, "aten::linalg_inv"),
        (rank_from_data, "rank of a variable"),
        (Counts(), "keeps state in `calls`"),
    ],
)
def test_refusals_name_the_cause_and_the_line(program, reason, tmp_path):
    with pytest.raises(jit.Error, match=f"(?s){reason}.*test_onnx.py.*# refused"):
        jit.export_onnx(jit.script(program), torch.eye(3), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_stores_that_no_later_call_can_tell():
    class Tidies(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables, self.last = [torch.randn(3)], None

        def forward(self, x):
            try:
                self.tables = [table.to(x.dtype) for table in self.tables]
                self.last = x + self.tables[0]
            finally:
                x = x * 2
            return x + self.last

    check(Tidies(), (2, 3), (5, 3))


def test_a_write_to_what_a_growing_list_holds_fixes_the_length():
    exported = Exported(jit.script(lost_in_a_list), torch.ones(3, 2))
    assert exported.shapes == [[3, "input_1"]] and len(exported.warnings) == 1
    exported.check(lost_in_a_list, torch.randn(3, 5))


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(3)])
def test_training_mode_is_refused(layer):
    with pytest.raises(jit.Error, match=r"call eval\(\)"):
        Exported(jit.script(layer), torch.ones(2, 3))


def test_arguments_names_and_axes():
    Pair = namedtuple("Pair", "left right")

    def mixes(pair, extra, scale, missing=None):
        return (pair.left + pair.right) * scale, extra["y"][0] if missing is None else missing

    def arguments(rows):
        return Pair(torch.randn(rows, 3), torch.randn(3)), {"y": [torch.randn(rows)]}, 2.5

    axes = {"a": {0: "batch"}, "c": [-1]}
    exported = Exported(
        jit.script(mixes), arguments(2), input_names=[*"abc"], output_names=["p", "q"], dynamic_axes=axes
    )
    assert exported.shapes == [["batch", 3], [3], ["c_0"]]
    assert [(out.name, out.shape) for out in exported.session.get_outputs()] == [("p", ["batch", 3]), ("q", ["c_0"])]
    exported.check(mixes, *arguments(5))


@pytest.mark.parametrize(
    "options",
    [
        {"opset": 11},
        {"input_names": ["a", "b"]},
        {"input_names": "a"},
        {"output_names": ["input"]},
        {"dynamic_axes": {"x": [0]}},
        {"dynamic_axes": {"input": [2]}},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError):
        Exported(jit.script(nn.ReLU()), torch.ones(2, 3), **options)


def test_large_weights_go_beside_the_file(monkeypatch, tmp_path):
    model, x = nn.Linear(32, 32), torch.randn(3, 32)
    monkeypatch.setattr("rushlight._onnx.files._LARGEST_INLINE", 1000)
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        jit.export_onnx(jit.script(model), x[:1], "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < (tmp_path / "model.onnx.data").stat().st_size == 4096
    [found] = onnxruntime.InferenceSession("model.onnx").run(None, {"input": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), model(x))


def test_what_it_needs(monkeypatch, tmp_path):
    with pytest.raises(jit.Error, match="call script or trace first"):
        jit.export_onnx(nn.ReLU(), torch.ones(1), tmp_path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"rushlight\[onnx\]"):
        jit.export_onnx(jit.script(nn.ReLU()), torch.ones(1), tmp_path / "model.onnx")


def test_a_file_that_differs_at_a_second_shape_is_not_written(monkeypatch, tmp_path):
    from rushlight._onnx import operators, registry  # noqa: F401

    def scales(x):
        return x / x.numel()

    monkeypatch.setattr(registry, "_MAPPINGS", dict(registry._MAPPINGS))
    registry.maps("numel")(lambda x: 6)
    with pytest.raises(jit.Error, match=r"shapes \[\[3, 6\]\] its `output` is off"):
        jit.export_onnx(jit.script(scales), torch.ones(2, 3), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
