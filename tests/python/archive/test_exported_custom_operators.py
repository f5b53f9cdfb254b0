"""Custom operators in .pt2 files."""

import copy
import io

import pytest
import torch
from support import assert_same, outcome
from test_exported_programs import as_module, exported, with_program
from torch import Tensor

import rushlight as jit

pytestmark = pytest.mark.skipif(torch.__version__ < "2.9", reason="the tests need the layout and guards of 2.9")


@torch.library.custom_op("exported::spread", mutates_args=("first", "rest", "spare"))
def spread(first: Tensor, gain: float, rest: list[Tensor], spare: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
    for tensor in (first, *rest):
        tensor.mul_(gain).add_(x.sum())
    return first * 2, x * 3


@torch.library.custom_op("exported::bump", mutates_args=("x",))
def bump(x: Tensor) -> None:
    x.mul_(2).add_(1)


@torch.library.custom_op("exported::rounded", mutates_args=())
def rounded(x: Tensor, how: str) -> Tensor:
    return x.ceil() if how == "up" else x.floor()


spread.register_fake(lambda first, gain, rest, spare, x: (first * 2, x * 3))
rounded.register_fake(lambda x, how: torch.empty_like(x))


def writes(self, x, y):
    z = (x * 2).t()
    before = z.sin()
    for part in (z, z[1:], z[0], z.view_as(z), y[1]):
        bump(part)
    return spread(z[:, 1], 0.5, [before, y], None, x), z, before


def functionalized(is_second_form):
    with torch._export.config.patch(enable_auto_functionalized_v2_for_export=is_second_form):
        return exported(as_module(writes), torch.randn(2, 3), torch.randn(4), decomposed=True)


@pytest.mark.parametrize("is_second_form", [False, True])
def test_operators_that_write_to_their_arguments(is_second_form):
    data = functionalized(is_second_form)
    assert b"auto_functionalized" in data and (b"auto_functionalized_v2" in data) == is_second_form
    loaded = jit.load(io.BytesIO(data))
    for module in (loaded, jit.load(io.BytesIO(loaded.save_to_buffer()))):
        args = torch.randn(2, 3), torch.randn(4)
        assert_same(outcome(module, args), outcome(as_module(writes), args), strides=False)

    if is_second_form:

        def lose_the_bases(program):
            for node in program["graph_module"]["graph"]["nodes"]:
                for argument in node["inputs"]:
                    if argument["name"] == "_all_bases":
                        argument["arg"] = {"as_tensors": []}

        with pytest.raises(jit.Error, match="has no base"):
            jit.load(io.BytesIO(with_program(data, lose_the_bases)))
    else:

        def rename(program):
            for node in program["graph_module"]["graph"]["nodes"]:
                if "auto_functionalized" in node["target"]:
                    node["inputs"][0]["arg"] = {"as_operator": "torch.ops.exported.absent.default"}

        with pytest.raises(jit.Error, match=r"exported::absent .* before loading"):
            jit.load(io.BytesIO(with_program(data, rename)))(*args)


def test_an_operator_with_a_string_needs_leave():
    x = torch.randn(3)
    data = exported(as_module(lambda self, x: rounded(x, "up")), x)
    allowed = jit.load(io.BytesIO(data), custom_operators=["exported::rounded"])
    for module in (allowed, copy.deepcopy(allowed)):
        assert_same(module(x), x.ceil())
    with pytest.raises(jit.Error, match="custom_operators="):
        jit.load(io.BytesIO(data))(x)
