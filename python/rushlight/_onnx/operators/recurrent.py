"""Recurrent layers and cells."""

from __future__ import annotations

import functools
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.checks import expect
from rushlight._onnx.graph import emit_several
from rushlight._onnx.operators.activations import TRAINING
from rushlight._onnx.registry import maps
from rushlight._onnx.values import Refusal, Value

# ONNX's operator, the places that PyTorch has its gates in, and its settings.
_KINDS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {}),
}


def _layer(kind: str, x: Value, states: list[Value], directions: list[list[Value]]) -> list[Value]:
    op, gates, settings = _KINDS[kind]
    width = directions[0][1].dims[1]
    order = A.row(gate * width + unit for gate in gates for unit in range(width))
    weights = [
        S.concatenate([S.unsqueeze(S.take(w, 0, order), 0) for w in ws], 0) for ws in zip(*directions, strict=True)
    ]
    bias = S.concatenate(weights[2:], 1) if weights[2:] else None
    settings = {**settings, "hidden_size": width, "direction": "forward" if len(directions) == 1 else "bidirectional"}
    if kind == "rnn_relu":
        settings["activations"] = ["Relu"] * len(directions)
    steps, *last = emit_several(op, 1 + len(states), x, *weights[:2], bias, None, *states, **settings)
    return [S.reshape(S.transpose(steps, 1, 2), [*x.dims[:2], width * len(directions)]), *last]


def layers(
    kind: str,
    x: Value,
    hx: Any,
    params: Any,
    has_biases: Any,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Value, ...]:
    if not isinstance(has_biases, bool):
        raise Refusal("packed sequences are not supported")
    sides, each = 1 + bidirectional, 4 if has_biases else 2
    if len(params) != num_layers * sides * each:
        raise Refusal("ONNX's LSTM has no projections")
    if train and dropout and num_layers > 1:
        raise Refusal(TRAINING)
    expect(x.dims[-1], params[0].dims[1])
    x, ends = S.transpose(x, 0, 1) if batch_first else x, []
    for first in range(0, num_layers * sides, sides):
        states = [S.cut(state, 0, first, first + sides) for state in (hx if isinstance(hx, list) else [hx])]
        x, *last = _layer(kind, x, states, [params[i * each : (i + 1) * each] for i in range(first, first + sides)])
        ends.append(last)
    return S.transpose(x, 0, 1) if batch_first else x, *(S.concatenate(parts, 0) for parts in zip(*ends, strict=True))


def cell(kind: str, x: Value, hx: Any, w_ih: Value, w_hh: Value, b_ih: Any = None, b_hh: Any = None) -> Any:
    expect(x.dims[-1], w_ih.dims[1])
    biases = [S.filled(w_ih.dims[:1], 0, x.dtype) if bias is None else bias for bias in (b_ih, b_hh)]
    states = [S.unsqueeze(state, 0) for state in (hx if isinstance(hx, list) else [hx])]
    last = [S.drop_axes(state, 0) for state in _layer(kind, S.unsqueeze(x, 0), states, [[w_ih, w_hh, *biases]])[1:]]
    return tuple(last) if kind == "lstm" else last[0]


for _kind in _KINDS:
    maps(_kind)(functools.partial(layers, _kind))
    maps(f"{_kind}_cell")(functools.partial(cell, _kind))
