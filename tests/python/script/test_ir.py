"""The IR as it prints, and what the passes may and may not do."""

import pytest
import torch

import rushlight as jit


def graph_of(source, optimize=True):
    return str(jit.CompilationUnit(source, optimize).f.graph)


def test_graph_is_numbered_in_order():
    source = (
        "def f(x: Tensor, n: int):\n    for i in range(n):\n        if i > 1:\n            x = x * x\n    return x\n"
    )
    assert graph_of(source).splitlines() == [
        "graph(%0 : Tensor,",
        "      %1 : int):",
        "  %2 : range = prim::range(%1)",
        '  %3 : Tensor = prim::Loop[kind="for"](%2, %0)',
        "    block0(%4 : int, %5 : Tensor):",
        "      %6 : int = prim::Constant[value=1]()",
        "      %7 : bool = aten::gt(%4, %6)",
        "      %8 : Tensor = prim::If(%7)",
        "        block0():",
        "          %9 : Tensor = aten::mul(%5, %5)",
        "          -> (%9)",
        "        block1():",
        "          -> (%5)",
        "      -> (%8)",
        "  return (%3)",
    ]


def test_conditional_expression_and_statement_give_one_graph():
    statement = "def f(p, q):\n    if p > 0:\n        r = p * q\n    else:\n        r = q\n    return r\n"
    assert graph_of(statement) == graph_of("def f(p, q):\n    return p * q if p > 0 else q\n")


def test_calls_are_inlined():
    source = "def g(x, k=2):\n    return x.relu() * k\ndef f(x):\n    return g(g(x), k=3)\n"
    assert graph_of(source, optimize=False).count("prim::CallFunction") == 2
    assert "prim::CallFunction" not in graph_of(source)
    assert graph_of(source).count("aten::relu") == 2


def test_constants_fold_and_choose_branches():
    graph = graph_of("def f(x):\n    n = 2 * 3 + 1\n    if n > 5:\n        return x * n\n    return x - 1\n")
    assert "value=7" in graph
    assert not any(gone in graph for gone in ("prim::If", "aten::add", "aten::sub"))


def test_only_immutable_values_merge():
    assert graph_of("def f(a: int, b: int):\n    return (a + b) * (a + b)\n").count("aten::add") == 1
    assert graph_of("def f(a: Tensor):\n    return a + 1, a + 1\n").count("aten::add") == 2
    assert graph_of("def f(a: List[int]):\n    n = len(a)\n    a.append(1)\n    return n, len(a)\n").count("len") == 2


def test_what_can_raise_is_not_dead():
    source = "def f(a: int, b: int):\n    unused = [a, a < b]\n    c = a // b\n    return a\n"
    graph = graph_of(source)
    assert "ListConstruct" not in graph
    assert "aten::lt" not in graph
    with pytest.raises(ZeroDivisionError):
        jit.CompilationUnit(source).f(1, 0)


def test_constant_that_raises_does_so_when_it_is_reached():
    function = jit.CompilationUnit("def f(n):\n    return 1 // 0 if n else 5\n").f
    assert function(0) == 5
    with pytest.raises(ZeroDivisionError):
        function(1)


def test_dump_has_each_pass_and_each_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_DUMP", str(tmp_path / "dump"))
    jit.CompilationUnit("def wave(x):\n    return x.exp() * 2 - x.floor()\n").wave(torch.ones(9, 2))
    passes = sorted(file.name for file in (tmp_path / "dump").glob("*.ir"))
    assert passes[:2] == ["wave_00_before_inline.ir", "wave_01_after_inline.ir"]
    assert passes[-1] == "wave_07_after_dead_code.ir"
    [nest] = (tmp_path / "dump").glob("*.loops")
    assert "for(" in nest.read_text()
    assert nest.stem in nest.with_suffix(".s").read_text()
