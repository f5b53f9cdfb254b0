"""Attention in 16-bit floats at random sizes, layouts and options, beside float64. It is for a real GPU, whose library
picks other kernels for other sizes. Its arguments are the first seed and the number of cases."""

import os
import random
import sys

import simulator

if __name__ == "__main__" and not os.environ.get("RUSHLIGHT_TEST_GPU"):
    simulator.start()

import torch
import torch.nn.functional as F

import rushlight as jit


def attend(query, key, value, mask, is_causal, pull):
    result = F.scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal, enable_gqa=True)
    return (result, *torch.autograd.grad(result, (query, key, value), pull)) if query.requires_grad else (result,)


def check(seed):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    dtype, batch, key_heads, run = (
        choose([torch.float16, torch.bfloat16]),
        choose([1, 3]),
        choose([1, 2]),
        choose([1, 4]),
    )
    queries, keys = choose([16, 31, 64, 129, 300]), choose([2, 7, 64, 65, 128, 257, 1100])
    width, trains, kind = choose([8, 32, 40, 64, 80, 128, 160, 256]), choose([False, True]), choose(range(4))

    def heads(count, length):
        order = choose([(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3)])
        return (
            torch.empty_permuted((batch, count, length, width), order)
            .normal_()
            .to("cuda", dtype)
            .requires_grad_(trains)
        )

    tensors = [heads(key_heads * run, queries), heads(key_heads, keys), heads(key_heads, keys)]
    shape = choose([1, batch]), choose([1, key_heads * run]), choose([1, queries]), keys
    mask = [None, None, torch.rand(shape).cuda() > 0.6, torch.randn(shape).to("cuda", dtype)][kind]
    args = [*tensors, mask, kind == 1, heads(key_heads * run, queries).detach()]
    wide = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in args]
    for got, want in zip(jit.script(attend)(*args), attend(*wide), strict=True):
        error = (got - want).abs().max().item() / max(want.abs().max().item(), 1)
        assert error < 4 * torch.finfo(dtype).eps, (
            f"{error} at {dtype, shape, batch, key_heads, run, queries, width, trains, kind}"
        )


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:] or [0, 100])
    failures = 0
    for seed in range(first, first + count):
        try:
            check(seed)
        except (AssertionError, RuntimeError) as error:
            failures += 1
            print(f"seed {seed}: {error}", flush=True)
    print(f"{failures} of {count} failed")
    sys.exit(failures > 0)
