"""Records calls to torch's operators, as its function and dispatch modes report them."""

from __future__ import annotations

import types
from typing import Any

import torch

from rushlight import _cuda, _native
from rushlight._classify import operator_of
from rushlight._modes import autocasts_elsewhere
from rushlight._tracing import current, effects, numbers, sites, spelling, structures
from rushlight._tracing.autocast import AutocastModes
from rushlight._tracing.escapes import Escapes
from rushlight._tracing.grad_modes import GradModes
from rushlight._tracing.program import Kind, Node
from rushlight._tracing.snapshot import address_of
from rushlight._tracing.tracer import SCALARS, Tracer

_REFUSED = {
    **dict.fromkeys(("backward", "grad", "register_hook", "retain_grad"), "it uses autograd"),
    **dict.fromkeys(
        (
            "data_ptr",
            "const_data_ptr",
            "untyped_storage",
            "storage",
            "__dlpack__",
            "__reduce_ex__",
            "set_",
            "is_set_to",
        ),
        "it reaches into a tensor's memory",
    ),
    **dict.fromkeys(("apply_", "map_", "map2_"), "it runs Python on each element of a tensor"),
}


def _name_of(function: Any) -> str:
    if isinstance(function, torch._ops.OpOverload):
        return str(function.overloadpacket.__name__)
    return str(getattr(function, "__name__", ""))


def _is_custom(function: Any) -> bool:
    """Such an operator may have state or effects, even if it has no tensor."""
    name = getattr(getattr(function, "overloadpacket", function), "_qualified_op_name", None)
    return isinstance(name, str) and _native.is_custom_operator(name)


def _random_states() -> list[torch.Tensor]:
    return [state for _, state in _cuda.random_state()]


