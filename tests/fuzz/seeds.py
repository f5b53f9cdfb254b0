"""Runs some of the tests, and makes the fuzzers' first inputs from the files that they write: seeds.py FOLDER."""

import ast
import contextlib
import hashlib
import io
import json
import pickletools
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

import rushlight

TESTS = [
    "archives",
    "exported_programs",
    "saved_files",
    "saving",
    "language",
    "builtins",
    "statements",
    "classes",
    "command",
    "command_arguments",
]
LARGEST = 12_000
PT2_RECORDS = ["models/model", "data/weights/model_weights_config", "data/constants/model_constants_config"]


class Collector:
    """Keeps the first few archives that each test loads or saves."""

    def __init__(self):
        self.archives = []
        self.wanted = 0

    def note(self, data):
        self.wanted -= 1
        if self.wanted >= 0:
            self.archives.append(data)

    @pytest.fixture(autouse=True)
    def _watch(self, monkeypatch):
        load, save = rushlight._native.load, rushlight.save

        def watched_load(data, name, device):
            self.note(data if name else b"")
            return load(data, name, device)

        def watched_save(module, file, *args, **kwargs):
            save(module, file, *args, **kwargs)
            self.note(file.getvalue() if isinstance(file, io.BytesIO) else b"")

        self.wanted = 3
        monkeypatch.setattr(rushlight._native, "load", watched_load)
        monkeypatch.setattr(rushlight, "save", watched_save)


def unchecked(records):
    """Stored, and with the checksums that stand for none."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, contents in records.items():
            archive.writestr(name, contents)
    return re.sub(rb"(PK\x01\x02.{12}).{4}", rb"\1\0\0\0\0", stream.getvalue(), flags=re.DOTALL)


def compact(text):
    """JSON on one line, without the notes on nodes, which take most of its room and are never read."""
    tree = json.loads(text, object_hook=lambda fields: {key: fields[key] for key in fields if key != "metadata"})
    return json.dumps(tree, separators=(",", ":")).encode()


def seeds_from(data):
    yield "zip", data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        records = {name.partition("/")[2]: archive.read(name) for name in archive.namelist() if "debug" not in name}
    yield "zip", unchecked(records)
    if f"{PT2_RECORDS[1]}.json" in records:
        yield "pt2", b"\n".join(compact(records[f"{name}.json"]) for name in PT2_RECORDS)
        return
    code = {name: text for name, text in records.items() if name.startswith("code/")}
    yield from (("source", text) for text in code.values())
    yield "pickle", records["data.pkl"] + b"".join(f"\n#record {name}\n".encode() + code[name] for name in code)
    program = records["rushlight/program.pkl"]
    yield "pickle", program
    texts = (value for _, value, _ in pickletools.genops(program) if isinstance(value, str))
    yield from (("source", text.encode()) for text in texts if "def " in text)


def main(folder):
    def keep(target, data):
        if len(data) <= LARGEST:
            (folder / target).mkdir(parents=True, exist_ok=True)
            (folder / target / hashlib.sha1(data).hexdigest()).write_bytes(data)

    collector = Collector()
    with tempfile.TemporaryDirectory() as scratch:
        files = [str(next(Path(__file__).parents[1].glob(f"python/*/test_{name}.py"))) for name in TESTS]
        pytest.main([*files, "-q", f"--basetemp={scratch}"], plugins=[collector])
        for path in Path(scratch).rglob("*.np[yz]"):
            if path.is_file():
                keep("npy", path.read_bytes())
    # An archive's source has little of Python's syntax, and the functions that those tests compile have all of it.
    for file in files:
        for node in ast.parse(Path(file).read_text()).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("test_"):
                keep("source", ast.unparse(node).encode())
    for data in collector.archives:
        # Many lack a record, or are damaged on purpose.
        with contextlib.suppress(Exception):
            for target, seed in seeds_from(data):
                keep(target, seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
