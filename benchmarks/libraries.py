"""Small models of other libraries, frozen and only scripted, beside eager."""

from argparse import Namespace
from typing import Any

import torch

from .contest import Rows, contest, print_rows
from .library_models import MODELS, TRANSFORMERS
from .report import lead
from .workloads import Case, Workload

BUILDERS = TRANSFORMERS | MODELS
FROZEN, SCRIPTED = "rushlight", "rushlight-unfrozen"


class LibraryCase(Case):
    def build(self) -> Workload:
        torch.set_num_threads(self.threads)
        torch.manual_seed(0)
        model = BUILDERS[self.name]()
        torch.set_grad_enabled(model.takes_gradients)

        def inputs(call: int) -> tuple[Any, ...]:
            torch.manual_seed(call)
            return model.inputs(self.batch)

        return Workload("script", model.module.eval(), inputs, takes_gradients=model.takes_gradients)


def measure(options: Namespace) -> dict[str, Rows]:
    table = {}
    for name in options.names or BUILDERS:
        case = LibraryCase(name, options.threads, options.size)
        table[name] = contest(case, [FROZEN, SCRIPTED], options.rounds, options.seconds)
        print_rows(name, table[name])
    print("\n| Model | Eager, ms | Frozen, times as fast | Scripted, times as fast |\n|---|--:|--:|--:|")
    for name, rows in table.items():
        eager = rows["eager"].get("ms", float("nan"))
        print(f"| {name} | {eager:.2f} | {lead(rows, FROZEN):.2f} | {lead(rows, SCRIPTED):.2f} |")
    return table
