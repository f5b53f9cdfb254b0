"""Spectra, windows, and the complex tensors that spectra are."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.graph import constant, emit
from rushlight._onnx.operators.elementwise import atan2, real
from rushlight._onnx.operators.rearranging import pad
from rushlight._onnx.operators.reductions import norm
from rushlight._onnx.registry import Memory, maps
from rushlight._onnx.values import DOUBLE, FLOAT, Operand, Refusal, Size, Value, numbered_dtype

maps("view_as_real", Memory.MAYBE_VIEW, takes_complex=True)(lambda x: x.having(is_complex=False))
maps("view_as_complex", Memory.MAYBE_VIEW)(lambda x: x.having(is_complex=True))
maps("real", Memory.MAYBE_VIEW, takes_complex=True)(lambda x: S.take(x, -1, 0) if x.is_complex else x)
maps("imag", Memory.MAYBE_VIEW, takes_complex=True)(lambda x: S.take(x, -1, 1))


@maps("abs absolute", takes_complex=True)
def absolute(x: Operand) -> Any:
    return norm(x.having(is_complex=False), 2, [-1]) if getattr(x, "is_complex", False) else A.combine("Abs", x)


@maps("angle", takes_complex=True)
def angle(x: Value) -> Any:
    return atan2(S.take(x, -1, 1), S.take(x, -1, 0)) if x.is_complex else atan2(A.cast(0, x.dtype), x)


def _window(base: float, window_length: Size, periodic: bool = True, dtype: int | None = None) -> Any:
    turn = A.divide(2 * math.pi, A.larger(A.subtract(window_length, int(not periodic)), 1))
    wave = real("Cos", A.cast(A.multiply(A.cast(S.iota(window_length), DOUBLE), turn), numbered_dtype(dtype, FLOAT)))
    return A.add(A.subtract(base, A.multiply(wave, 1 - base)), A.choose(A.equal(window_length, 1), 2 - 2 * base, 0.0))


maps("hann_window")(functools.partial(_window, 0.5))
maps("hamming_window")(functools.partial(_window, 0.54))


def _spectra(
    x: Value,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Any,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
) -> Value:
    """As a convolution, which every runtime has."""
    length = win_length or n_fft
    window = S.filled([length], 1, x.dtype) if window is None else window
    window = S.pad_with(window, [(n_fft - length) // 2], [n_fft - length - (n_fft - length) // 2])
    bins = n_fft if onesided is False else n_fft // 2 + 1
    angles = -2 * np.pi / n_fft * (np.outer(np.arange(bins), np.arange(n_fft)) % n_fft)
    waves = np.stack([np.cos(angles), np.sin(angles)], 1).reshape(2 * bins, 1, n_fft) / (
        n_fft**0.5 if normalized else 1
    )
    signals = S.unsqueeze(x, 0, 1) if x.rank == 1 else S.unsqueeze(x, 1)
    frames = emit("Conv", signals, A.multiply(constant(waves, x.dtype), window), strides=[hop_length or n_fft // 4])
    pairs = S.transpose(S.reshape(frames, [*x.dims[:-1], bins, 2, frames.dims[2]]), -1, -2)
    return pairs.having(is_complex=bool(return_complex))


@maps("stft")
def stft(
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    *options: Any,
    **named: Any,
) -> Value:
    is_centring = "center" in named or "pad_mode" in named or (len(options) > 1 and isinstance(options[1], str))
    names = ["center", "pad_mode"] * is_centring + ["normalized", "onesided", "return_complex", "align_to_window"]
    given = dict(zip(names, options, strict=False), **named)
    if given.get("align_to_window"):
        raise Refusal("align_to_window is not supported")
    if given.get("center", is_centring):
        x = pad(x, [n_fft // 2] * 2, given.get("pad_mode", "reflect"))
    forms = bool(given.get("normalized")), given.get("onesided"), given.get("return_complex")
    return _spectra(x, n_fft, hop_length, win_length, window, *forms)
