"""Compares compiled code with eager PyTorch on the samples of PyTorch's own operator tests, which it calls OpInfo.

Run it as a script to survey the whole database. test_ops_database.py runs a few entries.
"""

import argparse
import collections
import functools
import itertools
import os
import sys
import warnings

import torch
from reloading import load_here, load_in_torch, saved, saved_alone
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

import rushlight as jit

# Their results are random, or uninitialised.
ARBITRARY = ("empty", "resize", "rand", "dropout", "bernoulli", "multinomial", "uniform", "rrelu", "fractional")
ARBITRARY += ("cauchy", "exponential", "geometric", "lowrank", "multi_head_attention")
ENTRIES = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db}


class Refused(Exception):
    """Compiled code raised where eager PyTorch did not."""


def call(function, args, kwargs):
    return function(*args, **kwargs)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def copied(tree, scale=1):
    def copy(x):
        return (x.detach() * scale if x.is_floating_point() else x.detach().clone()).requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, copy, tree)


def traced(op, arguments, finish=lambda trace: trace):
    leaves, layout = tree_flatten(arguments)

    def of_tensors(*tensors):
        given = iter(tensors)
        args, kwargs = tree_unflatten([next(given) if isinstance(x, torch.Tensor) else x for x in leaves], layout)
        return tuple(tensors_in(op(*args, **kwargs)))

    trace = jit.trace(of_tensors, tuple(x.detach().clone() for x in tensors_in(arguments)), check_trace=False)
    trace = finish(trace)
    return lambda *args, **kwargs: trace(*tensors_in((args, kwargs)))


def scripted(op, arguments):
    return lambda *args, **kwargs: jit.script(call)(op.op, args, kwargs)


def reloaded(load):
    def capture(op, arguments):
        return traced(op, arguments, lambda trace: load(saved(trace)[0]))

    return capture


CAPTURES = {"trace": traced, "script": scripted, "reload": reloaded(load_here), "torch.jit": reloaded(load_in_torch)}
CAPTURES["saved alone"] = reloaded(lambda archive: load_in_torch(saved_alone(archive)))


def observe(function, arguments, weights=None):
    """The results on other values than were traced, then the gradients of their weighted sum; and the weights."""
    args, kwargs = copied(arguments, scale=0.9)
    inputs = [x for x in tensors_in((args, kwargs)) if x.requires_grad]
    results = tensors_in(function(*args, **kwargs))
    if not inputs:
        return results, None
    # Both sides use eager's weights: the cosine of a large result would magnify its rounding.
    weights = weights or [x.detach().cos() if x.is_floating_point() else None for x in results]
    total = sum((x * w).sum() for x, w in zip(results, weights, strict=True) if x.requires_grad and w is not None)
    return [*results, *torch.autograd.grad(total, inputs, allow_unused=True, materialize_grads=True)], weights


def compare(op, dtype=torch.float32, gradients=False, samples=slice(6), capture=traced):
    """How many samples were compared. Raises AssertionError for a wrong result, and Refused for an error."""
    if dtype not in op.supported_dtypes("cpu") or (gradients and not op.supports_autograd):
        return 0
    if any(word in op.name for word in ARBITRARY) or op.name.endswith("normal"):
        return 0
    count = 0
    tolerance = {"rtol": 1e-3, "atol": 1e-4} if dtype == torch.float32 else {}
    tolerance = {"rtol": 0.05, "atol": 0.05} if torch.is_autocast_enabled("cpu") else tolerance
    every = enumerate(op.sample_inputs("cpu", dtype, requires_grad=gradients))
    for number, sample in itertools.islice(every, samples.start, samples.stop, samples.step):
        arguments = ((sample.input, *sample.args), sample.kwargs)
        try:
            expected, weights = observe(op, arguments)
        except Exception:  # the other values may be outside the operator's domain
            continue
        if not expected or not tensors_in(arguments) or sample.kwargs.get("dropout_p"):
            continue
        try:
            actual, _ = observe(capture(op, arguments), arguments, weights)
        except Exception as error:
            raise Refused(f"sample {number}: {error}") from error
        torch.testing.assert_close(actual, expected, equal_nan=True, msg=f"sample {number}: {{}}".format, **tolerance)
        count += 1
    return count


