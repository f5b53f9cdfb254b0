"""Runs a function, and gives its trace."""

from __future__ import annotations

import inspect
import itertools
import keyword
import pickle
import random
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy
import torch

from rushlight._errors import Error
from rushlight._source.annotation_text import signature_of
from rushlight._tracing import blind_spots, current, leftovers, patches, sites, stepping, structures
from rushlight._tracing.accesses import Accesses
from rushlight._tracing.attributes import Attributes
from rushlight._tracing.autocast import current_modes
from rushlight._tracing.calls import Calls
from rushlight._tracing.frame_watcher import FrameWatcher
from rushlight._tracing.modes import DispatchMode, FunctionMode
from rushlight._tracing.operators import Operators
from rushlight._tracing.outside_stores import repeat_outside_stores
from rushlight._tracing.program import Kind, Node, Program, refusal_message
from rushlight._tracing.reads import RANDOM_SOURCES
from rushlight._tracing.snapshot import Snapshot, copied
from rushlight._tracing.state_guard import Check
from rushlight._tracing.tracer import SCALARS, Effects, Tracer

_MOST_PAIRED = 16


@dataclass(frozen=True)
class Target:
    """What to trace, and how."""

    function: Callable[..., Any]
    name: str
    root: Any = None  # the module that becomes the trace's first argument
    host_random: bool = False  # whether PyTorch draws the random numbers
    followed: frozenset[tuple[int, str]] = frozenset()
    separates_arguments: bool = False  # whether a tensor that is passed twice is traced as two distinct inputs

    @property
    def definition(self) -> Any:
        return self.function.forward if isinstance(self.function, torch.nn.Module) else self.function

    def signature(self) -> inspect.Signature | None:
        try:
            return signature_of(self.definition)
        except (TypeError, ValueError):
            return None


@dataclass
class Recording:
    program: Program
    refusal: str | None
    is_random: bool
    effects: Effects
    effects_before_guards: Effects
    captured: Any
    modules: list[Any]
    passed: list[Any]
    # Set if later calls would not behave like this run: the target to trace again with.
    better_target: Target | None
    # Weak references to the tensors that have outlived the run, with their nodes.
    left_behind: list[tuple[Any, Node]]
    clock_site: sites.Site | None  # where it read the clock, if it did
    checks: list[Check] = field(default_factory=list)  # of Python's state
    broken: Check | None = None  # a check that the run itself made fail, as by filling a cache


