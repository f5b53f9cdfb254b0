"""Source is found wherever Python got it, and however it was saved."""

import code
import doctest
import importlib
import linecache
import os
import pty
import subprocess
import sys
import zipfile

import pytest

import rushlight as jit

PLAIN = '''def f(n):
    """Text
at the margin."""
    total = 0
# a comment at the margin
    for i in range(n):
        total += i + \\
1
    return total, "é", (lambda: n)()
'''
METHOD = "class C:\n    if True:\n        @staticmethod\n        def f(n): return n\n    x = 1\nf = C.f\n"

FILES = {
    "plain": PLAIN.encode(),
    "crlf": PLAIN.replace("\n", "\r\n").encode(),
    "cr": PLAIN.replace("\n", "\r").encode(),
    "bom": PLAIN.encode("utf-8-sig"),
    "latin": ("# coding: latin-1\n" + PLAIN).encode("latin-1"),
    "tabs": PLAIN.replace("    ", "\t").encode(),
    "unended": PLAIN.rstrip().encode(),
    "feeds": ("\f\nx = '\u2028'\n\f" + PLAIN.replace("    total = 0\n", "\f    total = 0\n\f\n")).encode(),
    "method": METHOD.encode(),
    "names": "µ = 2\ndef f(ﬁn):\n    größe = fin * µ\n    return größe, 'ﬁ\\N{EM DASH}', f'{ﬁn}ﬁ'  # ﬁ'\n".encode(),
    "lambda": "x = 'é'; f = lambda ﬁ: (fi,\n  1)\n".encode(),
    "decorated": b"@(lambda f:\n  f)\n# why\ndef f(n): return n if n else 2\n",
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("kind", FILES)
def test_files(kind, zipped, tmp_path, monkeypatch):
    name = f"saved_{kind}_{zipped}"
    if zipped:
        with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
            archive.writestr(f"{name}.py", FILES[kind])
    else:
        (tmp_path / f"{name}.py").write_bytes(FILES[kind])
    monkeypatch.syspath_prepend(tmp_path / "library.zip" if zipped else tmp_path)
    function = importlib.import_module(name).f
    assert jit.script(function)(3) == function(3)


@pytest.mark.parametrize("kind", FILES)
def test_exec(kind):
    names = {}
    exec(FILES[kind], names)
    assert jit.script(names["f"])(3) == names["f"](3)


def test_texts_that_share_a_name_are_told_apart():
    functions = []
    for step in (1, 2):
        exec(f"def f(n):\n    return n + {step}", names := {})
        functions += [names["f"], eval(f"lambda n: n * {step}")]
    assert [jit.script(function)(5) for function in functions] == [6, 5, 7, 10]


def test_a_function_with_no_text_is_refused():
    exec("def f(n):\n    return n + 1", names := {})
    names["f"].__code__ = names["f"].__code__.replace(co_consts=(None, 41))
    with pytest.raises(jit.Error, match="cannot find the source of f"):
        jit.script(names["f"])


def test_notebook_cell(monkeypatch):
    text, name = "x = 1\n\f\n" + PLAIN, "<ipython-input-3-0123456789ab>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
    exec(compile(text, name, "exec"), names := {})
    assert jit.script(names["f"])(3) == names["f"](3)


SESSION = """import rushlight as jit
import math
def f(n):
    return 0

def f(n):
    return math.floor(n / 2)

class C:
    def method(self, n):
        return f(n) + 1

@jit.script
def g(n):
    return C().method(n) * (lambda: 10)()

print("answer", g(8) + jit.script(lambda n: n + 1)(1))
"""


def test_interactive_console(capsys):
    console = code.InteractiveConsole()
    for line in SESSION.split("\n"):
        console.push(line)
    assert capsys.readouterr().out == "answer 52\n"


def test_doctest():
    text = ">>> def f(n):\n...     return n + 1\n>>> jit.script(f)(1)\n2\n"
    test = doctest.DocTestParser().get_doctest(text, {"jit": jit}, "example", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 2)


@pytest.mark.parametrize("options", [["-c", SESSION], ["-"], ["-i"]], ids=["-c", "-", "-i"])
def test_command_line_and_pipes(options, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, *options]
    result = subprocess.run(command, input=SESSION, capture_output=True, text=True, timeout=120, check=False)
    assert "answer 52" in result.stdout, result.stderr


def test_redirected_file(tmp_path):
    (tmp_path / "input").write_text(SESSION + "# padding\n" * 1000)
    with open(tmp_path / "input") as source:
        result = subprocess.run(
            [sys.executable], stdin=source, capture_output=True, text=True, timeout=120, check=False
        )
    assert "answer 52" in result.stdout, result.stderr


def test_terminal(tmp_path):
    pytest.importorskip("readline")
    ours, theirs = pty.openpty()
    environment = os.environ | {"HOME": str(tmp_path), "TERM": "dumb", "PYTHON_BASIC_REPL": "1"}
    with subprocess.Popen([sys.executable, "-q"], stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        for line in [*SESSION.splitlines(), "exit()"]:
            seen = len(shown)
            while not shown[seen:].endswith((b">>> ", b"... ")):
                shown += os.read(ours, 4096)
            os.write(ours, line.encode() + b"\n")
    os.close(ours)
    assert b"answer 52" in shown, shown.decode()
