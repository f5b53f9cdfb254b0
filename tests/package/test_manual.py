"""The manual's programs run against the installed wheel, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from installation import ROOT, numbers, run, snippets

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run_python_of(page, installed, ending=""):
    Path("page.py").write_text("\n".join(["import torch; torch.manual_seed(0)", *snippets(page, "python"), ending]))
    return installed.run_with_torch("page.py")


def run_shell_of(page, installed):
    return run("bash", "-euc", "\n".join(snippets(page, "sh")), PATH=f"{installed.folder}/bin:/usr/bin:/bin")


def test_the_tutorial(installed):
    assert "launches: 1 in" in run_python_of("docs/tutorial.md", installed)
    assert "forward(" in run_shell_of("docs/tutorial.md", installed)


@pytest.mark.parametrize(
    ("page", "ending", "printed"),
    [
        ("choosing.md", "", "it assumed that `x.size(0) > 4` is False"),
        ("recipes/training.md", "print(jit.explain(step, model, optimizer, points, labels))", "host calls: 0"),
        ("recipes/profiling.md", "", "since it records gradients"),
    ],
)
def test_a_page_of_python(page, ending, printed, installed):
    assert printed in run_python_of(f"docs/{page}", installed, ending)


@pytest.mark.parametrize(
    "page",
    [
        "complex",
        "custom-operators",
        "language",
        "moving",
        "objects",
        "quantizing",
        "reference",
        "reliability",
        "tracing",
        "training",
    ],
)
def test_the_examples_of_a_reference_page(page, installed):
    run_python_of(f"docs/{page}.md", installed)


def test_finding_a_fallback(installed, monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_STRICT", raising=False)
    assert "the operator aten::linalg_tensorinv is not supported" in run_python_of("docs/operators.md", installed)


def test_saving_and_loading(installed):
    run_python_of("docs/saving.md", installed)
    run_python_of("docs/archives.md", installed)


def test_deploying(installed):
    run_python_of("docs/recipes/deploying.md", installed)
    Path("main.c").write_text(snippets("docs/recipes/deploying.md", "c")[0])
    assert run_shell_of("docs/recipes/deploying.md", installed) == "ready for real time\n"


def test_serving_from_cpp(installed):
    page = "docs/recipes/serving-from-cpp.md"
    eager = "for ids in [5, 17, 230], [8, 8, 41, 999, 2]: print(f'{encoder(torch.tensor([ids]))[0, 0].item():f}')"
    expected = numbers(run_python_of(page, installed, eager))
    Path("serve.cpp").write_text(snippets(page, "cpp")[0])
    assert len(expected) == 2
    assert numbers(run_shell_of(page, installed)) == pytest.approx(expected, abs=1e-5)


def test_the_architecture_page_shows_real_dumps(installed, monkeypatch):
    page = "docs/contributing/architecture.md"
    monkeypatch.setenv("RUSHLIGHT_DUMP", "dumps")
    monkeypatch.setenv("RUSHLIGHT_TARGET", "avx2")
    Path("page.py").write_text(snippets(page, "python")[0])
    installed.run_with_torch("page.py")
    dumped = {line.strip() for path in Path("dumps").iterdir() for line in path.read_text().splitlines()}
    shown = re.findall(r"(?m)^ *([%$]\d+ [:=].*)", (ROOT / page).read_text())
    assert len(shown) > 20
    assert [line for line in shown if line not in dumped] == []


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"
