"""Runs the samples of PyTorch's operator tests under a GPU's autocast, beside eager PyTorch on that GPU.

As a script it surveys the whole database, or the entries that are named.
"""

import os
import sys
import warnings

import simulator

if __name__ == "__main__" and not os.environ.get("RUSHLIGHT_TEST_GPU"):
    simulator.start()

import torch
from gpu_operator_database import moved
from operator_database import ARBITRARY, ENTRIES, Refused, copied, scripted, tensors_in


def compare(op, dtype, samples=4):
    """How many samples were compared. Raises AssertionError for a wrong result, and Refused for an error."""
    if dtype not in op.supported_dtypes("cuda") or any(word in op.name for word in (*ARBITRARY, "normal")):
        return 0
    count = 0
    every = list(op.sample_inputs("cpu", torch.float32))
    for number, sample in list(enumerate(every))[:: max(len(every) // samples, 1)]:
        arguments = moved(((sample.input, *sample.args), sample.kwargs), dtype)
        with torch.autocast("cuda", torch.float16):
            try:
                args, kwargs = copied(arguments)
                expected = tensors_in(op(*args, **kwargs))
            except Exception:  # not every sample has a meaning in this dtype
                continue
            if not expected or not tensors_in(arguments) or sample.kwargs.get("dropout_p"):
                continue
            try:
                actual = tensors_in(scripted(op, arguments)(*arguments[0], **arguments[1]))
            except Exception as error:
                raise Refused(f"sample {number}: {error}") from error
        actual, expected = ([x.cpu() for x in results] for results in (actual, expected))
        torch.testing.assert_close(
            actual, expected, rtol=0.02, atol=0.05, equal_nan=True, msg=f"sample {number}: {{}}".format
        )
        count += 1
    return count


def main(names):
    os.environ.setdefault("RUSHLIGHT_STRICT", "1")
    warnings.simplefilter("ignore")
    wrong = 0
    for name in names or ENTRIES:
        for dtype in (torch.float16, torch.float32):
            try:
                compare(ENTRIES[name], dtype)
            except (Refused, AssertionError) as error:
                wrong += isinstance(error, AssertionError)
                verdict = "refused" if isinstance(error, Refused) else "wrong"
                print(f"{name} in {dtype}: {verdict}: {' '.join(str(error).split())[:200]}", flush=True)
    print(f"{wrong} wrong")
    return wrong > 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