class _Run(Tracer):
    def __init__(self, target: Target, undo: Snapshot | None) -> None:
        super().__init__(undo, target.host_random)
        self.target = target
        self.attributes = Attributes(self, set(target.followed))
        self.operators = Operators(self)
        self.calls = Calls(self, self.operators, self.attributes)
        self.watcher = FrameWatcher(
            self.reads, Accesses(self.reads, self.lookups, self.operators.escapes.assume_values)
        )
        self.definition_site = sites.definition_site(target.definition)
        self.fixed_site = self.definition_site
        self.arguments: dict[int, tuple[Any, Node]] = {}
        self.can_separate_arguments = False

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Node, Any]:
        """Runs the function. Returns the result's node, and the result with the tracer's stand-ins removed."""
        bound_args, bound_kwargs = self.bind_arguments(args, kwargs)
        start, random_state, grad_enabled = len(self.nodes), _python_random_state(), torch.is_grad_enabled()
        autocast = current_modes()
        self.fixed_site = None
        self.watch_entry()
        try:
            with (
                patches.installed(),
                DispatchMode(self.operators),
                FunctionMode(self.operators),
                blind_spots.watching(self, self.definition_site) as asked,
                stepping.reporting(self),
                current.recording_to(self),
            ):
                output = self.target.function(*bound_args, **bound_kwargs)
        finally:
            self.token.is_running, self.fixed_site = False, self.definition_site
            self.reads.is_for_output = self.reads.is_by_library = False
            self.return_lent()
        while self.token.read_elsewhere:
            number = self.token.read_elsewhere.pop()
            self.guard_equal(number.source, number.value)
        self.operators.escapes.check_exposed()
        if random_state != _python_random_state():
            self.refuse("it draws random numbers from Python or NumPy, which would be the same in every call")
        if grad_enabled != torch.is_grad_enabled() or self.operators.grad_modes.forced is False:
            self.refuse("it leaves the grad mode changed")
        if autocast != current_modes():
            self.refuse("it leaves autocast changed")
        if self.reads.identity_site is not None:
            asked["identity"] = self.reads.identity_site
        self.guard_questions(asked, start)
        self.drop_unneeded_orders()
        tensors = structures.tensors_in((args, kwargs))
        self.can_separate_arguments = "identity" not in asked and len(set(map(id, tensors))) < len(tensors)
        self.lookups.copied(output, *self.lent_copies())
        lent = set(map(id, self.lent_copies()))
        for part in structures.walk(output, lent):
            if structures.parts_of(part) is None and not isinstance(part, (torch.Tensor, *SCALARS, numpy.generic)):
                self.refuse(f"it returns a {type(part).__name__}")
        return self.whole_node(output), self.restored(output)

    def watch_entry(self) -> None:
        """Notes what the call reads before any of its code runs."""
        function = self.target.function
        self.lookups.function(function)
        if inspect.ismethod(function) and getattr(function.__self__, function.__name__, None) == function:
            self.lookups.attribute(function.__self__, function.__name__)

    def finish(self, ending: tuple[Node, Any]) -> Recording:
        """`ending` is what `call` returned. Nothing else may hold the result, since its references are counted."""
        target, attributes, result = self.target, self.attributes, ending[0]
        if changed := attributes.unrecorded_change():
            self.refuse(f"it changes {changed} in a way that a trace cannot repeat")
        self.reads.drop_temporaries(self, attributes, ending, lasting=target)
        for history in self.reads.histories():
            if history.advanced_at is not None:
                self.refuse(_using_up(history.owner), history.advanced_at)
        repeat_outside_stores(self, [*self.lent_originals(), *map(vars, attributes.modules())])
        self.share_arrays()
        self.hold_captured(Counter(map(id, structures.tensors_in(ending[1]))))
        followed = target.followed | attributes.stored_numbers
        better = replace(target, followed=followed, separates_arguments=self.can_separate_arguments)
        return Recording(
            Program(_identifier(target.name), self.definition_site, target.root is not None, self.nodes, result),
            self.refusal,
            self.is_random,
            self.effects,
            self.effects_before_guards,
            self.captured,
            attributes.modules(),
            self.calls.passed,
            better if changed or attributes.is_unsettled or self.can_separate_arguments else None,
            self.tracked(),
            self.reads.clock_site,
        )

    def bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        if self.target.root is not None:
            self.attributes.set_root(self.target.root, self.add(Kind.PARAMETER, "self", value=("Any", ())))
        values = [*args, *kwargs.values()]
        parameters = _parameters(self.target.signature(), len(args), list(kwargs))
        nodes = [
            self.add(Kind.PARAMETER, name, value=(structures.annotation_of(value), default), roots={(0, ""): None})
            for (name, default), value in zip(parameters, values, strict=True)
        ]
        seen = None if self.target.separates_arguments else self.arguments
        bound = [self.bind(value, node, seen=seen) for value, node in zip(values, nodes, strict=True)]
        return bound[: len(args)], dict(zip(kwargs, bound[len(args) :], strict=True))

    def guard_questions(self, asked: dict[str, sites.Site], place: int) -> None:
        """Adds guards for the tests that `blind_spots` found. They go at `place`, before the program's own nodes."""
        later, self.nodes, effects = self.nodes[place:], self.nodes[:place], self.effects_before_guards
        self.forget_queries()
        tensors = {node: value for value, node in self.arguments.values() if isinstance(value, torch.Tensor)}
        if "identity" in asked:
            self.fixed_site = asked["identity"]
            self._guard_distinct(list(tensors))
        if "legacy_type" in asked:
            self.fixed_site = asked["legacy_type"]
            for node, tensor in tensors.items():
                self.guard_equal(self.query("dtype", node, kind=Kind.GET), tensor.dtype)
        self.nodes += later
        self.effects_before_guards, self.fixed_site = effects, self.definition_site

    def _guard_distinct(self, nodes: list[Node]) -> None:
        if len(nodes) > _MOST_PAIRED:
            self.guard_length(self.query("prim::set", self.query("prim::TupleConstruct", *nodes)), len(nodes))
            return
        for first, second in itertools.combinations(nodes, 2):
            self.guard(self.query("aten::__is__", first, second), False)


