"""Keeps the docs' list of operators current. Run this file with Python to write the list anew."""

import collections
import itertools
import re
import textwrap
from pathlib import Path

from rushlight import _native

PAGE = Path(__file__).parents[3] / "docs" / "operator-list.md"
COMMAND = "./dev check test_operator_list"

INTRODUCTION = f"""# List of operators

These are the tensor operators that Rushlight runs itself, by their names in PyTorch. The method, in-place and `out=`
forms of each come with it, and PyTorch's Python functions, such as `F.interpolate`, are compiled down to them.
[Tensor operators](operators.md) has the options that are missing, and where results differ.

`{COMMAND}` writes this page from the registry.
"""
FUNCTIONS, ATTRIBUTES, IN_ARCHIVES, OTHERS = "Functions and methods", "Attributes", "Only in archives", "Other packages"


def sections():
    names = collections.defaultdict(set)
    for qualified in _native.tensor_operators():
        package, name = qualified.split("::")
        if package in ("aten", "method", "function"):
            names[FUNCTIONS].add(name)
        elif package in ("attribute", "assign"):
            names[ATTRIBUTES].add(name)
        elif re.fullmatch(r"script\d*", package):
            names[IN_ARCHIVES].add(name)
        else:
            names[IN_ARCHIVES if package in ("prim", "prepacked") else OTHERS].add(qualified)
    names[IN_ARCHIVES] -= names[FUNCTIONS]
    return {title: names[title] for title in (FUNCTIONS, ATTRIBUTES, OTHERS, IN_ARCHIVES)}


def paragraph(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 120) + "\n"


def page():
    parts = [INTRODUCTION]
    for title, names in sections().items():
        ordered = sorted(names, key=lambda name: (name.lstrip("_").lower(), name))
        by_letter = (group for _, group in itertools.groupby(ordered, lambda name: name.lstrip("_")[0].lower()))
        parts += [f"## {title}\n", *map(paragraph, by_letter if title == FUNCTIONS else [ordered])]
    return "\n".join(parts)


def test_the_list_is_current():
    assert PAGE.read_text() == page(), f"the operators have changed: run `{COMMAND}`"


if __name__ == "__main__":
    PAGE.write_text(page())
