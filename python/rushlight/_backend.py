"""The backend of torch.compile. A graph is Python with PyTorch's functions in it, so it is scripted like any other."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rushlight._script import script


def _is_transform(node: Any) -> bool:
    """Such a step switches PyTorch's dispatcher for those that follow it."""
    package = str(getattr(node.target, "__module__", ""))
    return package.startswith(("torch._C._functorch", "torch._functorch.predispatch", "torch._functorch.vmap"))


def compile_graph(
    graph: Any, examples: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The examples are not needed: each call brings its own sizes. Inductor's modes mean nothing here."""
    if unknown := sorted((options or {}).keys() - {"optimize"}):
        raise TypeError(f"the rushlight backend has no option {unknown[0]!r}")
    for part in graph.modules():
        if hasattr(part, "real_recompile"):  # its code is otherwise written on the first call
            part.real_recompile()
    if any(map(_is_transform, graph.graph.nodes)):
        warnings.warn("this graph uses torch.func, so PyTorch runs it", RuntimeWarning, stacklevel=2)
        return graph.forward  # type: ignore[no-any-return]
    return script(graph, (options or {}).get("optimize")).forward  # type: ignore[no-any-return]
