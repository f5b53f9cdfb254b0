"""Compares compiled code with eager PyTorch on hard values: zeros, ties, large means, extreme scales, infinities, NaNs.

The calls come from hard_calls.py. Each element of each result and gradient is judged on its own. It passes if it is
eager's, or if it is about as near the float64 result as eager's is. Eager may be exact by luck, so its error is taken
as the largest over some neighbours: the same inputs scaled by a factor near 1, which keeps their zeros, ties and
infinities, and the same cotangents with other signs.

Run it as a script to sweep everything. test_hard_values.py runs a seeded sample.
"""

import argparse
import collections
import dataclasses
import fnmatch
import math
import os
import random
import sys
import warnings
import zlib

import torch
from hard_calls import FAMILIES
from hard_exceptions import ANY, KNOWN
from operator_database import call, tensors_in
from support import with_kernels
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

import rushlight as jit

FACTOR = 8  # of eager's error, or of one rounding, that ours may be
NEIGHBOURS = 24


def sprinkled(value, share):
    def sprinkle(x):
        chosen = torch.rand(x.shape) < share
        chosen.view(-1)[torch.randint(max(x.numel(), 1), (min(x.numel(), 1),))] = True
        return x.masked_fill(chosen, value)

    return sprinkle


def scaled(power):
    """By a power of the dtype's largest number. Beyond a half, squares overflow or vanish."""
    return lambda x: x * torch.finfo(x.dtype).max ** power


def masked_row(x):
    x = x.clone()
    x[(slice(0, 1),) * (x.dim() - 1)] = False if x.dtype == torch.bool else -math.inf
    return x


REGIMES = {
    "plain": lambda x: x,
    "zeros": torch.zeros_like,
    "some zeros": sprinkled(0, 0.4),
    "whole numbers": torch.round,
    "constant": lambda x: torch.full_like(x, 0.7),
    "large constant": lambda x: torch.full_like(x, 10132.53),
    "large mean": lambda x: 48.8566 + x * (200 * torch.finfo(x.dtype).eps),
    "saturated": lambda x: x * 12,
    "small": lambda x: x * 1e-4,
    "wide range": lambda x: x * 10 ** torch.empty_like(x).uniform_(-4, 1.5),
    "huge": scaled(0.65),
    "tiny": scaled(-0.65),
    "infinity": sprinkled(math.inf, 0.05),
    "minus infinity": sprinkled(-math.inf, 0.05),
    "nan": sprinkled(math.nan, 0.05),
    "masked row": masked_row,
}


@dataclasses.dataclass(frozen=True)
class Fault:
    part: str  # "value" or "gradient"
    kind: str
    regime: str
    detail: str


def is_inexact(x):
    return x.is_floating_point() or x.is_complex()


def made_hard(x, regime):
    if x.is_complex():
        return torch.complex(made_hard(x.real, regime), made_hard(x.imag, regime))
    return REGIMES[regime](x)


def variants(arguments, regime):
    """The arguments with all of their tensors made hard, and with just one."""
    leaves, layout = tree_flatten(arguments)
    places = [
        place
        for place, x in enumerate(leaves)
        if isinstance(x, torch.Tensor) and (is_inexact(x) or (regime == "masked row" and x.dtype == torch.bool))
    ]
    choices = [places] if len(places) < 2 or regime == "plain" else [places, [random.choice(places)]]
    for chosen in choices:
        hard = list(leaves)
        for place in chosen:
            hard[place] = made_hard(leaves[place].detach(), regime).requires_grad_(leaves[place].requires_grad)
        yield tree_unflatten(hard, layout)


def converted(tree, convert):
    def each(x):
        return (convert(x.detach()) if is_inexact(x) else x).clone().requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, each, tree)


def cotangents_for(results):
    """Some are zero, as behind a mask."""
    return [
        (torch.randn(x.shape, dtype=torch.cfloat if x.is_complex() else None) * (torch.rand(x.shape) > 0.2)).to(x.dtype)
        for x in results
    ]


