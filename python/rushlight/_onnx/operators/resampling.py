"""Resizing and sampling of images, and the operators of detection models."""

from __future__ import annotations

import functools
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.checks import fixed
from rushlight._onnx.graph import current, emit
from rushlight._onnx.registry import maps
from rushlight._onnx.values import FLOAT, INT64, Operand, Refusal, Size, Sizes, Value


def _targets(x: Value, output_size: Sizes | None, scales: tuple[Any, ...]) -> tuple[list[Size], list[float | None]]:
    """The new sizes, and the factors that place the samples where those were given."""
    listed = scales[0] if scales and isinstance(scales[0], list) else [*scales, None, None, None][: x.rank - 2]
    factors = [fixed(factor, "ONNX has to know a scale factor") for factor in listed]
    if output_size is not None:
        sizes = list(output_size)
    else:
        scaled = [A.multiply(n, int(f) if f == int(f) else f) for n, f in zip(x.dims[2:], factors, strict=True)]
        sizes = [A.as_number(A.cast(size, INT64)) for size in scaled]
    return [size.having(is_size=True) if isinstance(size, Value) else size for size in sizes], factors


def _resize(x: Value, sizes: Sizes, **attributes: Any) -> Value:
    dims = [*x.dims[:2], *sizes]
    return emit("Resize", x, None, None, A.row(dims), shape=dims, **attributes)


def _step(size: Size, count: Size, factor: float | None) -> Any:
    return A.divide(A.cast(size, FLOAT), A.cast(count, FLOAT)) if factor is None else 1 / factor


def nearest(offset: float, x: Value, output_size: Sizes | None, *scales: Any) -> Value:
    sizes, factors = _targets(x, output_size, scales)
    if output_size is None and all(factor in (1, 2, 4, 8, 16, 32) for factor in factors):
        return _resize(x, sizes, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    # Rounding decides which element is nearest, so the places are computed just as PyTorch computes them.
    for axis, count, factor in zip(range(2, x.rank), sizes, factors, strict=True):
        places = A.multiply(A.add(A.cast(S.iota(count), FLOAT), offset), _step(x.dims[axis], count, factor))
        x = S.take(x, axis, A.smaller(A.cast(places, INT64), A.subtract(x.dims[axis], 1)))
    return x


def _blend(x: Value, axis: int, count: Size, factor: float | None) -> Any:
    size = x.dims[axis]
    step = A.choose(A.equal(size, count), 1.0, _step(size, count, factor))
    places = A.larger(A.subtract(A.multiply(A.add(A.cast(S.iota(count), x.dtype), 0.5), step), 0.5), 0)
    before = A.smaller(A.cast(places, INT64), A.subtract(size, 1))
    share = S.unsqueeze(A.smaller(A.subtract(places, before), 1), *range(1, x.rank - axis))
    low, high = S.take(x, axis, before), S.take(x, axis, A.smaller(A.add(before, 1), A.subtract(size, 1)))
    return A.add(A.multiply(low, A.subtract(1, share)), A.multiply(high, share))


def interpolate(
    settings: dict[str, Any], x: Value, output_size: Sizes | None, align_corners: bool, *scales: Any
) -> Any:
    if x.dtype.kind != "f" or (align_corners and "antialias" in settings):
        raise Refusal("ONNX's Resize would compute this otherwise")
    sizes, factors = _targets(x, output_size, scales)
    if align_corners or all(factor is None or (output_size is None and factor == int(factor)) for factor in factors):
        placing = "align_corners" if align_corners else "half_pixel"
        return _resize(x, sizes, coordinate_transformation_mode=placing, **settings)
    if settings != {"mode": "linear"}:
        raise Refusal("a scale factor that is not whole is not supported here: give the size")
    for axis, count, factor in zip(range(2, x.rank), sizes, factors, strict=True):
        x = _blend(x, axis, count, factor)
    return x


maps("upsample_nearest1d upsample_nearest2d upsample_nearest3d")(functools.partial(nearest, 0.0))
maps(" ".join(f"_upsample_nearest_exact{count}d" for count in (1, 2, 3)))(functools.partial(nearest, 0.5))
maps("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(functools.partial(interpolate, {"mode": "linear"}))
maps("upsample_bicubic2d")(functools.partial(interpolate, {"mode": "cubic"}))
maps("_upsample_bilinear2d_aa")(
    functools.partial(interpolate, {"mode": "linear", "antialias": 1, "exclude_outside": 1})
)


@maps("grid_sampler")
def grid_sampler(x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Value:
    modes = ("linear", "nearest", "cubic") if current().opset >= 20 else ("bilinear", "nearest", "bicubic")
    if interpolation_mode == 2 and padding_mode:
        raise Refusal("ONNX pads a bicubic sample otherwise")
    border = ("zeros", "border", "reflection")[padding_mode]
    return emit(
        "GridSample", x, grid, mode=modes[interpolation_mode], padding_mode=border, align_corners=int(align_corners)
    )


@maps("torchvision::nms")
def nms(boxes: Value, scores: Value, iou_threshold: Operand) -> Value:
    limits = A.row([S.END]), A.row([iou_threshold], FLOAT)
    kept = emit("NonMaxSuppression", S.unsqueeze(boxes, 0), S.unsqueeze(scores, 0, 1), *limits, shape=[None, 3])
    return S.take(kept, 1, 2)


@maps("torchvision::roi_align")
def roi_align(
    x: Value, rois: Value, scale: float, height: int, width: int, sampling_ratio: int, aligned: bool
) -> Value:
    return emit(
        "RoiAlign",
        x,
        S.cut(rois, 1, 1, None),
        A.cast(S.take(rois, 1, 0), INT64),
        spatial_scale=float(scale),
        output_height=height,
        output_width=width,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )
