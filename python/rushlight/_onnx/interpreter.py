"""Runs the IR of a flat call on values that stand for ONNX's, which adds the nodes to the graph.

Ranks, dtypes and the sizes of weights are known here, so most branches fall away. `if x.dim() == 4` takes one path,
while `if x.size(0) > 1` becomes an ONNX If.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from rushlight._onnx import ir, operators  # noqa: F401
from rushlight._onnx.arithmetic import add, both, multiply
from rushlight._onnx.checks import GUARD_PREFIX, fixed
from rushlight._onnx.control_flow import branch, repeat
from rushlight._onnx.graph import current, settled
from rushlight._onnx.memory import Cell, Container, Tensor, is_unchanged
from rushlight._onnx.merging import ABSENT
from rushlight._onnx.registry import apply
from rushlight._onnx.values import Immaterial, Operand, Raised, Refusal, Value, dtype_of, example_of

RESULT = "#result"
_GOES_ON = "#goes_on"  # false after a `break`
_MOST_UNROLLED = 64
_RAISE = "prim::RaiseException"


def _only_raises(block: ir.Block) -> bool:
    values = (statement.value for statement in block if isinstance(statement, ir.Evaluate))
    return any(isinstance(value, ir.Call) and value.operator == _RAISE for value in values)


def _type_name(value: Any) -> str:
    if isinstance(value, (Value, int, float)):
        return {"b": "bool", "i": "int", "f": "float"}[dtype_of(value).kind]
    if value is not None and not isinstance(value, (Tensor, str)):
        raise Refusal("it tests the type of a container")
    return type(value).__name__


def _raised(message: Any, kind: str) -> Raised:
    text = message if isinstance(message, str) else ""
    if text.startswith(GUARD_PREFIX):
        return Raised(text)
    return Raised(f"the program raises {kind.removeprefix('builtins.')}{text and ': '}{text}")


def _call(operator: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if operator == "prim::RefuseChange" and is_unchanged(*arguments[1:]):
        return None
    if operator in ("prim::Refuse", "prim::RefuseChange"):
        raise Refusal(arguments[0])
    if operator == _RAISE:
        raise _raised(*arguments)
    try:
        return apply(operator.removeprefix("aten::").removeprefix("prim::"), arguments, keywords)
    except Refusal as refusal:
        raise Refusal(f"{operator}: {refusal}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Mappings do not check their arguments, and a branch that is never taken may give them anything.
        raise Refusal(f"{operator}: these arguments are not supported ({error!r})") from None


def _assign(variable: str, value: Any) -> None:
    current().scope.variables[variable] = value


class Interpreter:
    def __init__(self, constant: Callable[[int], Any]) -> None:
        self._constant = constant

    def run(self, block: ir.Block) -> None:
        graph = current()
        for statement in block:
            place = graph.place = statement.place or graph.place
            try:
                if graph.scope.variables.get(_GOES_ON, True) is not True:
                    raise Refusal("a loop goes on after it may have ended")
                self._execute(statement)
            except (Refusal, Raised) as ending:
                ending.place = ending.place or place
                raise

    def _execute(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Assign():
                current().scope.variables.update(zip(statement.variables, self._each(statement.values), strict=True))
            case ir.Evaluate():
                self._evaluate(statement.value)
            case ir.Return():
                _assign(RESULT, self._evaluate(statement.value))
            case ir.If():
                self._branch(self._evaluate(statement.condition), statement.body, statement.else_body)
            case ir.For(variable=variable):
                bounds = self._each(statement.bounds)
                start, step = (bounds[0], bounds[2]) if len(bounds) == 3 else (0, 1)
                count = len(range(*bounds)) if len(bounds) == 3 else bounds[0]
                self._loop(count, None, lambda i: _assign(variable, add(start, multiply(i, step))), statement.body)
            case ir.While():
                self._loop(None, statement.condition, lambda _: None, statement.body)
            case ir.GradMode():
                self.run(statement.body)
            case ir.Break():
                _assign(_GOES_ON, False)
            case ir.Unreachable():
                raise Refusal("it reaches a statement that should be unreachable")

    def _branch(self, condition: Any, body: ir.Block, else_body: ir.Block) -> None:
        if isinstance(condition, Immaterial):
            condition = _only_raises(else_body) or (condition.usual and not _only_raises(body))
        if isinstance(condition, Value):
            branch(condition, lambda: self.run(body), lambda: self.run(else_body))
        else:
            self.run(body if condition else else_body)

    def _loop(self, count: Any, test: ir.Expression | None, begin: Callable[[Any], None], body: ir.Block) -> None:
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

    def _each(self, expressions: list[ir.Expression]) -> list[Any]:
        return [self._evaluate(expression) for expression in expressions]

    def _evaluate(self, expression: ir.Expression) -> Any:
        match expression:
            case ir.Variable(name):
                return settled(current().scope.variables[name])
            case ir.Literal(value):
                return value
            case ir.Constant(number):
                return self._constant(number)
            case ir.Call(operator, arguments, keywords):
                positional = self._each(arguments)
                return _call(operator, positional, {name: self._evaluate(item) for name, item in keywords.items()})
            case ir.Item(container, index):
                return apply("__getitem__", self._each([container, index]), {})
            case ir.Tuple(items):
                return tuple(self._each(items))
            case ir.List(items):
                return Container(Cell(self._each(items)))
            case ir.Dict(keys, items):
                names = [fixed(self._evaluate(key), "a dict's key depends on the inputs") for key in keys]
                return Container(Cell(dict(zip(names, self._each(items), strict=True))))
            case ir.IsInstance(tested, types):
                return _type_name(self._evaluate(tested)) in types
            case ir.Uninitialized():
                return ABSENT
