"""A text counts as a function's source only if it is the code that Python runs."""

import ast
import importlib
import inspect
import linecache
import os
import py_compile
import sys
from unittest import mock

import pytest

import rushlight as jit

TEXT = "def scale(x):\n    {}\n    return x {}\n"


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Writes a module with an old time, as rsync -a, tar and cp -p do."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text):
        path = tmp_path / f"{name}.py"
        path.write_text(text)
        os.utime(path, (1e9, 1e9))
        importlib.invalidate_caches()
        return path

    with mock.patch.dict(sys.modules):
        yield write


@pytest.mark.parametrize("edit", ["* 3", "+ 2", "* 2.0"])
@pytest.mark.parametrize("rewrites_asserts", [False, True])
def test_a_new_file_with_an_old_time(edit, rewrites_asserts, deploy, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    name = "test_deployed" if rewrites_asserts else "deployed"
    deploy(name, TEXT.format("assert x", "* 2"))
    scale = importlib.import_module(name).scale
    assert ("@pytest_ar" in scale.__code__.co_names) == rewrites_asserts
    deploy(name, TEXT.format("assert x", edit))
    with pytest.raises(jit.Error, match="the source of scale has changed since Python loaded it"):
        jit.script(scale)


def test_stale_bytecode_that_python_trusts(deploy):
    py_compile.compile(
        deploy("deployed", TEXT.format("pass", "* 2")), invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP
    )
    deploy("deployed", TEXT.format("pass", "* 3"))
    scale = importlib.import_module("deployed").scale
    assert scale(1) == 2
    with pytest.raises(jit.Error, match="has changed"):
        jit.script(scale)


def test_edits_elsewhere_and_reloads_do_no_harm(deploy, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    deploy("deployed", TEXT.format("# one", "* 2"))
    module = importlib.import_module("deployed")
    deploy("deployed", TEXT.format("# two", "* 2") + "this is no Python\n")
    assert jit.script(module.scale)(1) == 2
    deploy("deployed", TEXT.format("# two", "* 3"))
    assert jit.script(importlib.reload(module).scale)(1) == 3


def subtracts(x):
    return x - 1


def test_code_that_a_decorator_has_rewritten_is_left_to_python(monkeypatch):
    tree = ast.increment_lineno(ast.parse(inspect.getsource(subtracts)), subtracts.__code__.co_firstlineno - 1)
    tree.body[0].body[0].value.op = ast.Add()
    exec(compile(tree, __file__, "exec"), names := {})
    rewritten = names["subtracts"]
    monkeypatch.delenv("RUSHLIGHT_STRICT")
    with pytest.warns(RuntimeWarning, match="its code was rewritten"):
        assert jit.script(lambda x: rewritten(x))(1) == 2


def test_a_notebook_that_compiles_each_statement_by_itself(monkeypatch):
    text, name = "import math\ndef f(x):\n    return math.floor(x)\n", "<cell 1>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
    names = {}
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), names)
    assert jit.script(names["f"])(2.5) == 2


def test_lambdas_that_share_a_line():
    functions = [lambda x: x + 1, lambda x: x + 2, (lambda x: lambda x: x + 3)(0)]
    assert [jit.script(function)(0) for function in functions] == [1, 2, 3]