class Operators:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.escapes = Escapes(tracer)
        self.grad_modes = GradModes()
        self.autocast = AutocastModes(tracer)
        self._operands: list[tuple[Any, Node]] = []
        self._written: list[Any] = []

    def is_watching(self) -> bool:
        return current.tracer() is self._tracer

    def enters(self, function: Any) -> bool:
        """Whether to record what a function does rather than the function."""
        name = _name_of(function)
        return (
            isinstance(function, types.FunctionType)
            and name not in (*spelling.SYNTAX, *_REFUSED, "__deepcopy__")
            and self.escapes.handler(name) is None
            and operator_of(function) is None
        )

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tracer, name = self._tracer, _name_of(function)
        tracer.lookups.contents(*(part for part in (*args, *kwargs.values()) if part is not tracer.reads.shared_array))
        plain_args, plain_kwargs = structures.mapped(numbers.plain, (args, kwargs))
        if torch._C._are_functorch_transforms_active():
            tracer.refuse("it uses a transform of torch.func")
        if name == "_set_grad_enabled":
            self.grad_modes.note_switch(*plain_args)
        self.escapes.check_exposed()
        if name == "__get__":
            result = function(*args)
            if not isinstance(result, torch.Tensor) or function.__self__.__name__ in ("grad", "_base"):
                return self.escapes.attribute(getattr(function.__self__, "__name__", "__get__"), result, args[0])
        elif name == "type" and len(args) == 1 and not kwargs:
            for attribute in ("dtype", "device"):
                self.escapes.attribute(attribute, getattr(args[0], attribute), args[0])
            return function(*args)
        elif handler := self.escapes.handler(name):
            return handler(function(*plain_args, **plain_kwargs), *args, **kwargs)
        if torch._C._is_any_autocast_enabled() and autocasts_elsewhere():
            tracer.refuse("it runs under autocast for another device than the CPU and CUDA")
        if name in _REFUSED:
            tracer.refuse(_REFUSED[name])
            return function(*plain_args, **plain_kwargs)
        return self._record(function, name, args, kwargs, lambda: function(*plain_args, **plain_kwargs))

    def _record(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], run: Any) -> Any:
        tracer = self._tracer
        leaves = list(structures.walk(args[:1] if name == "__deepcopy__" else (args, kwargs)))
        operands = [(leaf, tracer.node_of(leaf)) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        generators = [leaf for leaf in leaves if isinstance(leaf, torch.Generator)]
        if tracer.undo is not None:
            tracer.undo.keep(generators)
        random_state = _random_states()
        self._operands, self._written = operands, []
        try:
            result = run()
        except Exception as error:
            tracer.refuse(f"it catches an error of {name}, which it might not meet in another call ({error})")
            raise
        finally:
            self._operands, written, self._written = [], self._written, []
        if not operands and not structures.tensors_in(result) and not _is_custom(function):
            # Such as torch.device(...): nothing to record, but its result depends on the numbers that it was given.
            for leaf in filter(numbers.is_number, leaves):
                tracer.guard_equal(tracer.node_of(leaf), leaf.value)
            return result
        is_random = bool(generators) or any(
            not torch.equal(before, after) for before, after in zip(random_state, _random_states(), strict=False)
        )
        tracer.effects.draws |= is_random
        tracer.is_random |= is_random
        for generator in generators:
            tracer.effects.written |= tracer.node_of(generator).roots

        is_off = self.grad_modes.is_off() and not effects.changes_metadata(name)
        if is_off:
            for tensor, source in operands:
                tracer.track(tensor, tracer.detached(source))
        with self.autocast.recorded(_native.follows_autocast(f"aten::{spelling.SYNTAX.get(name, (name,))[0]}")):
            if tracer.host_random and is_random:
                node = tracer.host_call(lambda *a, **k: function(*a, **k), *tracer.inputs_of(args, kwargs))
            else:
                node = spelling.node_for(tracer, function, name, args, kwargs, result)
        node.is_detached = is_off
        for tensor, source in operands if is_off else ():
            tracer.track(tensor, source)
        if written:
            self.escapes.check_exposed([*map(address_of, written)])
            given = set(map(address_of, structures.tensors_in(result)))
            viewed = [source for tensor, source in operands if address_of(tensor) in given]
        else:
            target, is_reflected = spelling.SYNTAX.get(name, (name, False))
            may_view = effects.may_give_view(target if is_reflected else name)
            viewed = [source for _, source in operands if may_view]
        node.roots = {key: owner for source in viewed for key, owner in source.roots.items()}
        in_place = bool(_native.out_of_place_name(name))
        targets = [
            *written,
            *structures.tensors_in(kwargs.get("out")),
            *structures.tensors_in(args[:1] if in_place else ()),
        ]
        return self._bind(result, node, targets, name)

    def _bind(self, result: Any, node: Node, targets: list[Any], name: str) -> Any:
        tracer = self._tracer
        if isinstance(result, torch.Tensor):
            if any(result is target for target in targets):
                # Its sizes may have changed, so what is known of the old node is of no more use.
                return result if node.is_detached else tracer.track(result, node)
            return tracer.bind_tensor(result, node, fresh=True)
        if isinstance(result, (tuple, list)):
            if type(result) in (tuple, list, torch.Size):
                tracer.guard_length(node, len(result))
            parts = {
                index: self._bind(item, tracer.part(node, index), targets, name) for index, item in enumerate(result)
            }
            return structures.rebuilt(result, parts)
        if type(result) in (int, float):
            return tracer.bind_number(result, node)
        if result is not None:
            if not isinstance(result, SCALARS):
                tracer.refuse(f"{name} gives a {type(result).__name__}")
            tracer.guard_equal(node, result)
        return result

    def note_writes(self, tensors: list[Any]) -> None:
        """Comes before the writes."""
        addresses = set(map(address_of, tensors)) - {None}
        for tensor, node in self._operands if addresses else ():
            if address_of(tensor) in addresses:
                self._written.append(tensor)
                self._tracer.changes += 1
                self._tracer.effects.written |= node.roots
                if self._tracer.undo is not None and node.roots:
                    self._tracer.undo.keep(tensor)

    def note_unseen(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """For an operator that ran under no function that we know of, such as a legacy constructor's."""
        tracer, aten = self._tracer, torch.ops.aten
        if operator is aten.lift_fresh.default:
            tracer.track(result, tracer.literal(result))
            if not result.untyped_storage().resizable():  # its memory is an array's
                self.escapes.expose(result)
        elif operator is aten.empty.memory_format and not structures.tensors_in((args, kwargs)) and _is_legacy_call():
            place = {} if result.is_cpu else {"device": result.device.type}
            inputs, keywords = tracer.inputs_of(args, {"dtype": result.dtype, **place})
            tracer.track(result, tracer.add(Kind.OPERATOR, "aten::empty", *inputs, keywords=keywords))
        elif operator in (aten.alias.default, aten.detach.default):
            source = tracer.node_of(args[0])
            tracer.track(result, source if operator is aten.alias.default else tracer.detached(source))
        elif structures.tensors_in((args, kwargs, result)):
            tracer.refuse(f"{operator} is run by code that a trace cannot see, such as a C++ extension")


def _is_legacy_call() -> bool:
    """An extension's `empty` is filled unseen, whereas that of torch.Tensor(2, 3) is not."""
    return "Tensor(" in sites.user_site().text
