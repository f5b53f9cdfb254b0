"""Past each limit of the parsers comes a clear error, also with little memory and on a small stack."""

import io
import os
import struct
import subprocess
import sys
import textwrap
import zlib

import pytest
from archive_support import handwritten, load, records_of, zipped
from extreme_sources import NESTED, function_of
from reloading import saved

import rushlight as jit

CONFINED = """
import resource, sys, threading
import rushlight as jit
from extreme_sources import *

def outcome(work, stack=8 << 20):
    def run():
        try:
            work()
            said.append("fine")
        except Exception as error:
            said.append(str(error).partition("\\n")[0])

    said = []
    threading.stack_size(stack)
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return said[0]

def use(body):
    function = jit.CompilationUnit(function_of(body)).f
    function(1)
    return str(function.graph), function.code

resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
"""


def confined(script, *arguments):
    """The lines that a script prints in a process of its own, with 1 GiB of address space."""
    paths = os.pathsep.join(sys.path)
    done = subprocess.run(
        [sys.executable, "-c", CONFINED + textwrap.dedent(script), *arguments],
        env=os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-300:] + done.stderr
    return done.stdout.splitlines()


def test_nesting_far_above_real_use_works_and_deeper_is_refused():
    lines = confined("""
        for name, make in NESTED.items():
            print(name, *(outcome(lambda: use(make(n))) for n in (60, 20_000)), sep=": ", flush=True)
    """)
    assert lines == [f"{name}: fine: this code is nested too deeply" for name in NESTED]


def test_no_nesting_overflows_a_small_stack():
    lines = confined("""
        for name, make in NESTED.items():
            for n in (40, 70, 100, 130, 250, 480, 700, 1000, 1450):
                print(name, n, outcome(lambda: use(make(n)), 512 << 10), flush=True)
    """)
    endings = ("fine", "nested too deeply", "stack is too small for this depth of recursion")
    assert [line for line in lines if not line.endswith(endings)] == []
    assert len(lines) == 9 * len(NESTED)


def test_long_code_is_not_deep_code():
    lines = confined("""
        for name, make in LONG.items():
            print(name, outcome(lambda: use(make(10_000)), 512 << 10), flush=True)
    """)
    assert lines
    assert [line for line in lines if not line.endswith(" fine")] == []


def test_size_of_source():
    [line] = confined("print(outcome(lambda: jit.CompilationUnit('x,' * (33 << 20))))")
    assert line.endswith("source is limited to 64 MiB")


def with_zeros(record, mebibytes):
    """An archive with a record of that many zeros, made from one block that deflate can repeat."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    stream = block * mebibytes + packer.flush()
    data = bytearray(zipped({**records_of(handwritten(["pass"])), record: stream}, method=0))
    entry = data.rindex(b"PK\1\2")
    struct.pack_into("<H4xIII", data, entry + 10, 8, 0, len(stream), mebibytes << 20)
    return bytes(data)


def test_decompressed_size(tmp_path):
    extra = {"zeros": b""}
    load(with_zeros("extra/zeros", 8), _extra_files=extra)
    assert extra["zeros"] == bytes(8 << 20)
    (tmp_path / "weights.pt").write_bytes(with_zeros("extra/zeros", 4000))
    (tmp_path / "code.pt").write_bytes(with_zeros("code/zeros.py", 900))
    script = "for path in sys.argv[1:]: print(outcome(lambda: jit.load(path)))"
    weights, code = confined(script, tmp_path / "weights.pt", tmp_path / "code.pt")
    assert "would decompress" in weights
    assert "zip it again with no compression" in weights
    assert code.endswith("source is limited to 64 MiB")


@pytest.mark.parametrize(
    ("constant", "expected"),
    [
        (b"N" + b"q\1h\1\x86" * 24, "fine"),
        (b"N" + b"q\1h\1\x86" * 200, "more than 67108864 values"),
        (b"N" + b"\x85" * 990, "fine"),
        (b"N" + b"\x85" * 100_000, "more than 1000 deep"),
    ],
    ids=["shared", "blown up", "deep", "too deep"],
)
def test_pickles(constant, expected, tmp_path):
    records = records_of(handwritten(["def forward(self: __torch__.M) -> int:", "  return torch.len(CONSTANTS.c0)"]))
    (tmp_path / "m.pt").write_bytes(zipped(records | {"constants.pkl": constant + b"\x85."}))
    [line] = confined("print(outcome(lambda: jit.load(sys.argv[1])(), 512 << 10))", tmp_path / "m.pt")
    assert line.endswith(expected)


def test_a_deep_program_that_saves_also_loads():
    branches = "".join(f"elif x == {i}: return {-i}\n" for i in range(200))
    archive, is_portable = saved(jit.CompilationUnit(function_of(f"if x in {{-1}}: return f(0)\n{branches}")).f)
    assert not is_portable
    assert jit.load(io.BytesIO(archive))(199) == -199
