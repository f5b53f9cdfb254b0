"""A trace as a list of nodes, and its translation to the core's IR."""

from __future__ import annotations

import enum
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from rushlight import _native
from rushlight._tracing.sites import Site

GUARD_FAILED = "the trace does not hold for this call"

SYMBOLS = {
    "aten::add": "+",
    "aten::sub": "-",
    "aten::mul": "*",
    "aten::div": "/",
    "aten::floordiv": "//",
    "aten::remainder": "%",
    "aten::pow": "**",
    "aten::__and__": "&",
    "aten::__or__": "|",
    "aten::__xor__": "^",
    "aten::__lshift__": "<<",
    "aten::__rshift__": ">>",
    "aten::eq": "==",
    "aten::ne": "!=",
    "aten::lt": "<",
    "aten::le": "<=",
    "aten::gt": ">",
    "aten::ge": ">=",
    "aten::__is__": "is",
}


class Kind(enum.Enum):
    PARAMETER = enum.auto()  # `value` is its annotation, and a tuple that holds its default if it has one
    CONSTANT = enum.auto()
    GLOBAL = enum.auto()  # the attribute `name` of `value`, read on every call until freezing or saving fixes it
    OPERATOR = enum.auto()
    METHOD = enum.auto()
    CALL = enum.auto()
    LIVE_CALL = enum.auto()  # calls `value` on the inputs after the first; a frozen or saved trace gives the first
    GET = enum.auto()
    SET = enum.auto()
    GUARD = enum.auto()  # `value` is the truth that its input must have


@dataclass(eq=False)
class Node:
    kind: Kind
    name: str
    inputs: tuple[Node, ...]
    site: Site
    scope: str = ""
    keywords: tuple[str, ...] = ()
    value: Any = None
    is_query: bool = False  # left out if nothing uses it
    is_detached: bool = False
    rounding: float = 0.0  # the relative error by which compiled code may differ from PyTorch on this number
    # The state that its value may be a view of: (owner, attribute), or (None, "") for the arguments.
    roots: dict[tuple[int, str], Any] = field(default_factory=dict)

    def text(self, depth: int = 5) -> str:
        """As a Python expression, for messages."""
        if self.kind in (Kind.PARAMETER, Kind.GLOBAL):
            return self.name
        if self.kind is Kind.CONSTANT:
            return (
                "<tensor>"
                if isinstance(self.value, torch.Tensor)
                else getattr(self.value, "__name__", None) or repr(self.value)
            )
        if self.kind is Kind.GET:
            return f"{self.inputs[0].text(depth)}.{self.name}"
        if depth == 0 or len(self.inputs) > 4:
            return "(...)"
        parts = [node.text(depth - 1) for node in self.inputs]
        if self.kind is Kind.METHOD:
            return f"{parts[0]}.{self.name}({', '.join(parts[1:])})"
        if self.kind is Kind.CALL:
            return f"{parts[0]}({', '.join(parts[1:])})"
        if self.name == "aten::__getitem__":
            return f"{parts[0]}[{parts[1]}]"
        if self.name in SYMBOLS and len(parts) == 2:
            left, right = (
                f"({part})" if node.name in SYMBOLS else part for node, part in zip(self.inputs, parts, strict=True)
            )
            return f"{left} {SYMBOLS[self.name]} {right}"
        name = "" if self.name.endswith("Construct") else self.name.rpartition("::")[2].lower()
        return f"{name}({', '.join(parts)})"


@dataclass(eq=False)
class Program:
    name: str
    site: Site
    is_method: bool
    nodes: list[Node]
    result: Node

    def __post_init__(self) -> None:
        used = {self.result}
        for node in reversed(self.nodes):
            if not node.is_query or node in used:
                used.update((node, *node.inputs))
        self.nodes = [node for node in self.nodes if node in used]

    def matches(self, other: Program, same_value: Callable[[Node, Node], bool]) -> bool:
        """Whether the two programs have the same nodes, connected in the same way."""
        pairs = dict(zip(self.nodes, other.nodes, strict=False))
        return (
            len(self.nodes) == len(other.nodes)
            and pairs.get(self.result) is other.result
            and all(
                (a.kind, a.name, a.keywords) == (b.kind, b.name, b.keywords)
                and tuple(pairs[node] for node in a.inputs) == b.inputs
                and same_value(a, b)
                for a, b in pairs.items()
            )
        )

    def live_functions(self) -> list[Any]:
        return [node.value for node in self.nodes if node.kind is Kind.LIVE_CALL]

    def build(self, optimize: bool, state: _native.Handle | None = None) -> _native.Handle:
        """Translates the nodes to IR. `state` is the guard on Python's state, which is checked first."""
        builder = _native.TraceBuilder(self.name, self.is_method)
        builder.move_to(self.site.file, self.site.line, self.site.text, self.site.function, "")
        if state is not None:
            builder.global_(state, "python_state")
        # Freezing fixes globals, so an attribute that the trace stores to cannot be one.
        stored = {(id(n.inputs[0].value), n.name) for n in self.nodes if n.kind is Kind.SET}
        variables: dict[Node, int] = {}
        place, live_names = None, (f"live{index}" for index in itertools.count())
        for node in self.nodes:
            if place != (node.site, node.scope):
                place = (node.site, node.scope)
                builder.move_to(node.site.file, node.site.line, node.site.text, node.site.function, node.scope)
            inputs = [variables[part] for part in node.inputs]
            match node.kind:
                case Kind.PARAMETER:
                    variables[node] = builder.parameter(node.name, *node.value)
                case Kind.CONSTANT:
                    variables[node] = builder.constant(node.value)
                case Kind.GLOBAL if (id(node.value), node.name) in stored:
                    variables[node] = builder.get_attribute(builder.constant(node.value), node.name)
                case Kind.GLOBAL:
                    variables[node] = builder.global_(node.value, node.name)
                case Kind.OPERATOR:
                    variables[node] = builder.apply(node.name, inputs, node.keywords)
                case Kind.METHOD:
                    variables[node] = builder.call_method(node.name, inputs, node.keywords)
                case Kind.CALL:
                    variables[node] = builder.call(inputs, node.keywords)
                case Kind.LIVE_CALL if state is None:
                    variables[node] = inputs[0]
                case Kind.LIVE_CALL:
                    variables[node] = builder.call_unless_none(
                        builder.global_(state, next(live_names)), inputs[1:], inputs[0]
                    )
                case Kind.GET:
                    variables[node] = builder.get_attribute(inputs[0], node.name)
                case Kind.SET:
                    builder.set_attribute(inputs[0], node.name, inputs[1])
                case Kind.GUARD:
                    assumption = node.name or f"`{node.inputs[0].text()}` is {node.value}"
                    builder.guard(inputs[0], node.value, guard_message(assumption, node.site))
        handle = builder.finish(variables[self.result], optimize)
        handle.prepare()
        return handle


def refusal_message(what: str, site: Site) -> str:
    return f"cannot trace this code: {what}, at\n  {site}\nUse script for it."


def guard_message(assumption: str, site: Site) -> str:
    """The message is saved with the trace, so it shows only the file's base name."""
    return (
        f"{GUARD_FAILED}: it assumed that {assumption}, at\n  {site.shown_as(os.path.basename(site.file))}\n"
        "Use script for this code, which keeps its decisions, or compile, which traces again."
    )
