"""Compares compiled models of torchvision and timm with eager PyTorch: as captured, with no PyTorch, and in torch.jit.

Run it as a script, with names such as `fcos_resnet50_fpn` or `timm/levit_128s`. The weights are random.
"""

import argparse
import inspect
import os
import sys
import warnings

import torch
import torchvision
from reloading import load_in_torch, run_alone, saved
from torch.utils._pytree import tree_leaves

import rushlight as jit


def torchvision_model(name):
    """The model, and the shape of a small input."""
    builder = torchvision.models.get_model_builder(name)
    options = {"weights_backbone": None} if "weights_backbone" in inspect.signature(builder).parameters else {}
    if ".detection." in builder.__module__:
        few = {"rpn_post_nms_top_n_test": 16, "detections_per_img": 4, "box_detections_per_img": 4}
        small = {} if name.startswith("ssd") else {"min_size": 96, "max_size": 128}
        options |= {"num_classes": 3, "score_thresh": 0.0, **few, **small}
    if ".video." in builder.__module__:
        shape = (3, 16, 224, 224) if name.startswith(("mvit", "s3d")) else (3, 8, 64, 64)
    else:
        side = 224 if name.startswith(("vit", "maxvit")) else 128
        shape = (3, side, side)
    return builder(weights=None, **options), shape


def timm_model(name):
    import timm

    with timm.layers.set_layer_config(scriptable=True):
        model = timm.create_model(name)
    settings = model.pretrained_cfg
    return model, settings["input_size"] if settings.get("fixed_input_size") else settings.get(
        "min_input_size", (3, 128, 128)
    )


def example(model, shape, count):
    """The arguments of a call on so many images."""
    source = type(model).__module__
    images = torch.rand(count, *shape)
    if ".optical_flow." in source:
        return images, images.roll(1, -1), 2
    return (list(images),) if ".detection." in source else (images,)


def prepared(name):
    """With real batch-norm statistics and no layer of zeros, so that an error anywhere reaches the output."""
    model, shape = timm_model(name[5:]) if name.startswith("timm/") else torchvision_model(name)
    model.eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.abs().max() < 1e-4:
            weight.normal_(0, 0.02)
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    for layer in norms:
        layer.training, layer.momentum = True, 0.9
    if norms:
        model(*example(model, shape, 2))
    return model.eval(), shape


def distance(actual, expected):
    """The largest difference between results, as a share of the largest value of its tensor."""
    shares = [0.0]
    # When scripted, some models add results that are None.
    tensors = [leaf for leaf in tree_leaves(actual) if leaf is not None]
    for got, want in zip(tensors, tree_leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{got.shape} instead of {want.shape}"
        if want.numel():
            shares.append(((got - want).abs().max() / want.abs().max().clamp(min=1e-30)).nan_to_num(torch.inf).item())
    return max(shares)


def compare(name, traces=False):
    """How far each way of running the model is from eager. A trace is made on another batch size than it runs on."""
    torch.manual_seed(0)
    model, shape = prepared(name)
    args = example(model, shape, 1)
    expected = model(*args)
    compiled = jit.trace(model, example(model, shape, 2), check_trace=False) if traces else jit.script(model)
    distances = {"captured": distance(compiled(*args), expected)}
    archive, is_portable = saved(compiled)
    [(alone, _)] = run_alone(archive, [("forward", args)])
    distances["alone"] = distance(alone, expected)
    if is_portable:
        with torch.jit.optimized_execution(False):
            distances["torch.jit"] = distance(load_in_torch(archive)(*args), expected)
    return distances


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--trace", action="store_true", help="trace the models, and do not script them")
    options = parser.parse_args()
    os.environ.setdefault("RUSHLIGHT_STRICT", "1")
    warnings.simplefilter("ignore")

    failures = 0
    for name in options.names:
        try:
            distances = compare(name, options.trace)
            failures += max(distances.values()) > 1e-3
            print(f"{name}:", ", ".join(f"{way} {share:.0e}" for way, share in distances.items()), flush=True)
        except Exception as error:
            failures += 1
            print(f"{name}: {type(error).__name__}: {error}", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
