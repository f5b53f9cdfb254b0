"""Checks random programs for a given time, and prints those that fail and what the calls have reached.

A worker process runs them, so a crash or a hang counts as one failure, and the next seed gets a new worker.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections import Counter

LONGEST_WAIT = 300


def work(connection):
    from branching_programs import generate
    from test_branching_programs import check_program

    while (seed := connection.recv()) is not None:
        program = generate(seed)
        connection.send(program.source)
        try:
            connection.send(check_program(program))
        except Exception:
            connection.send(traceback.format_exc(limit=-1))


class Worker:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def receive(self):
        if not self.connection.poll(LONGEST_WAIT):
            self.process.kill()
        return self.connection.recv()

    def check(self, seed):
        """The program, and its counts or the text of its failure."""
        source = ""
        try:
            self.connection.send(seed)
            source = self.receive()
            return source, self.receive()
        except (EOFError, ConnectionError):
            self.process.join()
            return source, f"The worker ended with status {self.process.exitcode}."


def run(seed, minutes):
    counts, failed, worker, end = Counter(), [], Worker(), time.monotonic() + 60 * minutes
    while time.monotonic() < end:
        if not worker.process.is_alive():
            worker = Worker()
        source, outcome = worker.check(seed)
        if isinstance(outcome, str):
            failed.append(seed)
            print(f"=== seed {seed}\n{source}{outcome}", flush=True)
        else:
            counts += outcome
        counts["programs"] += 1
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
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="rushlight-tests-") as cache:
        os.environ["RUSHLIGHT_STRICT"] = "1"
        os.environ.setdefault("RUSHLIGHT_CACHE_DIR", cache)
        sys.exit(run(options.first_seed, options.minutes))
