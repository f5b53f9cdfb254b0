"""Tells a build where this installation has its files for C++ and C."""

import argparse
from pathlib import Path

from rushlight import _native

_FOLDERS = {
    "--cmake-dir": ("lib/cmake/Rushlight", "print the folder to give CMake as Rushlight_DIR"),
    "--pkg-config-dir": ("lib/pkgconfig", "print the folder to add to PKG_CONFIG_PATH"),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m rushlight", description=__doc__, epilog="To run a model, use the command `rushlight`."
    )
    parser.add_argument("--version", action="version", version=f"rushlight {_native.version}")
    choices = parser.add_mutually_exclusive_group(required=True)
    for flag, (folder, purpose) in _FOLDERS.items():
        choices.add_argument(flag, dest="folder", action="store_const", const=folder, help=purpose)
    print(Path(_native.__file__).parent / parser.parse_args().folder)


if __name__ == "__main__":
    main()
