"""The runtime and its kernels for aarch64, under qemu, beside this machine's results. `./dev arm` runs these."""

import os
from pathlib import Path

import pytest
import torch
from deploying import Zoo, result_of, run
from torch.testing import assert_close

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:only Rushlight can load")
BUILD = Path(os.environ["RUSHLIGHT_ARM_BUILD"])
ARCHIVES = Path(__file__).parents[1] / "archives"
SYSTEM = "/usr/aarch64-linux-gnu"
# The first has no instruction for dot products, and the second has.
OLD, NEW = "cortex-a53", "neoverse-n1"
# These save, which the runtime cannot.
LEFT_OUT = ["*Saving*", "*.Saves*", "*NumPysFiles", "Api.FreezingCopiesAndHides", "Api.CompilesSource"]
LEFT_OUT += ["Concurrency.ProgramsWithCycles*"]
# Interpreted and emulated, this takes many minutes.
LEFT_OUT += ["Cancellation.ACallThatEndsInTime*"]


def emulated(processor, program):
    # A system that also has Debian's arm64 packages would give this loader another libc, and new threads would hang.
    emulator = "qemu-aarch64", "-L", SYSTEM, "-E", f"LD_LIBRARY_PATH={SYSTEM}/lib", "-cpu", processor
    return lambda *words, **options: run("timeout", 600, *emulator, BUILD / program, *words, **options)


def on_arm(processor=NEW):
    return emulated(processor, "tests/cpp/runtime_command")


def here(*words):
    return run("rushlight", *words)


def check(model, x, folder, processors):
    jit.freeze(jit.script(model.eval())).save(archive := folder / "model.pt")
    kernels = folder / "kernels.so"
    jit.build_kernels(archive, (x,), kernels, targets=["aarch64", "aarch64+dotprod"], threads=2, progress=False)
    expected = result_of(here, archive, x)[0]
    for processor in processors:
        y, warnings = result_of(on_arm(processor), archive, x, "--kernels", kernels, "--threads", 2)
        assert_close(y, expected, rtol=1e-4, atol=2e-5)
        assert not warnings


@pytest.mark.parametrize("archive", sorted(ARCHIVES.glob("*/*.pt")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_published_archive(archive, tmp_path):
    run("rushlight", "build", archive, "ones:3x4", "-o", kernels := tmp_path / "kernels.so", "--target", "aarch64")
    done = on_arm()("run", archive, "ones:3x4", "--kernels", kernels)
    assert (done.stdout, done.stderr) == (here("run", archive, "ones:3x4").stdout, "")


def test_every_form_of_kernel(tmp_path):
    torch.manual_seed(0)
    check(Zoo(), torch.randn(2, 19, 64), tmp_path, [NEW])


def test_products_of_bytes_with_and_without_their_instruction(tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(jit.quantize(torch.nn.Linear(128, 256), "int4"), torch.nn.ReLU())
    check(layers, torch.randn(5, 128), tmp_path, [OLD, NEW])


def test_kernels_that_do_not_fit_are_refused_by_name(tmp_path):
    archive = ARCHIVES / "2/portable.pt"
    for target, message in {"aarch64+dotprod": "lacks dotprod", "x86-64-v2": "are for x86-64"}.items():
        run("rushlight", "build", archive, "ones:3x4", "-o", kernels := tmp_path / "kernels.so", "--target", target)
        assert message in on_arm(OLD)("run", archive, "ones:3x4", "--kernels", kernels, status=1).stderr


def test_resnet(tmp_path):
    import torchvision

    torch.manual_seed(0)
    check(torchvision.models.resnet18(), torch.randn(1, 3, 224, 224), tmp_path, [NEW])


def test_the_cpp_tests():
    printed = emulated(NEW, "rushlight_tests")("--gtest_brief=1", "--gtest_filter=-" + ":".join(LEFT_OUT)).stdout
    assert "PASSED" in printed
