"""Keeps the list of weights of an nn.RNN, nn.GRU or nn.LSTM up to date.

PyTorch does that only in code that is not scripted. Compiled as it is, a layer would miss the weights of a
`functional_call` or of a parametrization.
"""

from __future__ import annotations

from typing import Any

from torch import nn

from rushlight._marks import ignore
from rushlight._standins import inspections


def _is_stale(layer: Any) -> bool:
    parameters, pairs = layer._parameters, zip(layer._flat_weights_names, layer._flat_weight_refs, strict=False)
    is_unchanged = all(reference is None or reference() is parameters.get(name) for name, reference in pairs)
    return not is_unchanged and bool(layer._weights_have_changed())


@ignore
def _refresh(layer: Any) -> None:
    layer._init_flat_weights()


def _update_flat_weights(self: Any) -> None:
    if _is_stale(self):
        _refresh(self)


class _Staleness(inspections.Inspection):
    """A frozen or saved layer is brought up to date once, and then never asks."""

    compares_arguments = True

    def is_quiet(self, /, *args: Any, **kwargs: Any) -> bool:
        return "parametrizations" not in args[0]._modules

    def may_freeze(self, /, *args: Any, **kwargs: Any) -> bool:
        args[0]._update_flat_weights()
        return False

    may_save = may_freeze


inspections.add(_Staleness(_is_stale, lambda layer: False))

REPLACEMENTS = {nn.RNNBase._update_flat_weights: _update_flat_weights}
