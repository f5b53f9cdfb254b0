"""Makes and changes archives of torch.jit's."""

import io
import re
import zipfile

import torch

import rushlight


def saved(module, **options):
    stream = io.BytesIO()
    torch.jit.save(
        module if isinstance(module, torch.jit.ScriptModule) else torch.jit.script(module), stream, **options
    )
    return stream.getvalue()


def load(data, **options):
    return rushlight.load(io.BytesIO(data), **options)


def records_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}


def zipped(records, folder="model/", method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, contents in records.items():
            if contents is not None:
                archive.writestr(folder + name, contents)
    return stream.getvalue()


def edited(data, record, old, new):
    records = records_of(data)
    assert old in records[record]
    return zipped({**records, record: records[record].replace(old, new)})


def handwritten(body, version=3):
    """An archive whose module has the given methods and no attributes."""
    source = "class M(Module):\n" + "".join(f"  {line}\n" for line in body)
    root = b"\x80\x02c__torch__\nM\n)\x81}b."
    return zipped(
        {"version": str(version), "code/__torch__.py": source, "constants.pkl": b"\x80\x02).", "data.pkl": root}
    )


def pickled_as(name, attributes):
    """An object of a class with a tuple for its state, and the storages, by way of what torch writes for a tuple."""
    holder = torch.nn.Module()
    holder.state = attributes
    records = records_of(saved(holder))
    head, _, tail = records["data.pkl"].partition(b"X\5\0\0\0state")
    module, _, cls = name.rpartition(".")
    state, end = re.fullmatch(rb"(?s)(.*)(ub(?:q.)?\.)", tail).groups()
    head = re.sub(rb"c__torch__[^\n]*\nModule\n", b"c__torch__\nM\n", head)
    data = head + b"X\5\0\0\0state" + f"c{module}\n{cls}\n".encode() + b")\x81" + state + b"b" + end
    return {**{name: text for name, text in records.items() if name.startswith("data/")}, "data.pkl": data}


def assert_same_calls(data, *calls):
    ours, theirs = load(data), torch.jit.load(io.BytesIO(data))
    with torch.no_grad():
        for name, *args in calls:
            torch.testing.assert_close(getattr(ours, name)(*args), getattr(theirs, name)(*args))
