"""Imports inside a function that compiling could not resolve, and a class's subclasses.

Libraries find their optional parts with these, on first use. Both are inspections (inspections.py).
"""

from __future__ import annotations

import dis
import importlib.util
import sys
import types
from typing import Any

from rushlight._source.generated import primitive
from rushlight._standins import inspections

unsupported = primitive("Unsupported")


def importer_for(function: types.FunctionType, name: str) -> tuple[Any, ...]:
    """What to call for an import that binds `name` in the function, and the first two arguments of that call."""
    return _import, function.__globals__.get("__package__") or "", _reads(function.__code__, name)


def _reads(code: types.CodeType, name: str) -> bool:
    loads = (step.argval for step in dis.get_instructions(code) if "LOAD_FAST" in step.opname)
    inner = (part for part in code.co_consts if isinstance(part, types.CodeType))
    is_loaded = any(name in (names if isinstance(names, tuple) else (names,)) for names in loads)
    return is_loaded or name in code.co_cellvars or any(_reads(part, name) for part in inner)


def _import(package: str, is_read: bool, module: str, member: str) -> Any:
    """`from module import member`, or `import module` if there is no member."""
    found, is_missing, message = _attempt(package, is_read, module, member)
    if found is not None:
        return getattr(found, member) if member else found
    raise ModuleNotFoundError(message) if is_missing else ImportError(message)


def _attempt(package: str, is_read: bool, module: str, member: str) -> tuple[Any, bool, str]:
    """A failure is an answer too, so that a saved program can keep it."""
    name = module.lstrip(".")
    try:
        found = __import__(name, {"__package__": package}, None, (member,) if member else (), len(module) - len(name))
    except ImportError as error:
        return None, isinstance(error, ModuleNotFoundError), str(error)
    if member and not hasattr(found, member):
        return None, False, f"cannot import name {member!r} from {found.__name__!r}"
    return found, False, ""


def _not_made(package: str, is_read: bool, module: str, member: str) -> Any:
    return unsupported("this import had not been made when the program was saved: run it, and save again")


def _loaded(package: str, module: str) -> Any:
    return sys.modules.get(importlib.util.resolve_name(module, package)) if package or module[0] != "." else None


class _Import(inspections.Inspection):
    def is_quiet(self, /, *args: Any, **kwargs: Any) -> bool:
        package, _, module, member = args
        loaded = _loaded(package, module)
        return loaded is not None and (not member or member in vars(loaded))

    may_freeze = is_quiet

    def may_save(self, /, *args: Any, **kwargs: Any) -> bool:
        """Saving loads no optional package, since the branch may never run."""
        _, is_read, module, _ = args
        if module[0] != "." and (top := module.partition(".")[0]) not in sys.modules:
            return importlib.util.find_spec(top) is None
        # A package's own part that is imported only for its effects.
        return self.is_quiet(*args) or (module[0] == "." and not is_read)


def _subclasses(cls: type) -> tuple[type, ...]:
    return tuple(type.__subclasses__(cls))


def _list_subclasses(cls: type) -> list[type]:
    return list(_subclasses(cls))


inspections.add(_Import(_attempt, _not_made), inspections.Inspection(_subclasses))


def stand_in(value: Any) -> tuple[Any, ...] | None:
    """A function, and the arguments that go before those of a call."""
    is_method = isinstance(value, types.BuiltinMethodType) and isinstance(value.__self__, type)
    return (_list_subclasses, value.__self__) if is_method and value.__name__ == "__subclasses__" else None
