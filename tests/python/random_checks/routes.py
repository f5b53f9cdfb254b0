"""The ways from an eager module to one that runs here: script or trace it, and then freeze, save, copy or wrap it."""

import copy
import random
from dataclasses import dataclass

import torch
from reloading import load_here, load_in_torch, saved

import rushlight as jit

GUARD_FAILED = "does not hold for this call"
REFUSED = "cannot trace this code"
_LATER_STEPS = {"freeze": 4, "reload": 5, "copy": 1, "script around": 1, "trace around": 1}


class Around(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args):
        return self.inner(*args)


@dataclass(frozen=True)
class Route:
    steps: tuple

    def __str__(self):
        return " > ".join(self.steps)

    @property
    def has_guards(self):
        """Whether a call may fail for being unlike the example."""
        return "trace" in self.steps or "trace around" in self.steps

    @property
    def fixes_state(self):
        return "freeze" in self.steps or "reload" in self.steps

    def follow(self, module, example=(), preserved=()):
        """The module to call, and the one in it that has the `preserved` members. `example` makes arguments."""
        path = []
        for step in self.steps:
            match step:
                case "script" | "plain":
                    module = jit.script(module, optimize=step == "script")
                case "trace":
                    module = jit.trace(module, example())
                case "compile":
                    module = jit.compile(module)
                case "freeze":
                    module = jit.freeze(module, [".".join([*path, name]) for name in preserved])
                case "reload":
                    module = load_here(saved(module)[0])
                case "copy":
                    module = copy.deepcopy(module)
                case "script around" | "trace around":
                    outer = Around(module).eval()
                    module = jit.script(outer) if step == "script around" else jit.trace(outer, example())
                    path.append("inner")
                case "torch.jit":
                    archive, is_portable = saved(module)
                    module = load_in_torch(archive) if is_portable else module
        inner = module
        for name in path if preserved else ():
            inner = getattr(inner, name)
        return module, inner


def draw_routes(seed, count, freezes=True, ends_in_torch=False):
    """Some that start with a script, as many that start with a trace, and `compile`."""
    dice = random.Random(f"routes {seed}")
    later = {step: weight for step, weight in _LATER_STEPS.items() if freezes or step != "freeze"}
    routes = [("compile",)]
    for first in [dice.choice(["script", "script", "plain"]), "trace"] * count:
        steps = (first, *dice.choices(list(later), list(later.values()), k=dice.choice([0, 1, 1, 2, 2, 3, 4])))
        routes.append(steps + ("torch.jit",) * (ends_in_torch and dice.random() < 0.2))
    return [Route(steps) for steps in dict.fromkeys(routes)]
