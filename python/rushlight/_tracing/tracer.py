"""The state of one recording: the nodes so far, and which node each live value corresponds to.

Tensors are mapped to nodes by identity, and traced numbers carry their own. `bind` goes from a node to the value that
the program sees, and adds guards on its structure. `node_of` goes the other way. For an argument `{"x": t, "n": 2}`,
the program gets a copy of the dict with an alias of `t`, and the trace guards the keys, the types and `n == 2`.
"""

from __future__ import annotations

import collections
import enum
import math
import sys
import types
import weakref
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch

from rushlight import _marks
from rushlight._tracing import blind_spots, numbers, sites, structures
from rushlight._tracing.lookups import Lookups
from rushlight._tracing.program import Kind, Node, refusal_message
from rushlight._tracing.reads import Reads
from rushlight._tracing.sites import Site
from rushlight._tracing.snapshot import Snapshot

SCALARS = (bool, int, float, str, type(None), torch.dtype, torch.device)
_CONSTANTS = (*SCALARS, types.EllipsisType, torch.memory_format, torch.layout, range, complex, enum.Enum)


@dataclass
class Effects:
    """What a run changes, apart from tensors that it made."""

    written: dict[tuple[int, str], Any] = field(default_factory=dict)  # as in Node.roots
    stored: dict[tuple[int, str], Any] = field(default_factory=dict)  # attributes of modules, likewise
    at_risk: dict[tuple[int, str], Any] = field(default_factory=dict)  # compiled code may write to these
    draws: bool = False

    def copy(self) -> Effects:
        return Effects(dict(self.written), dict(self.stored), dict(self.at_risk), self.draws)


class Token:
    """Ties numbers to their trace without keeping it alive."""

    def __init__(self) -> None:
        self.is_running = True
        self.read_elsewhere: list[Any] = []

    def note_read(self, number: Any) -> None:
        """Queues a guard for a number that was read while the tracer was not active, as by another thread."""
        if self.is_running:
            self.read_elsewhere.append(number)


def _weak_reference(value: Any) -> Any:
    """An older PyTorch's generators do not support weak references, so this falls back on the reference count."""
    try:
        return weakref.ref(value)
    except TypeError:
        held = [value, object()]
        return lambda: held[0] if sys.getrefcount(held[0]) > sys.getrefcount(held[1]) else None


def _is_abandoned(reference: weakref.ref[Any], returned: Counter[int]) -> bool:
    """Whether no variable holds the tensor. Autograd may hold it, so its count is compared with that of a probe."""
    value = reference()
    if value is None or not isinstance(value, torch.Tensor) or isinstance(value, torch.nn.Parameter):
        return value is None
    if hasattr(value, "_fix_weakref"):  # an older PyTorch keeps a reference of its own until this is called
        value._fix_weakref()
    probe = torch.empty(1)
    views = [probe[:]] if value._use_count() > 1 else []
    is_abandoned = sys.getrefcount(value) - returned[id(value)] <= sys.getrefcount(probe)
    del views
    return is_abandoned


def _rebuilder(value: Any) -> Any:
    """A function that rebuilds an object of this class from its parts, for classes that only Python can construct."""
    keys = list(structures.parts_of(value) or ())
    template = structures.mapped(
        lambda leaf: torch.empty(0) if isinstance(leaf, torch.Tensor) else numbers.plain(leaf), value, True
    )

    def rebuild(*parts: Any) -> Any:
        return structures.rebuilt(template, dict(zip(keys, parts, strict=True)))

    rebuild.__qualname__ = f"making a {type(value).__name__}"
    return rebuild


