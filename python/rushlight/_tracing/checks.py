"""Compares a trace with the code that it came from."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from rushlight._errors import Error
from rushlight._tracing import structures
from rushlight._tracing.program import Kind, Node, guard_message, refusal_message
from rushlight._tracing.recording import Recording, Target, rehearse
from rushlight._tracing.snapshot import Snapshot, attributes_of, copied


def difference(actual: Any, expected: Any, tolerance: float | None, where: str) -> str | None:
    """Describes the first difference, or returns None.

    `tolerance` is relative to a tensor's largest expected value. With None, only structure, shape and dtype count.
    """
    parts, given = structures.parts_of(expected), structures.parts_of(actual)
    if parts is not None:
        if given is None or list(given) != list(parts):
            return f"{where} has another structure"
        found = (difference(given[key], part, tolerance, f"{where}[{key!r}]") for key, part in parts.items())
        return next(filter(None, found), None)
    if isinstance(expected, torch.Tensor):
        return _tensor_difference(actual, expected, tolerance, where)
    if tolerance is None or actual is expected or (not isinstance(actual, torch.Tensor) and actual == expected):
        return None
    is_real = isinstance(actual, float) and isinstance(expected, float)
    if is_real and (math.isclose(actual, expected, rel_tol=tolerance) or (math.isnan(actual) and math.isnan(expected))):
        return None
    return f"{where} is {actual!r} instead of {expected!r}"


def _tensor_difference(actual: Any, expected: Any, tolerance: float | None, where: str) -> str | None:
    if not isinstance(actual, torch.Tensor) or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{where} is not a tensor of shape {tuple(expected.shape)} and dtype {expected.dtype}"
    if tolerance is None or expected.is_meta:
        return None
    actual, expected, slack = actual.detach(), expected.detach(), 0.0
    if expected.is_floating_point() and expected.isfinite().any():
        share = tolerance and max(tolerance, 8 * torch.finfo(expected.dtype).eps)
        slack = share * expected[expected.isfinite()].abs().max().item()
    wrong = (
        ~torch.isclose(actual, expected, 0, slack, equal_nan=True)
        if slack
        else (actual != expected) & ((actual == actual) | (expected == expected))
    )
    if not wrong.any():
        return None
    first = f"{actual[wrong][0].item()} instead of {expected[wrong][0].item()}"
    return f"{where} has {first}, and differs in {int(wrong.sum())} of {wrong.numel()} elements"


def _same_memory(a: Any, b: Any) -> bool:
    return (a.data_ptr(), a.shape, a.stride(), a.dtype) == (b.data_ptr(), b.shape, b.stride(), b.dtype)


def same_steps(first: Recording, second: Recording) -> bool:
    def same_value(a: Node, b: Node) -> bool:
        if a.kind is Kind.GLOBAL and a.value is first.captured:
            x, y = getattr(a.value, a.name), getattr(b.value, b.name, None)
            return x is y or (callable(x) and x == y)
        if a.kind is Kind.LIVE_CALL or (a.kind is Kind.CONSTANT and a.name == "host"):
            return bool(a.value.__qualname__ == b.value.__qualname__)
        if a.kind is Kind.GLOBAL:
            return a.value is b.value or (
                type(a.value) is type(b.value) is SimpleNamespace and _same_memory(a.value.array, b.value.array)
            )
        return type(a.value) is type(b.value) and difference(a.value, b.value, 0.0, "") is None

    return first.program.matches(second.program, same_value)


def state_of(recording: Recording, extra: list[Any]) -> dict[str, Any]:
    """What a call could change, apart from its arguments."""
    state = dict(vars(recording.captured)) | {f"parameters[{index}]": tensor for index, tensor in enumerate(extra)}
    for index, module in enumerate(recording.modules):
        state |= {f"{type(module).__name__}#{index}.{name}": value for name, value in attributes_of(module).items()}
    return {
        name: value
        for name, value in state.items()
        if type(value) in (int, float, bool) or structures.tensors_in(value)
    }


def observe(
    function: Callable[..., Any], recording: Recording, args: tuple[Any, ...], kwargs: dict[str, Any], extra: list[Any]
) -> dict[str, Any]:
    """The outcome of a call on copies of the arguments, which is then undone."""
    undo = Snapshot()
    undo.keep((vars(recording.captured), recording.modules, extra))
    args, kwargs = copied((args, kwargs))
    try:
        return copied(outcome(function(*args, **kwargs), recording, args, kwargs, extra))  # type: ignore[no-any-return]
    finally:
        undo.restore()


def outcome(result: Any, recording: Recording, args: Any, kwargs: Any, extra: list[Any]) -> dict[str, Any]:
    return {"result": result, "arguments": [*args, *kwargs.values()], "state": state_of(recording, extra)}


def compare(actual: dict[str, Any], expected: dict[str, Any], tolerance: float | None, name: str) -> None:
    for part, value in expected.items():
        if found := difference(actual[part], value, tolerance, f"the {part}"):
            raise Error(
                f"mismatch between the trace of {name} and the original: {found}. The code may depend on something "
                "outside Python. Use script for it."
            )


def compare_state(recording: Recording, name: str) -> None:
    for check in recording.checks:
        if not check.holds():
            raise Error(f"mismatch between {name} and its trace, since {guard_message(check.assumption(), check.site)}")


def check(
    target: Target,
    recording: Recording,
    compiled: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tolerance: float,
) -> None:
    """Checks the trace by tracing again with these arguments. Only if the two differ does it compare results."""
    again = rehearse(target, args, kwargs)
    if again.refusal is not None:
        raise Error(again.refusal)
    if same_steps(recording, again):
        return
    _refuse_outside_state(recording, again)
    expected = observe(target.function, recording, args, kwargs, [])
    actual = observe(compiled, recording, args, kwargs, [])
    compare(actual, expected, None if recording.is_random else tolerance, target.name)


def refuse_clock(target: Target, recording: Recording, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raises if the code read the clock and a second run gives a different trace. Merely timing itself is fine."""
    site = recording.clock_site
    if site and not same_steps(recording, rehearse(target, args, kwargs)):
        raise Error(refusal_message("what it computes depends on the clock, or on the system's random bytes", site))


def _refuse_outside_state(first: Recording, second: Recording) -> None:
    """Raises if the second run captured a tensor that differs from call to call.

    Either the first run computed it from its arguments and left it behind, or the tracer never saw it being made.
    """
    made = {id(tensor): node for reference, node in first.left_behind if (tensor := reference()) is not None}
    varying: set[Node] = set()
    for node in first.program.nodes:
        if node.kind is Kind.PARAMETER or (node.name not in ("size", "dim") and not varying.isdisjoint(node.inputs)):
            varying.add(node)
    for node in second.program.nodes:
        value = getattr(node.value, node.name) if node.kind is Kind.GLOBAL and node.value is second.captured else None
        if isinstance(value, torch.Tensor) and (id(value) not in made or made[id(value)] in varying):
            if id(value) not in made and not any(
                n.site == node.site and n.value is first.captured for n in first.program.nodes
            ):
                continue  # on a path that the first run did not take
            raise Error(
                "cannot trace this code: it uses a tensor that is another one in each call, but is neither an "
                f"argument nor a module's attribute, at\n  {node.site}\nUse script for it."
            )
