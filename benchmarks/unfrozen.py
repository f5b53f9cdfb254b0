"""Modules that are only scripted or traced, beside eager, at batch 1 and 16."""

from argparse import Namespace

from .contest import Rows, contest, print_rows
from .report import lead
from .workloads import Case

MODULES = ["policy", "lstm", "resnet18", "resnet50", "mobilenet_v2", "unet", "minilm"]
ENGINE = "rushlight-unfrozen"


def measure(options: Namespace) -> dict[str, Rows]:
    table = {}
    for name in options.workloads or MODULES:
        for batch in options.batches:
            title = f"{name} at batch {batch}"
            table[title] = contest(Case(name, options.threads, batch), [ENGINE], options.rounds, options.seconds)
            print_rows(title, table[title])
    print("lead over eager:", ", ".join(f"{title} {lead(rows, ENGINE):.2f}" for title, rows in table.items()))
    return table
