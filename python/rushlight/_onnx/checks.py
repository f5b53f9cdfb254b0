"""What the file holds its inputs to. An axis that must have one size is fixed in the signature.

ONNX has no assertion, so any other check is a Reshape that fails, and whose name says why. The checks form a chain
that the results depend on.
"""

from __future__ import annotations

from typing import Any

from rushlight._onnx.arithmetic import cast, equal, negation, row
from rushlight._onnx.graph import add_node, constant, current, emit, fresh_name, settled
from rushlight._onnx.values import BOOL, INT64, Operand, Raised, Refusal, Value, example_of

CHECKED = "#checked"  # the variable that holds the chain's end, a zero with one axis
CHECK_PREFIX = "this file needs"
GUARD_PREFIX = "the trace does not hold"


def start_checks() -> None:
    current().scope.variables[CHECKED] = constant([0], INT64)


def after_checks(x: Value) -> Value:
    chain = current().scope.variables[CHECKED]
    if chain.constant is not None:
        return x
    return emit("Reshape", x, emit("Add", emit("Shape", x), chain), shape=x.dims, allowzero=1)


def learn(number: Value, value: Any) -> None:
    """Notes the value that a number has from here on, and what follows from that."""
    current().scope.facts[number.name] = value
    op, inputs = number.source
    if op == "Not":
        learn(inputs[0], not value)
    elif op == "And" and value:
        for part in inputs:
            learn(part, True)
    elif op == "Equal" and value and inputs[0].dtype == INT64:
        for unknown, known in (inputs, inputs[::-1]):
            if known.constant is not None:
                learn(unknown, known.constant.item())


def require(condition: Operand, reason: str, warns: bool = False) -> None:
    """`warns` is for a limit that the model itself does not have."""
    graph, condition = current(), settled(condition)
    if not isinstance(condition, Value):
        if not condition:
            raise Raised(reason)
        return
    reason = reason if not graph.place or 'File "' in reason else f"{reason}, at\n{graph.place}"
    length = emit("Where", cast(condition, BOOL), row([1]), row([2]))
    known = len(graph.scope.facts)
    learn(condition, True)
    # A guard that holds a size to one value is a limit that the model itself does not have.
    news = list(graph.scope.facts.values())[known:]
    warns |= reason.startswith(GUARD_PREFIX) and condition.example is not None and int in map(type, news)
    if graph.scope is graph.root:
        pinned = [axis for name, axis in graph.axes.items() if name in graph.root.facts and axis not in graph.pinned]
        graph.pinned.update(dict.fromkeys(pinned, (reason, warns)))
    chain = Value(fresh_name("checked"), INT64, (1,))
    node = add_node("Reshape", [graph.scope.variables[CHECKED], length], [chain.name])
    node.name = f"{chain.name}: {CHECK_PREFIX} other inputs, since {reason}"
    node.warning = f"the file fails for other inputs, since {reason}" if warns else ""
    graph.scope.variables[CHECKED] = chain


def expect(size: Operand, wanted: Operand) -> None:
    """For a size that the operator at hand checks anyway, so that the signature shows it."""
    graph = current()
    axis = graph.axes.get(size.name) if isinstance(size, Value) else None
    if axis is not None and isinstance(wanted, int):
        require(equal(size, wanted), f"a layer takes the size {wanted}")
        if axis in graph.pinned:
            graph.pinned[axis] = (graph.pinned[axis][0], False)


def fixed(number: Operand, why: str) -> Any:
    """The number as it is for the example, which the file then requires."""
    number = settled(number)
    if not isinstance(number, Value):
        return number
    example = example_of(number) if number.is_number else None
    if example is None:
        raise Refusal(why)
    holds = equal(number, example) if number.dtype != BOOL else number if example else negation(number)
    require(holds, f"{why}, so it is taken to be {example}, as in the example", warns=True)
    return example
