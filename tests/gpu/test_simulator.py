"""The simulator reports what it is trusted to report."""

import ctypes
import subprocess
import sys

import pytest
import simulator
import torch
from gpu_support import needs_simulator

pytestmark = needs_simulator
# Each thread has its own element's address in %own, and the first element's in %first.
START = """
.visible .entry probe(
.param .u64 first
)
{
.shared .align 4 .b8 common[256];
ld.param.u64 %first, [first]; mov.u32 %me, %tid.x; mad.wide.u32 %own, %me, 4, %first;
mul.wide.u32 %mine, %me, 4; xor.b64 %other, %mine, 128; setp.eq.u32 %leads, %me, 0;
"""


def fault_of(body, tensor, blocks=1):
    driver, module, function = ctypes.CDLL(simulator.PATH), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuModuleLoadData(ctypes.byref(module), f"{START}{body}; ret;".encode()) == 0
    assert driver.cuModuleGetFunction(ctypes.byref(function), module, b"probe") == 0
    parameters = ctypes.pointer(ctypes.pointer(ctypes.c_uint64(tensor.data_ptr())))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    status = driver.cuLaunchKernel(function, blocks, 1, 1, 64, 1, 1, 0, stream, parameters, None)
    simulator.number("faults").value = 0
    return simulator.last_fault() if status else "none"


@pytest.mark.parametrize(
    ("body", "blocks", "fault"),
    [
        ("st.global.u32 [%own], %me", 1, "none"),
        ("st.global.u32 [%own], %me", 2, "a race"),
        ("st.global.u32 [%own+4], %me", 1, "out of bounds"),
        ("st.global.u32 [%own+-4], %me", 1, "out of bounds"),
        ("ld.global.u64 %x, [%own]", 1, "a misaligned address"),
        ("st.global.u32 [%first], %me", 1, "a race"),
        ("ld.global.u32 %x, [%first]; @%leads st.global.u32 [%first], %me", 1, "a race"),
        ("ld.global.u32 %x, [%first]; bar.sync 0; @%leads st.global.u32 [%first], %me", 1, "none"),
        ("atom.global.add.u32 %x, [%first], 1", 2, "none"),
        ("st.shared.u32 [%mine], %me; bar.sync 0; ld.shared.u32 %x, [%other]", 2, "none"),
        ("st.shared.u32 [%mine], %me; ld.shared.u32 %x, [%other]", 1, "a read of memory that was never written"),
        ("@%leads ret; bar.sync 0", 1, "not every thread"),
        ("@%leads ret; shfl.sync.idx.b32 %x, %me, 0, 31, -1", 1, "not every thread"),
    ],
)
def test_faults_of_a_kernel(body, blocks, fault):
    assert fault_of(body, torch.zeros(64).cuda(), blocks).startswith(fault)


def test_a_use_before_a_stream_has_finished():
    x, other = torch.zeros(64).cuda(), torch.cuda.Stream()
    other.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(other):
        assert fault_of("st.global.u32 [%own], %me", x) == "none"
    assert fault_of("ld.global.u32 %x, [%own]", x).startswith("a use before another stream has finished")
    other.synchronize()
    assert fault_of("ld.global.u32 %x, [%own]", x) == "none"


def test_the_host_cannot_read_its_memory():
    program = f"""
from ctypes import *
assert CDLL({str(simulator.PATH)!r}).cudaMalloc(byref(address := c_void_p()), c_size_t(8)) == 0
string_at(address, 1)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode < 0