def observe(function, arguments, cotangents):
    """Pairs of "value" or "gradient" and a tensor. An empty list of cotangents is filled."""
    args, kwargs = converted(arguments, lambda x: x)
    inputs = [x for x in tensors_in((args, kwargs)) if x.requires_grad]
    results = tensors_in(function(*args, **kwargs))
    if not cotangents:
        cotangents += cotangents_for(results)
    seeds = [(x, weight.to(x.dtype)) for x, weight in zip(results, cotangents, strict=True) if x.requires_grad]
    gradients = []
    if seeds:
        outputs, weights = zip(*seeds, strict=True)
        gradients = torch.autograd.grad(outputs, inputs, weights, allow_unused=True, materialize_grads=True)
    return [("value", x.detach()) for x in results] + [("gradient", x) for x in gradients]


def widest(x):
    return x.cdouble() if x.is_complex() else x.double()


def as_real(x):
    return (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).double()


def is_same(a, b):
    return (a == b) | (a.isnan() & b.isnan())


def spread_out(function):
    def run(*args, **kwargs):
        args, kwargs = tree_map_only(torch.Tensor, lambda x: torch.stack([x, x], -1)[..., 0], (args, kwargs))
        return function(*args, **kwargs)

    return run


class Oracle:
    """Eager PyTorch on one set of arguments."""

    def __init__(self, function, arguments):
        self.function, self.arguments, self.cotangents = function, arguments, []
        self.eager = observe(function, arguments, self.cotangents)
        self._exact = self._errors = self._strided = None

    def _in_float64(self, arguments, cotangents):
        return [as_real(x) for _, x in observe(self.function, converted(arguments, widest), cotangents)]

    def exact(self):
        if self._exact is None:
            try:
                self._exact = self._in_float64(self.arguments, self.cotangents)
            except torch.linalg.LinAlgError:  # only rounding kept the matrix from being singular
                self._exact = [as_real(x) for _, x in self.eager]
        return self._exact

    def strided(self):
        """Eager's results by its scalar loops, which differ from its vector loops on some NaNs."""
        if self._strided is None:
            try:
                self._strided = observe(spread_out(self.function), self.arguments, self.cotangents)
            except Exception:  # the operator needs the layout that it had
                self._strided = self.eager
        return self._strided

    def errors(self):
        """Eager's largest, for each element."""
        if self._errors is None:
            self._errors = [self._distance(x, exact) for (_, x), exact in zip(self.eager, self.exact(), strict=True)]
            for _ in range(NEIGHBOURS):
                self._add_neighbour()
        return self._errors

    def _add_neighbour(self):
        factor = 1 - random.random() / 32
        arguments = converted(self.arguments, lambda x: x * factor)
        cotangents = converted(self.cotangents, lambda x: x * factor * torch.randn(x.shape).sign())
        try:
            eager, exact = observe(self.function, arguments, cotangents), self._in_float64(arguments, cotangents)
        except Exception:  # outside the operator's domain
            return
        for error, (_, x), want in zip(self._errors, eager, exact, strict=True):
            if as_real(x).shape == want.shape == error.shape:
                torch.maximum(error, self._distance(x, want), out=error)

    @staticmethod
    def _distance(x, exact):
        return (as_real(x) - exact).abs().nan_to_num(0, 0, 0)

    def wrong_elements(self, place, actual):
        eager = self.eager[place][1]
        wrong = ~is_same(as_real(actual), as_real(eager))
        if not wrong.any() or not is_inexact(eager):
            return wrong
        limits, ours = torch.finfo(eager.dtype), as_real(actual)

        def is_near(want, error=0):
            size = want.nan_to_num(0, 0, 0).norm(dim=-1, keepdim=True) if eager.is_complex() else want.abs()
            step = limits.eps * size.clamp(min=limits.tiny)
            return want.isfinite() & ((ours - want).abs() <= FACTOR * (step / 2 + error))

        wrong &= ~is_near(as_real(eager))
        if not wrong.any():
            return wrong
        # Where eager overflows on the way, the right result will do, and whether a sum ends as an infinity or a NaN
        # depends on the order of its terms.
        exact = self.exact()[place]
        wrong &= ~(is_near(exact) | (exact.isinf() & (ours == exact)))
        wrong &= ~(exact.isfinite() & ~ours.isfinite() & ~as_real(eager).isfinite())
        if wrong.any():
            wrong &= ~is_near(exact, self.errors()[place])
        if wrong.any():
            wrong &= ~is_near(as_real(self.strided()[place][1]))
        return wrong


