"""NVIDIA's assembler takes every kernel that the other tests have loaded, and those of the benchmark need no stack."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import simulator
import torch
from benchmarks import gpu
from gpu_support import check, needs_simulator

PTXAS = Path(torch.__file__).parents[1] / "triton/backends/nvidia/bin/ptxas"


pytestmark = needs_simulator
ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]


def stack_frames(folder, architecture):
    """The bytes that each kernel in the folder spills."""
    # As one module, since starting the assembler takes longer than a kernel does.
    parts = [path.read_text().partition(".address_size 64") for path in Path(folder).glob("kernel_*.ptx")]
    Path(folder, "all.ptx").write_text("".join([*parts[0][:2], *(body for _, _, body in parts)]))
    command = [PTXAS, "--verbose", "--split-compile=2", f"--gpu-name={architecture}", "all.ptx"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    frames = [int(size) for size in re.findall(r"(\d+) bytes stack frame", done.stderr)]
    print(len(frames), "kernels for", architecture)
    assert len(frames) == len(parts)
    return frames


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_assembles(architecture):
    check(lambda x: x.softmax(0), torch.randn(500))
    assert stack_frames(os.environ["SIMULATOR_PTX_DIR"], architecture)


@pytest.mark.parametrize("name", gpu.NAMES)
def test_the_benchmarks_kernels_spill_nothing(name, tmp_path, monkeypatch):
    if name == "minilm":
        pytest.importorskip("transformers")
    # A dump has the kernels that are loaded already, too. Only they matter here, and they run on any values.
    monkeypatch.setenv("RUSHLIGHT_DUMP", str(tmp_path))
    monkeypatch.setattr(simulator.number("libraries_give_zeros"), "value", 1)
    torch._C._set_cudnn_allow_tf32(True)
    with torch.enable_grad():
        work = gpu.build(name)
        gpu.ENGINES["rushlight"](work)(*work.inputs(0))
    for architecture in ARCHITECTURES:
        assert not any(stack_frames(tmp_path, architecture))