def raises(function, sample):
    try:
        function((sample.input, *sample.args), sample.kwargs)
    except Exception:
        return True
    return False


def compare_errors(op):
    """How many wrong calls were made. Raises AssertionError if compiled code accepts any that eager refuses."""
    cases = list(op.error_inputs("cpu")) if op.error_inputs_func else []
    compiled, eager = functools.partial(jit.script(call), op.op), functools.partial(call, op)
    samples = [case.sample_input for case in cases]
    accepted = [sample for sample in samples if not raises(compiled, sample) and raises(eager, sample)]
    assert not accepted, f"no error for {[tree_map(describe, (x.input, x.args, x.kwargs)) for x in accepted]}"
    return len(cases)


def alterations(value):
    """What a careless caller might pass in its place."""
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        others = [value.to(dtype) for dtype in (torch.float64, torch.int64, torch.bool) if dtype != value.dtype]
        others.append(value[None])
        if value.dim() and value.numel():
            others += [value[0], value[..., 1:], value[:0], torch.cat([value, value])]
        return others
    if type(value) in (int, float):
        return [other for other in map(type(value), (-7, -1, 0, 7)) if other != value]
    return ["nonsense"] if isinstance(value, str) else []


def describe(value):
    return f"{str(value.dtype)[6:]}{list(value.shape)}" if isinstance(value, torch.Tensor) else value


def compare_altered(op, samples):
    """How many calls were made, each with one argument of a sample altered. Where eager raises, so must we."""
    if any(word in op.name for word in ARBITRARY) or torch.float32 not in op.supported_dtypes("cpu"):
        return 0
    if op.name == "nn.functional.embedding_bag":  # an altered call crashes eager PyTorch
        return 0
    count, faults, compiled = 0, [], jit.script(call, optimize=False)
    for sample in itertools.islice(op.sample_inputs("cpu", torch.float32), samples.start, samples.stop, samples.step):
        leaves, layout = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        for place, other in [(place, other) for place, leaf in enumerate(leaves) for other in alterations(leaf)]:
            arguments = tree_unflatten([*leaves[:place], other, *leaves[place + 1 :]], layout)
            try:
                actual = tensors_in(compiled(op.op, *copied(arguments)))
            except Exception:
                continue
            count += 1
            try:
                expected = tensors_in(op(*copied(arguments)[0], **copied(arguments)[1]))
                torch.testing.assert_close(actual, expected, equal_nan=True, rtol=1e-3, atol=1e-4)
            except NotImplementedError:  # PyTorch has no kernel for this dtype
                continue
            except Exception as error:
                faults.append(f"{tree_map(describe, arguments)}: {' '.join(str(error).split())[:120]}")
    assert not faults, "\n  " + "\n  ".join(faults)
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the entries to try, if not all")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--capture", choices=CAPTURES, default="trace", help="the last three save a trace and load it")
    parser.add_argument("--autocast", action="store_true", help="under the CPU's, with bfloat16's tolerance")
    parser.add_argument("--errors", action="store_true", help="try the calls that must raise")
    parser.add_argument("--altered", action="store_true", help="alter the samples' arguments, one at a time")
    parser.add_argument("--samples", type=int, nargs="+", default=[6], help="[start] stop [step]")
    options = parser.parse_args()
    os.environ.setdefault("RUSHLIGHT_STRICT", "1")
    warnings.simplefilter("ignore")

    torch.set_autocast_enabled("cpu", options.autocast)
    tally = collections.Counter()
    settings = options.dtype, options.gradients, slice(*options.samples), CAPTURES[options.capture]
    for name in options.names or ENTRIES:
        try:
            if options.altered:
                count = compare_altered(ENTRIES[name], slice(*options.samples))
            else:
                count = compare_errors(ENTRIES[name]) if options.errors else compare(ENTRIES[name], *settings)
            tally["pass"] += count > 0
        except (Refused, AssertionError) as error:
            verdict = "refused" if isinstance(error, Refused) else "wrong"
            tally[verdict] += 1
            print(f"{name}: {verdict}: {str(error).partition('  File ')[0].strip()}", flush=True)
    print(", ".join(f"{tally[verdict]} {verdict}" for verdict in ("pass", "refused", "wrong")))
    return tally["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
