"""Runs the flat TorchScript of a call. Ranks, dtypes and the sizes of weights are known, so most branches fall away."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight._onnx import operators  # noqa: F401
from rushlight._onnx.arithmetic import add, both, multiply
from rushlight._onnx.checks import GUARD_PREFIX, fixed
from rushlight._onnx.control_flow import branch, repeat
from rushlight._onnx.graph import current, settled
from rushlight._onnx.memory import Cell, Container, Tensor, is_unchanged
from rushlight._onnx.merging import ABSENT
from rushlight._onnx.registry import apply
from rushlight._onnx.values import Immaterial, Operand, Raised, Refusal, Value, dtype_of, example_of

RESULT = "#result"
_GOES_ON = "#goes_on"  # false after a `break`, which is always the last statement of its round
_MOST_UNROLLED = 64
_NAMES = {"inf": math.inf, "nan": math.nan}
_CONVERSIONS = {"int": "Int", "float": "Float", "bool": "Bool", "print": "Print"}


def _only_raises(suite: list[ast.stmt]) -> bool:
    return any(isinstance(step, ast.Expr) and "RaiseException" in ast.unparse(step.value)[:30] for step in suite)


def _is_instance(value: Any, kind: ast.expr) -> bool:
    if isinstance(kind, ast.Tuple):
        return any(_is_instance(value, option) for option in kind.elts)
    if isinstance(value, (Value, int, float)):
        return ast.unparse(kind) == {"b": "bool", "i": "int", "f": "float"}[dtype_of(value).kind]
    if value is not None and not isinstance(value, (Tensor, str)):
        raise Refusal("it tests the type of a container")
    return ast.unparse(kind) == type(value).__name__


class Interpreter:
    def __init__(self, places: Sequence[str], constant: Callable[[int], Any]) -> None:
        self._places = places
        self._constant = constant

    def run(self, suite: list[ast.stmt]) -> None:
        graph = current()
        for statement in suite:
            place = graph.place = self._places[statement.lineno - 1] or graph.place
            try:
                if graph.scope.variables.get(_GOES_ON, True) is not True:
                    raise Refusal("a loop goes on after it may have ended")
                self._execute(statement)
            except (Refusal, Raised) as ending:
                ending.place = ending.place or place
                raise

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[target], value=value):
                self._assign(target, self._evaluate(value))
            case ast.Expr(value=value):
                self._evaluate(value)
            case ast.Return(value=ast.expr() as value):
                current().scope.variables[RESULT] = self._evaluate(value)
            case ast.If(test=test, body=body, orelse=orelse):
                condition = self._evaluate(test)
                if isinstance(condition, Immaterial):
                    condition = _only_raises(orelse) or (condition.usual and not _only_raises(body))
                if isinstance(condition, Value):
                    branch(condition, lambda: self.run(body), lambda: self.run(orelse))
                else:
                    self.run(body if condition else orelse)
            case ast.For(target=target, iter=ast.Call(args=args), body=body):
                bounds = [self._evaluate(bound) for bound in args]
                start, step = (bounds[0], bounds[2]) if len(bounds) == 3 else (0, 1)
                count = len(range(*bounds)) if len(bounds) == 3 else bounds[0]
                self._loop(count, None, lambda i: self._assign(target, add(start, multiply(i, step))), body)
            case ast.While(test=test, body=body):
                self._loop(None, test, lambda _: None, body)
            case ast.With(body=body):
                self.run(body)
            case ast.Break():
                current().scope.variables[_GOES_ON] = False
            case ast.Pass():
                pass
            case _:
                raise Refusal(f"`{ast.unparse(statement)}` is not supported")

    def _loop(self, count: Any, test: ast.expr | None, begin: Callable[[Any], None], body: list[ast.stmt]) -> None:
        def holds() -> Operand:
            return True if test is None else self._evaluate(test)

        def run_round(index: Operand) -> Operand:
            names = set(current().scope.variables)
            current().scope.variables[_GOES_ON] = True
            begin(index)
            self.run(body)
            variables = current().scope.variables
            goes_on, variables[_GOES_ON] = variables[_GOES_ON], True
            for name in variables.keys() - names:
                del variables[name]
            return False if goes_on is False else both(goes_on, holds())

        def repeat_from(first: int, goes_on: Operand) -> None:
            rest = None if count is None else add(count, -first)
            repeat(rest, goes_on, lambda index: run_round(add(index, first)))

        graph, goes_on = current(), holds()
        place = graph.place
        for index in itertools.count():
            if goes_on is False or (isinstance(count, int) and index >= count):
                return
            is_long = index == 0 and count > _MOST_UNROLLED if isinstance(count, int) else index == _MOST_UNROLLED
            if isinstance(goes_on, Value) or isinstance(count, Value) or is_long:
                try:
                    return repeat_from(index, goes_on)
                except (Refusal, Raised) as ending:
                    if example_of(goes_on) is None or (count is not None and example_of(count) is None):
                        raise Refusal(str(ending)) if isinstance(ending, Raised) else ending from None
                    graph.place = place
                    count = fixed(count, f"the number of a loop's rounds cannot stay open ({ending})")
                    goes_on = fixed(goes_on, f"a loop's condition cannot stay open ({ending})")
                    if not goes_on or (count is not None and index >= count):
                        return
            goes_on = run_round(index)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            current().scope.variables[target.id] = value
        elif isinstance(target, ast.Tuple):
            for part, item in zip(target.elts, value, strict=True):
                self._assign(part, item)
        elif not (isinstance(target, ast.Attribute) and target.attr == "enabled"):  # of a switch of the grad mode
            raise Refusal(f"it assigns to `{ast.unparse(target)}`")

    def _evaluate(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return _NAMES[name] if name in _NAMES else settled(current().scope.variables[name])
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._evaluate(operand)
            case ast.Attribute(value=ast.Name(id="CONSTANTS"), attr=name):
                return self._constant(int(name[1:]))
            case ast.Tuple(elts=items):
                return tuple(map(self._evaluate, items))
            case ast.List(elts=items):
                return Container(Cell([self._evaluate(item) for item in items]))
            case ast.Dict(keys=keys, values=values):
                names = [fixed(self._evaluate(key), "a dict's key depends on the inputs") for key in keys if key]
                return Container(Cell(dict(zip(names, map(self._evaluate, values), strict=True))))
            case ast.Subscript(value=value, slice=index):
                return apply("__getitem__", [self._evaluate(value), self._evaluate(index)], {})
            case ast.Call(func=callee, args=args, keywords=keywords):
                return self._call(ast.unparse(callee), args, keywords)
        raise Refusal(f"`{ast.unparse(expression)}` is not supported")

    def _call(self, callee: str, args: list[ast.expr], keywords: list[ast.keyword]) -> Any:
        if callee in ("annotate", "unchecked_cast"):
            return self._evaluate(args[1])
        if callee == "uninitialized":
            return ABSENT
        if callee == "isinstance":
            return _is_instance(self._evaluate(args[0]), args[1])
        if callee.endswith(".__new__"):
            return None
        values = [self._evaluate(argument) for argument in args]
        if callee.startswith("__torch__."):
            return tuple(values)
        if callee == "ops.prim.RefuseChange" and is_unchanged(*values[1:]):
            return None
        if callee.startswith("ops.prim.Refuse"):
            raise Refusal(values[0])
        if callee == "ops.prim.RaiseException":
            message = values[0] if isinstance(values[0], str) else ""
            kind = values[1].removeprefix("builtins.") if values[1:] and values[1] else "an error"
            error = f"the program raises {kind}{message and ': '}{message}"
            raise Raised(message if message.startswith(GUARD_PREFIX) else error)
        name = _CONVERSIONS.get(callee, callee.removeprefix("torch.").removeprefix("ops.").removeprefix("prim."))
        named = {str(keyword.arg): self._evaluate(keyword.value) for keyword in keywords}
        qualified = callee.replace("torch.", "aten.", 1).removeprefix("ops.").replace(".", "::")
        try:
            return apply(name, values, named)
        except Refusal as refusal:
            raise Refusal(f"{qualified}: {refusal}") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Mappings do not check their arguments, and a branch that is never taken may give them anything.
            raise Refusal(f"{qualified}: these arguments are not supported ({error!r})") from None
