"""What the wheel holds and needs, and what a build from source says it lacks."""

import re
import zipfile

from installation import ROOT, run


def test_contents(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert wheel.stat().st_size < 38_000_000  # 24 MB of full library and 9 MB of runtime, neither built for size
    libraries = ["librushlight.so", "librushlight_runtime.a", "librushlight_runtime.so"]
    assert sorted(name for name in names if "librushlight" in name) == [f"rushlight/lib/{name}" for name in libraries]
    for name in ("py.typed", "_native.pyi", "include/rushlight/rushlight.h", "include/rushlight/rushlight_c.h"):
        assert f"rushlight/{name}" in names


def test_it_needs_only_the_runtime_of_the_system(installed):
    system = r"lib(c|m|z|dl|rt|pthread|gomp|gcc_s|stdc\+\+)\.so\.\d"
    for program in (installed.command, *installed.package.glob("_native*.so")):
        assert program.read_bytes().startswith(b"\x7fELF")
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", program)):
            assert path.startswith(str(installed.folder)) or re.fullmatch(system, name)


def test_llvm_is_hidden(installed):
    """Numba and Triton bring their own."""
    symbols = run("nm", "-D", "--defined-only", installed.package / "lib/librushlight.so").split()
    assert "rushlight_load" in symbols
    assert not [name for name in symbols if name.startswith(("LLVM", "_ZN4llvm", "_ZTVN4llvm"))]


def test_a_source_build_names_every_missing_package():
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON", "-DLLVM_CONFIG=/bin/false"]
    assert "apt-get install libomp-dev llvm-19-dev\n" in run("cmake", "-S", ROOT, "-B", "build", *hidden, status=1)