class Tracer:
    def __init__(self, undo: Snapshot | None, host_random: bool) -> None:
        self.undo = undo
        self.host_random = host_random
        self.token = Token()
        self.changes = 0  # how many writes to tensors or modules it has made, or may have
        self.reads = Reads(lambda: self.changes)
        self.lookups = Lookups(self.reads, self._guard_attribute)
        self.shared_arrays: list[tuple[Any, Any, Node]] = []  # (array, its tensor, the constant that copies it)
        self.nodes: list[Node] = []
        self.scope = ""
        self.fixed_site: Site | None = None
        self.refusal: str | None = None
        self.is_random = False
        self.effects = Effects()
        self.effects_before_guards = Effects()
        self.captured = types.SimpleNamespace()
        self.numbers: list[weakref.ref[Any]] = []
        self.find_elsewhere: Any = lambda value: None
        self._captures: dict[int, tuple[weakref.ref[Any], Node]] = {}
        self._tensors: dict[int, tuple[weakref.ref[Any], Node]] = {}
        self._originals: dict[int, tuple[weakref.ref[Any], Any]] = {}
        self._shared: dict[tuple[Any, ...], Node] = {}
        self._lent: list[tuple[Any, Any, dict[Any, Any], Node]] = []
        self._key_guards: list[tuple[Any, Node, list[Node]]] = []  # (dict, the guard on its order, those on each key)

    def site(self) -> Site:
        return self.fixed_site or sites.user_site()

    def refuse(self, what: str, site: Site | None = None) -> None:
        """Marks the trace as unusable. It does not raise, since the program could catch the exception."""
        if self.refusal is None:
            self.refusal = refusal_message(what, site or self.site())

    # Nodes

    def add(self, kind: Kind, name: str, *inputs: Node, **details: Any) -> Node:
        node = Node(kind, name, inputs, self.site(), self.scope, **details)
        self.nodes.append(node)
        return node

    def query(self, name: str, *inputs: Node, kind: Kind = Kind.OPERATOR) -> Node:
        """Adds a pure node. Identical queries share one node."""
        key = (kind, name, inputs)
        if key not in self._shared:
            rounding = max((node.rounding for node in inputs), default=0.0)
            self._shared[key] = self.add(kind, name, *inputs, is_query=True, rounding=rounding)
        return self._shared[key]

    def constant(self, value: Any) -> Node:
        key = (type(value), repr(value) if isinstance(value, SCALARS) else id(value))
        if key not in self._shared:
            self._shared[key] = self.add(Kind.CONSTANT, "", value=value, is_query=True)
        return self._shared[key]

    def forget_queries(self) -> None:
        self._shared.clear()

    def literal(self, tensor: Any) -> Node:
        """A fresh tensor on each call, with the values that this one has now."""
        values, array, self.reads.shared_array = self.constant(tensor.detach().clone()), self.reads.shared_array, None
        if array is not None and array.size and tensor.data_ptr() == array.ctypes.data and tensor.shape == array.shape:
            self.shared_arrays.append((array, tensor.detach(), values))
        return self.add(Kind.METHOD, "clone", values, is_query=True)

    def share_arrays(self) -> None:
        """Reads tensors over outside arrays in every call, which is cheaper than guarding the arrays' contents."""
        for array, tensor, node in self.shared_arrays:
            if self.reads.stop_checking(array):
                node.kind, node.name, node.value = Kind.GLOBAL, "array", types.SimpleNamespace(array=tensor)
                self.lookups.attribute(array, "shape")

    def detached(self, node: Node) -> Node:
        if node.is_detached:
            return node
        return self.add(Kind.METHOD, "detach", node, is_query=True, is_detached=True, roots=node.roots)

    def part(self, whole: Node, key: Any, attribute: bool = False) -> Node:
        if attribute:
            return self.add(Kind.GET, key, whole, is_query=True, roots=whole.roots)
        return self.add(Kind.OPERATOR, "aten::__getitem__", whole, self.node_of(key), is_query=True, roots=whole.roots)

    # Guards

    def guard(self, condition: Node, expected: bool = True, assumption: str = "") -> None:
        key = (Kind.GUARD, condition)
        if key not in self._shared:
            self._shared[key] = self.add(Kind.GUARD, assumption, condition, value=expected)
            self.effects_before_guards = self.effects.copy()

    def guard_equal(self, node: Node, value: Any) -> None:
        """Guards that the node equals the value. The node's type must be known to match already."""
        if isinstance(value, bool):
            self.guard(node, value)
        elif isinstance(value, float) and math.isnan(value):
            self.guard(self.query("aten::ne", node, node))
        elif isinstance(value, float) and node.rounding and math.isfinite(value):
            distance = self.query("prim::abs", self.query("aten::sub", node, self.constant(value)))
            condition = self.query("aten::le", distance, self.constant(abs(value) * node.rounding))
            self.guard(condition, True, f"`{node.text()}` is {value!r}")
        else:
            condition = self.query("aten::__is__" if value is None else "aten::eq", node, self.node_of(value))
            self.guard(condition, True, f"`{node.text()}` is {value!r}")

    def guard_type(self, node: Node, cls: type, expected: bool = True) -> None:
        condition = self.query("prim::isinstance", node, self.constant(cls))
        self.guard(condition, expected, f"`{node.text()}` is {'' if expected else 'not '}of type {cls.__name__}")

    def guard_length(self, node: Node, length: int) -> None:
        self.guard_equal(self.add(Kind.OPERATOR, "aten::len", node, is_query=True), length)

    def _guard_attribute(self, tensor: Any, name: str) -> None:
        """Guards a read of a custom attribute that a user may have set on a tensor."""
        original, node = self.original(tensor), self.known_node(tensor)
        if original is tensor or node is None or self.reads.is_for_output:
            return
        if (0, "") not in node.roots:
            self.lookups.attribute(original, name)
        elif name in vars(original):
            if type(vars(original)[name]) not in SCALARS:
                self.refuse(f"it reads `{node.text()}.{name}`, which could change unseen")
            self.guard(self.query("prim::hasattr", node, self.constant(name)))
            self._bind_leaf(vars(original)[name], self.part(node, name, attribute=True), follow=False)
        elif name not in vars(tensor) and not self.reads.is_by_library and not name.startswith("__"):
            # TorchScript cannot express this test, so a saved trace leaves it out.
            has_it = self.live_call(hasattr, [node, self.constant(name)], self.constant(False))
            self.guard(has_it, False, f"`{node.text()}` has no attribute {name}")

    # From values to nodes

    def known_node(self, tensor: Any) -> Node | None:
        reference, node = self._tensors.get(id(tensor), (None, None))
        return node if reference is not None and reference() is tensor else None

    def is_traced(self, value: Any) -> bool:
        """Whether it may differ from call to call because of the arguments."""
        if numbers.is_number(value):
            return value.trace is self.token
        node = self.known_node(value) if isinstance(value, torch.Tensor) else None
        return node is not None and node.kind not in (Kind.GLOBAL, Kind.GET)

    def node_of(self, value: Any) -> Node:
        if numbers.is_number(value):
            return value.source if value.trace is self.token else self.constant(value.pinned())
        if isinstance(value, torch.Tensor):
            return self.known_node(value) or self.find_elsewhere(value) or self._capture(value)
        if isinstance(value, numpy.generic):
            return self.constant(value.item())
        if isinstance(value, numpy.ndarray):
            return self.literal(torch.tensor(value.copy()))
        if isinstance(value, _CONSTANTS):
            return self.constant(value)
        parts = structures.parts_of(value)
        if parts is None:
            return self.find_elsewhere(value) or self._capture(value)
        return self.construct(value, [self.node_of(part) for part in parts.values()])

    def inputs_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Node], tuple[str, ...]]:
        return [self.node_of(value) for value in (*args, *kwargs.values())], tuple(kwargs)

    def construct(self, value: Any, items: list[Node]) -> Node:
        """A node that builds a container of the same kind as `value` from the items."""
        roots = {key: owner for item in items for key, owner in item.roots.items()}
        if structures.is_record(value):
            return self.host_call(_rebuilder(value), items)
        if isinstance(value, dict):
            if self.lent_node(value):
                self.reads.keys(value)  # the new dict has the order of the example
            items = [node for key, item in zip(value, items, strict=True) for node in (self.node_of(key), item)]
        if isinstance(value, tuple) and hasattr(type(value), "__match_args__") and value:
            return self.add(Kind.CALL, "", self.constant(type(value)), *items, is_query=True, roots=roots)
        names = {tuple: "TupleConstruct", list: "ListConstruct", dict: "DictConstruct", slice: "slice"}
        name = next(name for cls, name in names.items() if isinstance(value, cls))
        return self.add(Kind.OPERATOR, f"prim::{name}", *items, is_query=True, roots=roots)

    def whole_node(self, value: Any) -> Node:
        """As `node_of`, but it keeps the exact classes of containers, for a value that is returned or stored."""
        parts = structures.parts_of(value)
        if parts is None or self.lent_node(value):
            return self.lent_node(value) or self.node_of(value)
        items = [self.whole_node(part) for part in parts.values()]
        node = self.construct(value, items)
        if node.kind is Kind.CALL or type(value) in (tuple, list, dict, slice):
            return node
        if type(value) is torch.Size or (type(value) is collections.OrderedDict and not vars(value)):
            return self.live_call(type(value), [node], node)  # the core has these
        return self.live_call(_marks.ignore(_rebuilder(value)), items, node)

    def live_call(self, function: Any, inputs: list[Node], otherwise: Node) -> Node:
        """A call that freezing and saving leave out."""
        return self.add(Kind.LIVE_CALL, "", otherwise, *inputs, value=function, roots=otherwise.roots)

    def host_call(self, function: Any, inputs: list[Node], keywords: tuple[str, ...] = ()) -> Node:
        callee = self.add(Kind.CONSTANT, "host", value=_marks.ignore(function), is_query=True)
        return self.add(Kind.CALL, "", callee, *inputs, keywords=keywords)

    def _capture(self, value: Any) -> Node:
        """A tensor or an object from outside. It is read on every call, as a scripted function's globals are."""
        reference, node = self._captures.get(id(value), (None, None))
        if reference is not None and node is not None and reference() is value:
            return node
        name = f"captured{len(self.nodes)}"
        node = self.add(Kind.GLOBAL, name, value=self.captured, is_query=True)
        node.roots = {(id(self.captured), name): self.captured}
        if reference is not None:  # an earlier object had this id
            self._captures[-len(self.nodes)] = self._captures[id(value)]
        if isinstance(value, (torch.Tensor, torch.Generator)):
            # Held weakly until the run ends, to find out whether anything else holds it.
            self._captures[id(value)] = _weak_reference(value), node
        else:
            setattr(self.captured, name, value)
            self._captures[id(value)] = (lambda: value), node  # type: ignore[assignment]
        if isinstance(value, torch.Tensor):
            self.track(value, node)
        return node

    def hold_captured(self, returned: Counter[int]) -> None:
        """`returned` counts the references that the run's result holds, by id."""
        for reference, node in self._captures.values():
            if hasattr(self.captured, node.name):
                continue
            if _is_abandoned(reference, returned):
                self.refuse(
                    "it uses a tensor or a generator that was made where a trace cannot see, such as in another "
                    "thread, or that it then replaces in a variable that is not a module's attribute",
                    node.site,
                )
            setattr(self.captured, node.name, reference())

    # From nodes to values

    def track(self, tensor: Any, node: Node) -> Any:
        self._tensors[id(tensor)] = weakref.ref(tensor), node
        return tensor

    def tracked(self) -> list[tuple[weakref.ref[Any], Node]]:
        return [(reference, node) for reference, node in self._tensors.values() if reference() is not None]

    def release(self) -> None:
        """Lets go of the program's values now, rather than when cycles are next collected."""
        vars(self).clear()

    def alias(self, tensor: Any) -> Any:
        """A new Python object for the same tensor, since each object maps to only one node."""
        # PyTorch refuses to write a value that requires grad into a view that was made with gradients off.
        with torch.enable_grad():
            twin = torch.ops.aten.alias(tensor) if tensor.layout == torch.strided else tensor.clone()
        vars(twin).update(vars(tensor))
        self._originals[id(twin)] = weakref.ref(twin), self.original(tensor)
        weakref.finalize(twin, self._originals.pop, id(twin), None).atexit = False
        return twin

    def original(self, value: Any) -> Any:
        """What a value would have been with no trace running."""
        reference, original = self._originals.get(id(value), (None, None))
        return original if reference is not None and reference() is value else numbers.plain(value)

    def bind_tensor(self, tensor: Any, node: Node, fresh: bool = False) -> Any:
        """`fresh` says that an operator has just made it, so that nothing else can refer to it."""
        return self.track(tensor if fresh and self.known_node(tensor) is None else self.alias(tensor), node)

    def bind_number(self, value: Any, node: Node) -> Any:
        if isinstance(value, bool) or blind_spots.wants_plain_numbers():
            self.guard_equal(node, value)
            return value
        number = (numbers.Int if isinstance(value, int) else numbers.Float)(value, node, self.token)
        self.numbers.append(weakref.ref(number))
        return number

    def with_plain_numbers(self, value: Any) -> Any:
        """Lists and dicts are left alone, since the program may rely on their identity."""
        if isinstance(value, tuple) and any(map(numbers.is_number, structures.walk(value))):
            return structures.rebuilt(value, dict(enumerate(map(self.with_plain_numbers, value))))
        return numbers.pinned(value)

    def bind(self, value: Any, node: Node, follow: bool = False, seen: dict[int, Any] | None = None) -> Any:
        """Returns what the program sees for a value from outside, and guards the value's structure.

        With `follow`, numbers become traced numbers, and otherwise their values are guarded. `seen` preserves the
        identity of objects that occur twice.
        """
        value = numbers.plain(value)
        if seen is not None and id(value) in seen:
            bound, first = seen[id(value)]
            self.guard(self.query("aten::__is__", node, first))
            return bound
        parts = structures.parts_of(value)
        if isinstance(value, torch.Tensor):
            self.guard_type(node, torch.Tensor)
            bound = self.bind_tensor(value, node)
        elif parts is None or isinstance(value, slice):
            return self._bind_leaf(value, node, follow)
        else:
            key_guards = self._guard_keys(value, parts, node)
            by_name = structures.is_record(value)
            parts = {key: self.bind(part, self.part(node, key, by_name), follow, seen) for key, part in parts.items()}
            bound = structures.rebuilt(value, dict(parts))
            if isinstance(value, tuple):
                return bound
            self.lend(bound, value, node)
            if key_guards:
                self._key_guards.append((bound, key_guards[0], key_guards[1:]))
        if seen is not None:
            seen[id(value)] = bound, node
        return bound

    def _bind_leaf(self, value: Any, node: Node, follow: bool) -> Any:
        plain = value.item() if isinstance(value, numpy.generic) else value
        if type(plain) in (bool, int, float, str):
            self.guard_type(node, type(plain))
        if type(plain) is int and plain in (0, 1):
            self.guard_type(node, bool, False)
        if follow and type(value) in (int, float):
            return self.bind_number(value, node)
        if isinstance(plain, (*_CONSTANTS, slice)):
            self.guard_equal(node, plain)
        elif callable(value) or isinstance(value, torch.Generator):
            self.guard(self.query("aten::eq", node, self.node_of(value)), True, f"`{node.text()}` is the same object")
        else:
            self.refuse(f"`{node.text()}` is a {type(value).__name__}, which could change unseen")
        return value

    def _guard_keys(self, value: Any, parts: dict[Any, Any], node: Node) -> list[Node]:
        """If a dict's order may turn out not to matter, returns the guard on that, and a spare one for each key."""
        if structures.is_record(value):
            self.guard_type(node, type(value))
            return []
        if not isinstance(value, torch.Size):
            self.guard_type(node, next((cls for cls in (tuple, list) if isinstance(value, cls)), dict))
        self.guard_length(node, len(value))
        if not isinstance(value, dict) or not value:
            return []
        keys = self.add(Kind.OPERATOR, "aten::list", self.add(Kind.METHOD, "keys", node, is_query=True), is_query=True)
        condition = self.query("aten::eq", keys, self.node_of(list(parts)))
        self.guard(condition, True, f"the keys of `{node.text()}` are {list(parts)}")
        if len(parts) == 1 or not all(type(key) in (str, int) for key in parts):
            return []
        guards = [self._shared[Kind.GUARD, condition]]
        for key in parts:
            has_it = self.query("aten::__contains__", node, self.constant(key))
            assumption = f"`{node.text()}` has the key {key!r}"
            guards.append(self.add(Kind.GUARD, assumption, has_it, value=True, is_query=True))
        return guards

    def drop_unneeded_orders(self) -> None:
        """A dict that the program has only looked things up in may have its keys in any order."""
        for bound, in_order, each_key in self._key_guards:
            if not self.reads.depends_on_order(bound):
                in_order.is_query = True
                for guard in each_key:
                    guard.is_query = False

    def lend(self, bound: Any, value: Any, node: Node) -> None:
        """Notes that the program has the copy `bound` in place of a mutable `value`, so changes can be copied back."""
        parts = structures.parts_of(bound)
        if parts is not None and not isinstance(bound, tuple) and self.lent_node(bound) is None:
            self._lent.append((bound, value, parts, node))

    def return_lent(self) -> None:
        """Copies the program's changes back to the original lists, dicts and records, and records them in the trace."""
        for bound, value, before, node in self._lent:
            now = structures.parts_of(bound) or {}
            if structures.same_parts(before, now):
                continue
            items = {key: self.node_of(part) for key, part in now.items()}
            if structures.is_record(value):
                for name, item in items.items():
                    self.add(Kind.SET, name, node, item)
            else:
                self.add(Kind.METHOD, "clear", node)
                for key, item in items.items():
                    if isinstance(value, list):
                        self.add(Kind.METHOD, "append", node, item)
                    else:
                        self.add(Kind.OPERATOR, "aten::_set_item", node, self.node_of(key), item)
            structures.fill(value, {key: self.restored(part) for key, part in now.items()})

    def lent_node(self, value: Any) -> Node | None:
        return next((node for bound, _, _, node in self._lent if bound is value), None)

    def lent_copies(self) -> list[Any]:
        return [bound for bound, _, _, _ in self._lent]

    def lent_originals(self) -> list[Any]:
        return [value for _, value, _, _ in self._lent]

    def restored(self, value: Any) -> Any:
        """Replaces the tracer's aliases, numbers and copies in a nested value by the originals."""
        lent = next((original for bound, original, _, _ in self._lent if bound is value), None)
        return lent if lent is not None else structures.mapped(self.original, value)
