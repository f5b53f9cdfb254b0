"""Scans the user's bytecode for tests that Python gives no way to intercept, so that the tracer can allow for them.

`id(a)` and `isinstance(x, torch.FloatTensor)` get guards on the arguments. A function with `type(n) is int` is given
plain ints, since it would notice the tracer's numbers.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from rushlight._tracing import current, sites
from rushlight._tracing.sites import Site

_LEGACY_TYPE = re.compile(r"(Float|Double|Half|BFloat16|Long|Int|Short|Char|Byte|Bool)Tensor")
_COMPARISONS = ("IS_OP", "COMPARE_OP", "CONTAINS_OP")


class Questions(NamedTuple):
    """The first place where a code object makes each kind of test, or None."""

    identity: Site | None  # id(a), operator.is_(a, b)
    legacy_type: Site | None  # isinstance(x, torch.FloatTensor)
    exact_type: Site | None  # type(n) is int


@functools.lru_cache(maxsize=4096)
def questions_in(code: CodeType) -> Questions:
    found: dict[str, Site] = {}
    line, lines = code.co_firstlineno, dict(dis.findlinestarts(code))
    steps = list(dis.get_instructions(code))
    for index, step in enumerate(steps):
        line = lines.get(step.offset) or line
        site = Site(code.co_filename, line, code.co_name)
        name = step.argval if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD") else ""
        if name in ("is_", "is_not") or (name, step.opname) == ("id", "LOAD_GLOBAL"):
            found.setdefault("identity", site)
        if "isinstance" in code.co_names and _LEGACY_TYPE.fullmatch(name):
            found.setdefault("legacy_type", site)
        if name in ("int", "float") and step.opname == "LOAD_GLOBAL" and "type" in code.co_names:
            later = (other.opname for other in steps[index:] if not other.opname.startswith(("LOAD_GLOBAL", "BUILD_")))
            if next(later, "") in _COMPARISONS:
                found.setdefault("exact_type", site)
    return Questions(*map(found.get, Questions._fields))


def wants_plain_numbers() -> bool:
    """Whether the user's running function tests exact types, and so could tell a traced number from an int."""
    frame = sites.traced_frame()
    return frame is not None and questions_in(frame.f_code).exact_type is not None


@contextlib.contextmanager
def watching(tracer: Any, fallback: Site) -> Iterator[dict[str, Site]]:
    """Yields a dict that is filled with the first site of each kind of test in the functions that run.

    It needs `sys.setprofile`. If a profiler is using that, an identity test is assumed at `fallback`.
    """
    asked: dict[str, Site] = {}

    def watch(frame: FrameType, event: str, argument: Any) -> None:
        if event != "call" or current.tracer() is not tracer or sites.is_library(frame):
            return
        questions = questions_in(frame.f_code)
        for question, site in questions._asdict().items():
            if site is not None:
                asked.setdefault(question, site)
        if questions.exact_type is not None:
            variables = frame.f_locals
            variables.update({name: tracer.with_plain_numbers(value) for name, value in variables.items()})

    outer = sys.getprofile()
    if outer is not None and getattr(outer, "__code__", None) is not watch.__code__:
        yield {"identity": fallback}
        return
    sys.setprofile(watch)
    try:
        yield asked
    finally:
        sys.setprofile(outer)
