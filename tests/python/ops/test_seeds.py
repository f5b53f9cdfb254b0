"""Random numbers can be repeated: by torch.manual_seed or a generator, in compiled and in saved code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from reloading import load_here, load_in_torch, run_alone, saved

import rushlight as jit

COMMAND = os.environ.get("RUSHLIGHT_TEST_COMMAND") or Path(sys.executable).parent / "rushlight"


def seeds_the_process(seed: int):
    torch.manual_seed(seed)
    return torch.cat([torch.rand(3), torch.multinomial(torch.ones(1000), 3)])


def has_a_generator(seed: int):
    generator = torch.Generator().manual_seed(seed)
    first = torch.rand(3, generator=generator)
    torch.rand(5)
    return torch.cat([first, torch.multinomial(torch.ones(1000), 3, generator=generator)])


def draws(generator):
    return torch.cat([torch.rand(3, generator=generator), torch.multinomial(torch.ones(1000), 3, generator=generator)])


@pytest.mark.parametrize("function", [seeds_the_process, has_a_generator])
def test_a_seed_gives_the_same_numbers_everywhere(function):
    compiled = jit.script(function)
    expected = jit.script(draws)(torch.Generator().manual_seed(5))
    for _ in range(4):
        assert torch.equal(compiled(5), expected)
    assert not torch.equal(compiled(6), expected)
    archive, is_portable = saved(compiled)
    assert torch.equal(load_here(archive)(5), expected)
    assert torch.equal(run_alone(archive, [("forward", [5])])[0][0], expected)
    assert is_portable
    assert torch.equal(load_in_torch(archive)(5), function(5))


def test_the_callers_generator_goes_on_and_no_other_does():
    compiled, generator = jit.script(draws), torch.Generator().manual_seed(1)
    state = torch.get_rng_state()
    results = [tuple(compiled(generator).tolist()) for _ in range(6)]
    assert len(set(results)) == 6
    assert torch.equal(torch.get_rng_state(), state)
    assert tuple(compiled(generator.manual_seed(1)).tolist()) == results[0]


def test_a_generator_that_compiled_code_makes_is_pytorchs():
    generator = jit.script(lambda: torch.Generator().manual_seed(7))()
    assert isinstance(generator, torch.Generator)
    assert generator.initial_seed() == 7


def test_what_is_no_generator():
    with pytest.raises(TypeError, match="generator"):
        jit.script(draws)(3)


def test_the_command_takes_a_seed(tmp_path):
    compiled = jit.script(lambda: int(torch.randint(2**40, ())))
    jit.save(compiled, tmp_path / "dice.pt")

    def thrown(*options):
        return json.loads(subprocess.check_output([COMMAND, "run", tmp_path / "dice.pt", "--json", *options]))["result"]

    torch.manual_seed(-3)
    assert thrown("--seed=-3") == compiled()
    assert thrown() != thrown()