def kind_of(ours, eager):
    if math.isfinite(eager):
        return "inexact" if math.isfinite(ours) else "not finite"
    return "finite" if math.isfinite(ours) else "other non-finite"


def judge(compiled, oracle, regime):
    try:
        observed = observe(compiled, oracle.arguments, oracle.cotangents)
    except Exception as error:
        yield Fault(
            "value", "refused" if "not supported" in str(error) else "raises", regime, str(error).partition("\n")[0]
        )
        return
    if [(x.dtype, x.shape) for _, x in observed] != [(x.dtype, x.shape) for _, x in oracle.eager]:
        yield Fault("value", "other shape or dtype", regime, "")
        return
    for place, ((part, actual), (_, eager)) in enumerate(zip(observed, oracle.eager, strict=True)):
        wrong = oracle.wrong_elements(place, actual)
        if wrong.any():
            pairs = zip(as_real(actual)[wrong][:50].tolist(), as_real(eager)[wrong][:50].tolist(), strict=True)
            for kind, (ours, theirs) in {kind_of(*pair): pair for pair in pairs}.items():
                yield Fault(part, kind, regime, f"{ours:.8g} for {theirs:.8g} in result {place}")


def compiled_forms(function, evaluator):
    def form(optimize):
        compiled = jit.script(call, optimize=optimize)
        return lambda *args, **kwargs: compiled(function, args, kwargs)

    return [with_kernels(form(True)), *([form(False)] if evaluator else [])]


def sweep(family, name, dtype=torch.float32, samples=3, seed=0, evaluator=True):
    """How many calls were compared, and their faults. A call that is not supported is left out."""
    seed += zlib.crc32(name.encode())
    random.seed(seed)
    torch.manual_seed(seed)
    count, faults = 0, []
    for function, arguments in FAMILIES[family][name](dtype, samples):
        forms = compiled_forms(function, evaluator)
        for regime, hard in [(each, variant) for each in REGIMES for variant in variants(arguments, each)]:
            try:
                oracle = Oracle(function, hard)
            except Exception:  # outside the operator's domain
                continue
            found = [fault for form in forms for fault in judge(form, oracle, regime)]
            if any(fault.kind == "refused" or (fault.kind == "raises" and regime == "plain") for fault in found):
                break
            count += 1
            faults += found
    return count, faults


def unexpected(name, faults):
    known = [regimes for names, regimes in KNOWN if any(fnmatch.fnmatch(name, each) for each in names.split())]
    return [fault for fault in faults if not any(regimes is ANY or fault.regime in regimes for regimes in known)]


def report(name, faults):
    groups = collections.defaultdict(list)
    for fault in faults:
        groups[fault.part, fault.kind].append(fault)
    for (part, kind), group in sorted(groups.items()):
        regimes = ", ".join(dict.fromkeys(fault.regime for fault in group))
        print(f"{name}: {part} {kind} ({regimes}): {group[0].detail}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the entries to try, if not all")
    parser.add_argument("--family", choices=FAMILIES, nargs="+", default=list(FAMILIES))
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--samples", type=int, default=3, help="of each entry of the database")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kernels-only", action="store_true", help="leave the plain evaluator out")
    parser.add_argument("--known", action="store_true", help="show what hard_exceptions.py lists too")
    options = parser.parse_args()
    os.environ.setdefault("RUSHLIGHT_STRICT", "1")
    warnings.simplefilter("ignore")

    tally = collections.Counter()
    for family, name in [(each, entry) for each in options.family for entry in FAMILIES[each]]:
        if options.names and name not in options.names:
            continue
        count, faults = sweep(family, name, options.dtype, options.samples, options.seed, not options.kernels_only)
        new = unexpected(name, faults)
        report(name, faults if options.known else new)
        tally.update({"calls": count, "entries": count > 0, "that differ": bool(faults), "unexpectedly": bool(new)})
    print(", ".join(f"{count} {what}" for what, count in tally.items()))
    return tally["unexpectedly"] > 0


if __name__ == "__main__":
    sys.exit(main())
