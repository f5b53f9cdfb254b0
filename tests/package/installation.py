import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*words, status=0, **environment):
    """What a program prints, when nothing in its environment leads to the checkout."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    done = subprocess.run(words, capture_output=True, text=True, check=False, env=inherited | environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def snippets(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d+", text)]


class Installation:
    """A virtual environment with only the wheel and NumPy."""

    def __init__(self, wheel, folder):
        self.folder, self.python, self.command = folder, folder / "bin/python", folder / "bin/rushlight"
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        run(sys.executable, "-m", "pip", "--python", self.python, "install", "-q", "--no-compile", wheel)
        [self.package] = folder.glob("lib/*/site-packages/rushlight")

    def ask(self, flag):
        return run(self.python, "-m", "rushlight", flag).strip()

    def run_with_torch(self, *words):
        """Runs Python with the wheel before the packages that the tests have."""
        return run(sys.executable, *words, PYTHONPATH=str(self.package.parent))

    def build(self, compiler, source, *flags):
        found = run("pkg-config", "--cflags", "--libs", "rushlight", PKG_CONFIG_PATH=self.ask("--pkg-config-dir"))
        run(compiler, source, *flags, "-Wall", "-Wpedantic", "-Werror", *found.split(), "-o", "program")
        return Path("program").absolute()
