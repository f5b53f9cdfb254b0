"""Records a call to compiled code or to an autograd Function as one node, which keeps its branches and its backward."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from rushlight._function import ScriptFunction
from rushlight._tracing import numbers, structures
from rushlight._tracing.attributes import Attributes
from rushlight._tracing.compiled_modules import behind, is_compiled
from rushlight._tracing.operators import Operators
from rushlight._tracing.program import Kind
from rushlight._tracing.snapshot import Snapshot, address_of
from rushlight._tracing.tracer import Tracer


class Calls:
    def __init__(self, tracer: Tracer, operators: Operators, attributes: Attributes) -> None:
        self._tracer, self._operators, self._attributes = tracer, operators, attributes
        self.passed: list[Any] = []  # the modules that compiled code is given

    def record(self, callee: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Records a call of `callee`, and gets the result by calling `run`, which must behave the same."""
        tracer = self._tracer
        self._operators.escapes.check_exposed()
        if torch._C._are_functorch_transforms_active():
            tracer.refuse("it uses a transform of torch.func")
        module, method = self._as_method(callee)
        first = tracer.node_of(callee if module is None else module)
        if isinstance(callee, ScriptFunction) and module is None:
            first = tracer.constant(callee)  # so that it is inlined
        given = filter(callable, structures.walk((args, kwargs)))
        for function in (getattr(callee, "_owner", None), getattr(run, "func", None), *given):
            if any(map(tracer.is_traced, _closed_over(function))):
                tracer.refuse("compiled code closes over one of its tensors or sizes, which must be passed instead")
        self.passed += [part for part in structures.walk((module, args, kwargs)) if isinstance(part, nn.Module)]
        tracer.lookups.copied(*args, *kwargs.values())
        tracer.changes += 1
        inputs, keywords = tracer.inputs_of(args, kwargs)
        roots = {key: owner for node in (first, *inputs) for key, owner in node.roots.items()}
        plain_args, plain_kwargs = structures.mapped(numbers.plain, (args, kwargs))
        if tracer.undo is not None:
            tracer.undo.keep((module, plain_args, plain_kwargs))
        containers = Snapshot(random=False)
        containers.keep(
            [part for part in structures.walk((plain_args, plain_kwargs)) if not isinstance(part, nn.Module)], False
        )
        random_state = torch.default_generator.get_state()
        try:
            result = run(*plain_args, **plain_kwargs)
        except Exception as error:
            tracer.refuse(f"it catches an error of compiled code, which it might not meet in another call ({error})")
            raise
        if any(True for _ in containers.changed_containers()):
            tracer.refuse("compiled code changes a list or a dict that it is given")
        # Another call may take another branch, so assume that it may write to its arguments and draw random numbers.
        tracer.effects.at_risk |= roots
        tracer.effects.draws = True
        is_random = not torch.equal(random_state, torch.default_generator.get_state())
        tracer.is_random |= is_random
        with self._operators.autocast.recorded(True):
            if tracer.host_random and is_random:
                node = tracer.host_call(lambda *a, **k: callee(*a, **k), inputs, keywords)
            else:
                node = tracer.add(Kind.METHOD if method else Kind.CALL, method, first, *inputs, keywords=keywords)
        node.roots = roots
        self._operators.escapes.check_exposed([*map(address_of, structures.tensors_in(plain_args))])
        result = tracer.bind(result, node, follow=True)
        for tensor in structures.tensors_in(result) if self._operators.grad_modes.is_off() else ():
            tracer.track(tensor, tracer.detached(tracer.node_of(tensor)))
        return result

    def _as_method(self, callee: Any) -> tuple[Any, str]:
        """The module that a callee is or belongs to, and the name of the method, if it is one."""
        if isinstance(callee, nn.Module):
            return callee, ""
        bound: Any = getattr(callee, "_owner", None)
        owner = bound.__self__ if isinstance(bound, types.MethodType) else None
        if isinstance(owner, nn.Module) and getattr(type(owner), bound.__name__, None) is bound.__func__:
            return owner, bound.__name__
        for module in filter(is_compiled, self._attributes.modules()):
            if isinstance(module, torch.jit.ScriptModule):
                if isinstance(callee, torch._C.ScriptMethod) and callee.owner == behind(module)._c:
                    return module, callee.name
            elif name := next((name for name, method in module._methods.items() if method is callee), ""):
                return module, name
        return None, ""


def _closed_over(function: Any) -> list[Any]:
    values = [*structures.walk(function)]
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # the cell is still empty
            values += structures.walk(cell.cell_contents)
    return values