def _parameters(
    signature: inspect.Signature | None, count: int, keywords: list[str]
) -> list[tuple[str, tuple[Any, ...]]]:
    """The name of each parameter, with a tuple that holds its default if the trace can keep one."""
    declared = dict(signature.parameters) if signature else {}
    positional = [name for name, parameter in declared.items() if parameter.kind < parameter.VAR_POSITIONAL]
    names = [*positional[:count], *(f"argument{index}" for index in range(len(positional), count)), *keywords]
    defaults = [declared[name].default if name in declared else inspect.Parameter.empty for name in names]
    optional = len(list(itertools.takewhile(lambda value: type(value) in SCALARS, reversed(defaults))))
    return [(name, (defaults[index],) if index >= len(names) - optional else ()) for index, name in enumerate(names)]


def _using_up(source: Any) -> str:
    what = "random numbers" if isinstance(source, RANDOM_SOURCES) else "items"
    return f"it draws {what} from a {type(source).__name__}, which would be the same in every call"


def _identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name.strip("<>"))
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"


def _python_random_state() -> bytes:
    return pickle.dumps((random.getstate(), numpy.random.get_state(legacy=False)))


def record(
    target: Target, args: tuple[Any, ...], kwargs: dict[str, Any], undo: Snapshot | None = None
) -> tuple[Recording, Any]:
    """One run's trace and result. `undo` gets what is needed to undo the run."""
    with current.paused():
        if undo is not None:
            undo.keep((args, kwargs), tensors=False)
        run = _Run(target, undo)
        ending = run.call(args, kwargs)
        recording, references, reads = run.finish(ending), run.numbers, run.reads
        run.attributes.release()
        run.watcher.release()
        run.release()
        reads.drop_temporaries(ending, lasting=target)
        recording.checks = reads.checks()
        recording.broken = next((check for check in recording.checks if not check.holds()), None)
        del reads
        leftovers.replace_numbers([number for reference in references if (number := reference()) is not None])
        return recording, ending[1]


def rehearse(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recording:
    """Records a run, and undoes it."""
    undo = Snapshot()
    try:
        return record(target, args, kwargs, undo)[0]
    finally:
        undo.restore()


def trace_call(
    target: Target, args: tuple[Any, ...], kwargs: dict[str, Any], can_wait: bool = False
) -> tuple[list[Recording], Target, Any]:
    """Makes one real call. Returns the recordings, the target to trace from now on, and the call's result.

    If the call changes state that it has read, as by filling a cache, it is traced a second time, and the last
    recording is the one for later calls. But changes to Python's state cannot be undone, so a caller that `can_wait`
    gets no recording and no second run, and traces its next call instead.
    """
    untouched = copied((args, kwargs))
    first, output = record(target, args, kwargs)
    recordings = [first]
    target = first.better_target or target
    if can_wait and first.broken is not None and first.refusal is None:
        return [], target, output
    if first.better_target is not None or (first.broken is not None and first.refusal is None):
        recordings.append(rehearse(target, *untouched))
    if recordings[-1].refusal is not None:
        raise Error(recordings[-1].refusal)
    if (broken := recordings[-1].broken) is not None:
        what = f"in each call it replaces or changes what it has read ({broken.subject})"
        raise Error(refusal_message(what, broken.site))
    return [recording for recording in recordings if not (recording.refusal or recording.broken)], target, output
