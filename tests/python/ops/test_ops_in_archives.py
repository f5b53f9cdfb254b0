"""The spellings that TorchScript gives the tensor operators when it saves them, and their meanings in old files."""

import io
import zipfile

import pytest
import torch
from samples import sample
from support import assert_same

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")


def converts(x):
    made = torch.zeros([2], dtype=x.dtype, layout=x.layout, device=x.device)
    return made, x.long(), x.to(x.device, torch.float64), x.to(dtype=torch.int8, copy=True), x.to(made), x.data.cpu()


def creates(x):
    count = x.size(0)
    like = torch.full_like(x, 2, dtype=torch.int32), x.new_ones([count]), torch.ones_like(x).contiguous()
    return like, torch.arange(count), torch.arange(1, count, 2), torch.tensor([1.5, 2.0]), torch.eye(count)


def indexes(x):
    y = x.clone()
    y[1:, 0] = 2.0
    y[y < 0] = x[0, 1]
    y[:, [0, 2]] += 1
    return y, x[None, ..., ::2], x[[1, 0], 1:], x[x > 0], x.split([1, 2], 1)[1], x.chunk(2)[0], x.unbind(1)[2]


def computes(x):
    norms = torch.norm(x), torch.norm(x, p=1, dim=1, keepdim=True), x.var(1, False), x.std(unbiased=True)
    return norms, 1 - x, 2 / x, x // 2, x.clamp(max=1), x.max(1)[1], x.sum([0], dtype=torch.float64), x.topk(2)[0]


def reshapes(x):
    return x.view(x.size(0) * x.size(1) // 2, -1), x.T, x.expand(2, -1, -1), x.roll(1), torch.stack([x, x], -1).double()


@pytest.mark.parametrize("function", [converts, creates, indexes, computes, reshapes])
@pytest.mark.parametrize("traced", [False, True], ids=["scripted", "traced"])
def test_saved_by_torch(function, traced, tmp_path):
    x = sample(4, 3)
    saved = torch.jit.trace(function, x) if traced else torch.jit.script(function)
    saved.save(str(tmp_path / "f.pt"))
    assert_same(jit.load(tmp_path / "f.pt")(x), function(x))


def divides_and_fills(n):
    return n / 2, n / 2.0, torch.div(n, 2, rounding_mode="floor"), n.clone().div_(n), torch.full([2], 3)


@pytest.mark.parametrize("version", [3, 4])
def test_old_versions_keep_their_meaning(version, tmp_path):
    torch.jit.script(divides_and_fills).save(str(tmp_path / "new.pt"))
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(tmp_path / "old.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, f"{version}\n" if name.endswith("/version") else new.read(name))
    n = torch.tensor([-7, 7]) if version == 3 else torch.tensor([-7.0, 7.0])
    assert_same(jit.load(tmp_path / "old.pt")(n), torch.jit.load(tmp_path / "old.pt")(n))


def test_the_shape_as_an_attribute(tmp_path):
    archive = io.BytesIO()
    torch.jit.save(torch.jit.CompilationUnit("def f(x):\n    return x.shape, x.is_sparse_csr\n").f, archive)
    with zipfile.ZipFile(archive) as saved, zipfile.ZipFile(tmp_path / "f.pt", "w") as changed:
        assert any(b"torch.size(x)" in saved.read(name) for name in saved.namelist())
        for name in saved.namelist():
            changed.writestr(name, saved.read(name).replace(b"torch.size(x)", b"ops.prim.shape(x)"))
    assert jit.load(tmp_path / "f.pt")(sample(4, 3)) == ([4, 3], False)
