"""Includes and imports run one way, as the table in docs/contributing/architecture.md says."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# A folder may include these, and whatever they may.
BELOW = {
    "base": [],
    "graph": ["base"],
    "library": ["graph"],
    "reference": ["library"],
    "autograd": ["graph"],
    "plan": ["reference"],
    "nest": ["graph"],
    "codegen": ["nest"],
    "backends": ["plan", "codegen"],
    "runtime": ["autograd"],
    "ir": ["runtime"],
    "script": ["ir"],
    "ops": ["runtime"],
    "vm": ["ir", "nest"],
    "export": ["script", "vm"],
    "archive": ["export"],
    "api": ["archive", "backends", "ops"],
    "cli": [],
}
ONLY_IN = {
    r"llvm(-c)?/.*": "codegen/",
    r"sys/.*|(unistd|fcntl|pthread|dlfcn|sched|signal)\.h|csignal": "base/os/",
}


def allowed(folder):
    return {folder}.union(*map(allowed, BELOW[folder]))


def includes(opening, closing):
    """Pairs of a file under src, and what it includes."""
    for path in sorted((ROOT / "src").rglob("*")):
        if path.suffix in (".h", ".cpp"):
            for header in re.findall(rf"^#include {opening}(.+){closing}", path.read_text(), re.MULTILINE):
                yield path.relative_to(ROOT / "src").as_posix(), header


def test_a_folder_includes_only_those_below_it():
    pairs = [(file, header) for file, header in includes('"', '"') if (ROOT / "src" / header).exists()]
    assert len(pairs) > 500
    assert [(file, header) for file, header in pairs if header.split("/")[0] not in allowed(file.split("/")[0])] == []


def test_the_command_includes_only_the_public_interface():
    headers = {header for file, header in includes('["<]', '[">]') if file.startswith("cli/")}
    assert "rushlight/rushlight.h" in headers
    ours = {header for header in headers if any((ROOT / base / header).exists() for base in ("src", "src/cli"))}
    assert ours == {path.name for path in (ROOT / "src" / "cli").glob("*.h")}
    assert "target_include_directories(command_objects PRIVATE include)" in (ROOT / "cmake/Core.cmake").read_text()


def test_headers_make_no_cycle():
    sorter = graphlib.TopologicalSorter()
    for file, header in includes('"', '"'):
        sorter.add(file, header)
    assert len([*sorter.static_order()]) > 300


@pytest.mark.parametrize(("pattern", "folder"), ONLY_IN.items())
def test_one_folder_sees_llvm_and_one_the_system(pattern, folder):
    files = {file for file, header in includes("<", ">") if re.fullmatch(pattern, header)}
    assert files
    assert [file for file in files if not file.startswith(folder)] == []


def imports():
    """Pairs of a module of the package, and one that it imports, even from inside a function."""
    paths = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "python" / "rushlight").rglob("*.py")
    }
    for module, path in paths.items():
        tree = ast.parse(path.read_text())
        only_for_types = [
            node for node in ast.walk(tree) if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        ]
        skipped = {inner for node in only_for_types for inner in node.body}
        for node in set(ast.walk(tree)) - skipped:
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names if alias.name in paths)
            elif isinstance(node, ast.ImportFrom) and node.module in paths:
                names = {f"{node.module}.{alias.name}" for alias in node.names} - {"rushlight._native"}
                yield from ((module, name if name in paths else node.module) for name in names)


@pytest.mark.parametrize("depth", [2, None], ids=["packages", "modules"])
def test_imports_make_no_cycle(depth):
    sorter = graphlib.TopologicalSorter()
    for pair in imports():
        user, used = (".".join(name.split(".")[:depth]) for name in pair)
        if user != used:
            sorter.add(user, used)
    assert len([*sorter.static_order()]) > 20
