"""Transposed convolution, pooling with indices, resampling and detection, against eager PyTorch."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from samples import cases, channels_last, sample
from support import assert_same, both_ways, check, check_raises

import rushlight as jit

layouts = pytest.mark.parametrize("make", [sample, channels_last], ids=["contiguous", "channels_last"])


@cases(
    lambda x, w: (F.conv_transpose2d(x, w), F.conv_transpose2d(x, w, w[0, :, 0, 0], 2, 1, 1)),
    lambda x, w: F.conv_transpose2d(x, w, None, (3, 1), (2, 1), (2, 1), 2, (2, 3)),
    lambda x, w: (F.conv_transpose2d(x[0], w, stride=4), F.conv_transpose1d(x[..., 0], w[..., 0], None, 2, 3)),
    lambda x, w: F.conv_transpose3d(x.contiguous()[:, :, None], w[:, :, None], None, (2, 1, 2), 0, (1, 0, 1)),
    lambda x, w: torch._convolution_mode(x[:, :3], w[..., :1].contiguous(), None, [1, 1], "same", [1, 1], 1),
)
@layouts
def test_convolutions(function, make):
    check(function, make(2, 4, 5, 6) / 4, sample(4, 3, 3, 2) / 4)


def test_convolutions_of_integers():
    def convolve(x, w):
        return F.conv2d(x, w[:, :2], w[:, 0, 0, 0], (2, 1), 1, (1, 2), 2), F.conv_transpose2d(x, w, None, 2)

    check(convolve, sample(2, 4, 5, 6, dtype=torch.int64), sample(4, 3, 3, 2, dtype=torch.int64))


def test_a_transposed_convolution_spreads_an_infinity_only_by_its_taps():
    x = sample(1, 2, 5)
    x[0, 0, 2] = torch.inf
    check(
        lambda x, w: (F.conv_transpose1d(x, w, None, 2), F.conv_transpose1d(x, w, None, 3, 0, 0, 1, 2)),
        x,
        x.new_ones(2, 1, 3),
    )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_bytes_are_resized_exactly(mode, antialias):
    def resize(x):
        return (
            F.interpolate(x, (5, 23), mode=mode, antialias=antialias),
            F.interpolate(x, (20, 11), mode=mode, antialias=antialias, align_corners=True),
        )

    check(resize, torch.randint(256, (1, 3, 13, 11), dtype=torch.uint8))


def test_every_geometry_of_a_transposed_convolution():
    compiled = jit.script(lambda x, w, *settings: F.conv_transpose1d(x, w, None, *settings), optimize=False)
    for taps, stride, padding, extra, dilation in itertools.product([1, 2, 5], [1, 2, 3], [0, 1, 4], [0, 1, 2], [1, 3]):
        if extra < max(stride, dilation):
            x, w = sample(1, 2, 9).double(), sample(2, 2, taps).double()
            settings = stride, padding, extra, 1, dilation
            assert_same(compiled(x, w, *settings), F.conv_transpose1d(x, w, None, *settings))


@cases(
    lambda x: F.max_pool2d(x.round(), 3, 2, 1, ceil_mode=True, return_indices=True),
    lambda x: F.max_pool2d(x.log(), (2, 3), 1, 1, 2, return_indices=True),
    lambda x: F.max_pool1d(x.contiguous()[0], 2, return_indices=True),
    lambda x: F.max_pool3d(x.contiguous(), 2, return_indices=True),
    lambda x: (F.adaptive_max_pool2d(x.round(), (2, 4), return_indices=True), F.adaptive_max_pool2d(x, (7, None))),
    lambda x: (F.adaptive_max_pool1d(x.contiguous()[0], 4), F.adaptive_max_pool3d(x, 1)),
    lambda x: F.fractional_max_pool2d(x.contiguous(), 2, (3, 4), None, True, x[:, :, 0, :2].frac().abs()),
    lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(5, 6)),
    lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, :4], 2), F.channel_shuffle(x, 2)),
    lambda x: (F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), F.unfold(x[0], 1)),
    lambda x: F.fold(F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), (5, 6), (2, 3), (2, 1), 1, (1, 2)),
    lambda x: F.fold(F.unfold(x[0], 2, stride=3), (5, 6), 2, stride=3),
    lambda x: (F.interpolate(x, (8, 4), mode="bicubic"), F.interpolate(x, 7, mode="bicubic", align_corners=True)),
    lambda x: F.interpolate(x, scale_factor=(1.1, 1.7), mode="bicubic"),
    lambda x: F.interpolate(x, (2, 9), mode="bilinear", antialias=True),
    lambda x: F.interpolate(x, (3, 4), mode="bilinear", antialias=True, align_corners=True),
    lambda x: F.interpolate(x, scale_factor=0.7, mode="bicubic", antialias=True),
    lambda x: F.interpolate(x, (3, 8), mode="lanczos", antialias=True),
    lambda x: F.affine_grid(x[:, 0, :2, :3], [2, 1, 4, 5], align_corners=False),
    lambda x: F.affine_grid(x[:, 0, :3, :4], [2, 1, 2, 4, 3], align_corners=True),
    lambda x: F.grid_sample(x.contiguous()[None], x[None, :, :, :, :3] / 4, align_corners=False),
)
@layouts
def test_images(function, make):
    check(function, make(2, 4, 5, 6))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize(("padding", "corners"), [("zeros", False), ("border", True), ("reflection", False)])
def test_grid_sample(mode, padding, corners):
    grid = sample(2, 3, 4, 2, seed=1).double() * 0.4 - 0.7
    check(lambda x, grid: F.grid_sample(x, grid, mode, padding, corners), sample(2, 3, 5, 6).double(), grid)


@cases(
    lambda x: F.conv_transpose2d(x, x),
    lambda x: F.conv_transpose2d(x, x.transpose(0, 1), output_padding=1),
    lambda x: F.conv_transpose2d(x, x.transpose(0, 1), padding=9),
    lambda x: F.max_unpool2d(x, x.long() * 99, 2),
    lambda x: F.pixel_shuffle(x, 3),
    lambda x: F.pixel_unshuffle(x, 2),
    lambda x: F.unfold(x, 6),
    lambda x: F.fold(x[0], (9, 9), 2),
    lambda x: F.grid_sample(x, x, align_corners=False),
)
def test_errors(function):
    check_raises(function, sample(2, 4, 5, 6))


def test_detection():
    torchvision = pytest.importorskip("torchvision")
    corners = sample(60, 2).abs()
    boxes, scores = torch.cat([corners, corners + sample(60, 2, seed=1).abs()], 1), sample(60)
    check(lambda boxes, scores: torch.ops.torchvision.nms(boxes, scores, 0.3), boxes, scores)
    regions = torch.cat([torch.arange(60.0)[:, None] % 2, boxes * 2 - 4], 1)
    for compiled in both_ways(lambda *args: torch.ops.torchvision.roi_align(*args)):
        for ratio, aligned in [(2, False), (-1, True)]:
            expected = torchvision.ops.roi_align(sample(2, 3, 9, 8), regions, (2, 3), 0.7, ratio, aligned)
            assert_same(compiled(sample(2, 3, 9, 8), regions, 0.7, 2, 3, ratio, aligned), expected)


@pytest.mark.parametrize("has_mask", [False, True])
def test_deformable_convolution(has_mask):
    torchvision = pytest.importorskip("torchvision")
    layer = torchvision.ops.DeformConv2d(4, 6, (3, 2), (2, 1), 1, (1, 2), groups=2)
    masks = [sample(2, 12, 3, 6, seed=2)] if has_mask else []
    check(layer.requires_grad_(False), sample(2, 4, 5, 6), sample(2, 24, 3, 6, seed=1) / 3, *masks)
