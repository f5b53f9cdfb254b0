"""Adds a folder of archives for a new version of the format, with what eager PyTorch gives for their calls."""

import argparse
import copy
import json
import sys
import types
import warnings
from pathlib import Path

import torch

import rushlight as jit

HERE = Path(__file__).parent
METHODS = {"portable": ["forward", "summary", "forward"], "extended": ["forward", "recover", "inspect", "forward"]}


def import_models():
    """By a bare file name, so that the archives hold no path."""
    models = sys.modules["models"] = types.ModuleType("models")
    exec(compile((HERE / "models.py").read_text(), "models.py", "exec"), vars(models))
    return models


def as_json(value):
    """The form in which the command prints a result."""
    if isinstance(value, torch.Tensor):
        return {"dtype": str(value.dtype).removeprefix("torch."), "shape": list(value.shape), "data": value.tolist()}
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, (list, tuple)) else value


def write(folder):
    models = import_models()
    torch.manual_seed(0)
    x, portable = torch.randn(3, 4), models.Portable().eval()
    folder.mkdir()
    jit.save(jit.script(portable), folder / "portable.pt", _extra_files={"note.txt": "kept as it is"})
    extended = models.Extended(jit.load(folder / "portable.pt")).eval()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*only Rushlight|.*will raise in a branch")
        jit.save(jit.script(extended), folder / "extended.pt")

    extended.portable = copy.deepcopy(portable)
    results = {"input": x.tolist()}
    with torch.no_grad():
        for name, model in (("portable", portable), ("extended", extended)):
            results[name] = [[method, as_json(getattr(model, method)(x))] for method in METHODS[name]]
    (folder / "results.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as tests/archives/2; it must not exist yet")
    write(parser.parse_args().folder)
