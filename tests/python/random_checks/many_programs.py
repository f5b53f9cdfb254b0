"""Checks random programs for a given time, and prints those that fail and what the calls have reached.

The seeds take turns among the kinds: straight tensor code, modules with branches over many calls, those modules by
every route, and class hierarchies by every route. One worker process runs them, so a crash or a hang counts as one
failure, and the next seed gets a new worker. Each failure is printed at once, under a line that starts with `===`.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter

KINDS = ["straight", "branching", "routes", "hierarchy"]
LONGEST_WAIT = 300


def checks_of(kind, seed):
    """The program's source, and by route a function that checks it and gives counts."""
    import branching_programs
    import random_programs
    from test_branching_programs import check_program
    from test_random_programs import test_random_program
    from test_random_routes import BranchingCase, HierarchyCase

    if kind == "straight":
        return random_programs.generate(seed).source, {"script": lambda: test_random_program(seed) or Counter()}
    if kind == "branching":
        program = branching_programs.generate(seed)
        return program.source, {program.form: lambda: check_program(program)}
    case = (BranchingCase if kind == "routes" else HierarchyCase)(seed)
    return case.source, {str(route): lambda route=route: case.check(route) for route in case.routes}


def work(connection):
    """Reports each route before it takes it, so that a crash has a name."""
    warnings.simplefilter("ignore")
    while (request := connection.recv()) is not None:
        source, checks = checks_of(*request)
        connection.send(("source", source))
        for route, check in checks.items():
            connection.send(("route", route))
            try:
                connection.send(("counts", check()))
            except Exception:
                connection.send(("failure", traceback.format_exc(limit=-2)))
        connection.send(("done", None))


class Worker:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def reports(self, kind, seed):
        try:
            self.connection.send((kind, seed))
            while True:
                if not self.connection.poll(LONGEST_WAIT):
                    self.process.kill()
                if (report := self.connection.recv())[0] == "done":
                    return
                yield report
        except (EOFError, ConnectionError):
            self.process.join()
            yield "failure", f"The worker ended with status {self.process.exitcode}.\n"


def check_seed(worker, kind, seed, counts):
    """Whether it passed."""
    source, route, passed = "", "eager", True
    for subject, content in worker.reports(kind, seed):
        if subject == "source":
            source = content
        elif subject == "route":
            route = content
        elif subject == "counts":
            counts += content
        else:
            print(f"=== {kind}, seed {seed}, route {route}\n{content}{source if passed else ''}", flush=True)
            passed = False
    counts[f"programs, {kind}"] += 1
    return passed


def run(seed, minutes, kinds):
    counts, failed, worker, end = Counter(), [], Worker(), time.monotonic() + 60 * minutes
    while time.monotonic() < end:
        if not worker.process.is_alive():
            worker = Worker()
        if not check_seed(worker, kinds[seed % len(kinds)], seed, counts):
            failed.append(seed)
        seed += 1
    if worker.process.is_alive():
        worker.connection.send(None)
    for name, count in sorted(counts.items()):
        print(f"{count:9,} {name}")
    print(f"{len(failed):9,} failed: {failed}\nThe next seed is {seed}.")
    return bool(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="rushlight-tests-") as cache:
        os.environ["RUSHLIGHT_STRICT"] = "1"
        os.environ.setdefault("RUSHLIGHT_CACHE_DIR", cache)
        sys.exit(run(options.first_seed, options.minutes, options.kinds))
