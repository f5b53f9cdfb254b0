"""Finds the lines that only produce text for a person, so that a trace needs no guards for the values on them.

if verbose:                       # these three
    text = f"step {step}"
    logger.info(text)
torch._assert(ok, f"{x.shape}")   # and the message here
"""

from __future__ import annotations

import ast
import functools
import linecache
from types import CodeType

from rushlight._source import syntax

OUTPUT, CHECK = "output", "check"
_RETURNING = frozenset({"print", "pprint", "warn", "debug", "info", "warning", "warning_once", "info_once"})
_OUTPUTS = _RETURNING | {"error", "exception", "critical"}
_STREAMS = ("stdout.write", "stderr.write", "logger.log", "logging.log")
_MAKE_TEXT = frozenset({"str", "repr", "format", "join", "len", "round", "int", "float", "item", "size", "dumps"})


def purpose_of(file: str, line: int) -> str:
    return _purposes("".join(linecache.getlines(file))).get(line, "")


def output_lines(code: CodeType) -> frozenset[int]:
    if _OUTPUTS.isdisjoint(code.co_names) and {"write", "log"}.isdisjoint(code.co_names):
        return frozenset()
    purposes = _purposes("".join(linecache.getlines(code.co_filename)))
    return frozenset(line for *_, line in code.co_lines() if line and purposes.get(line) == OUTPUT)


@functools.lru_cache(maxsize=32)
def _purposes(source: str) -> dict[int, str]:
    try:
        tree = syntax.parse(source)
    except (SyntaxError, ValueError):
        return {}
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    found = {statement: _purpose_of_call(statement) for statement in statements}
    for function in statements:
        if isinstance(function, ast.FunctionDef):
            found |= dict.fromkeys(_leading_to_output(function, found), OUTPUT)
    purposes: dict[int, str] = {}
    for statement, purpose in found.items():
        last = statement.lineno if hasattr(statement, "body") and not purpose else statement.end_lineno or 0
        for line in range(statement.lineno, last + 1):
            purposes[line] = purpose if purposes.get(line, purpose) == purpose else ""
    return purposes


def _callee_of(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _may_change_something(node: ast.AST) -> bool:
    return any(
        isinstance(part, (ast.Lambda, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await))
        or (isinstance(part, ast.Call) and _callee_of(part).endswith("_"))
        for part in ast.walk(node)
    )


def _purpose_of_call(statement: ast.stmt) -> str:
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or _may_change_something(call):
        return ""
    if any(keyword.arg == "file" and not ast.unparse(keyword.value).endswith("stderr") for keyword in call.keywords):
        return ""
    name = _callee_of(call)
    if name in _OUTPUTS or (name in ("write", "log") and ast.unparse(call.func).lower().endswith(_STREAMS)):
        return OUTPUT
    return CHECK if name == "_assert" else ""


def _surely_only_prints(call: ast.Call) -> bool:
    """Excludes calls such as `parser.error(...)`, which does not return, and the model's own `self.info(...)`."""
    receiver = ast.unparse(call.func).rpartition(".")[0].lower()
    return "log" in receiver or "std" in receiver or (_callee_of(call) in _RETURNING and receiver != "self")


def _may_lead_to_output(statement: ast.stmt) -> bool:
    if isinstance(statement, (ast.If, ast.For)):
        return not _may_change_something(statement)
    if not isinstance(statement, (ast.Assign, ast.AugAssign)) or _may_change_something(statement):
        return False
    if isinstance(statement, ast.AugAssign) and not isinstance(statement.value, ast.JoinedStr):
        return False  # it may write to a tensor
    return all(_callee_of(part) in _MAKE_TEXT for part in ast.walk(statement) if isinstance(part, ast.Call))


def _leading_to_output(function: ast.FunctionDef, found: dict[ast.stmt, str]) -> set[ast.stmt]:
    """The branches, loops and assignments that only feed the function's output.

    It starts from all candidates, and removes those with other uses until nothing changes.
    """
    inside = [node for node in ast.walk(function) if isinstance(node, ast.stmt)]
    calls = {
        statement: call
        for statement in inside
        if found[statement] and isinstance(call := getattr(statement, "value", None), ast.Call)
    }
    prints = {
        statement for statement, call in calls.items() if found[statement] == OUTPUT and _surely_only_prints(call)
    }
    if not prints or any(isinstance(node, ast.Name) and node.id in ("locals", "eval") for node in ast.walk(function)):
        return set()
    shared = {name for node in inside if isinstance(node, (ast.Global, ast.Nonlocal)) for name in node.names}
    members = {node for owner in inside if isinstance(owner, ast.ClassDef) for node in ast.walk(owner)}
    serving = {statement for statement in inside if statement not in members and _may_lead_to_output(statement)}
    while True:
        quiet = {node for statement in serving | prints for node in _own_nodes(statement)}
        used = shared | {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and node not in quiet}
        failing = {statement for statement in serving if not _only_serves(statement, serving | prints, used)}
        if not failing:
            return serving
        serving -= failing


def _own_nodes(statement: ast.stmt) -> list[ast.AST]:
    """The statement's nodes, without those of the statements nested in it."""
    parts = [part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt)]
    return [node for part in parts for node in ast.walk(part)]


def _only_serves(statement: ast.stmt, quiet: set[ast.stmt], used: set[str]) -> bool:
    inner = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.stmt)]
    stored = [node for node in _own_nodes(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
    is_local = all(
        isinstance(node, ast.Tuple) or (isinstance(node, ast.Name) and node.id not in used) for node in stored
    )
    return is_local and quiet.issuperset(inner)
