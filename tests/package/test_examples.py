"""The examples, and the programs in the README and the manual, against the installed wheel."""

import runpy
import wave
from pathlib import Path

import numpy as np
import pytest
import torch
from installation import ROOT, numbers, run, snippets
from torch import Tensor, nn

import rushlight


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(512, 1)
        self.register_buffer("state", torch.zeros(1, 1))

    def forward(self, chunk: Tensor, rate: int):
        self.state = self.cell(chunk * (rate / 16000), self.state)
        return self.state.sigmoid()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_a_detector_runs_from_cpp_and_python_and_the_command(installed, examples):
    torch.manual_seed(0)
    detector, stereo = Detector(), torch.randint(-9000, 9000, (2000, 2), dtype=torch.int16)
    torch.jit.script(detector).save("detector.pt")
    with wave.open("audio.wav", "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(stereo.numpy().tobytes())
    chunks = nn.functional.pad((stereo / 32768).mean(1), (0, 48)).reshape(4, 1, 512)
    np.save("chunks.npy", chunks)
    np.save("first.npy", chunks[0])
    expected = [detector(chunk, 16000).item() for chunk in chunks]

    assert numbers(run(examples / "voice_detector", "detector.pt", "audio.wav"))[1::2] == pytest.approx(expected, 1e-5)
    program = (
        "import numpy, rushlight; model = rushlight.load('detector.pt');"
        "print([model(chunk, 16000).item() for chunk in numpy.load('chunks.npy')])"
    )
    assert numbers(run(installed.python, "-c", program)) == pytest.approx(expected, 1e-5)
    run(installed.command, "run", "detector.pt", "first.npy", "16000", "-o", "out.npy")
    assert np.load("out.npy").item() == pytest.approx(expected[0], 1e-5)
    assert "no WAV file" in run(examples / "voice_detector", "detector.pt", "first.npy", status=1)


def test_two_traced_methods(installed, examples):
    eager = numbers(installed.run_with_torch(ROOT / "examples/two_methods.py", "model.pt"))
    assert len(eager) == 12
    assert numbers(run(examples / "two_methods", "model.pt")) == pytest.approx(eager, abs=3e-6)
    for program in (examples / "from_c", installed.build("cc", ROOT / "examples/from_c.c", "-std=c99")):
        assert numbers(run(program, "model.pt")) == pytest.approx(eager[:4], abs=3e-6)


def test_forces_through_custom_operators(installed, examples):
    eager = numbers(installed.run_with_torch(ROOT / "examples/potential.py", "potential.pt"))
    assert len(eager) == 13
    plugin = examples / "libpotential_plugin.so"
    assert numbers(run(examples / "potential", "potential.pt", plugin)) == pytest.approx(eager, abs=2e-6)
    np.save("atoms.npy", [[0, 0, 0], [1.1, 0, 0], [0, 1.2, 0.3], [2.4, 1, 0]])
    Path(plugin.name).symlink_to(plugin)
    [commands] = snippets("docs/custom-operators.md", "sh")
    assert "lab::neighbors: registered" in run("bash", "-euc", commands, PATH=f"{installed.folder}/bin:/usr/bin:/bin")
    written = np.load("forces.npz")
    assert [written["result"].item(), *-written["gradients.0"].flatten()] == pytest.approx(eager, abs=2e-6)


TINY_CHAT = """
import sys, torch
sys.path.insert(0, sys.argv[1])
import chat, rushlight

torch.manual_seed(0)
letters = [chr(code) for code in range(33, 127)] + [chr(256 + 10), chr(256 + 32)]
vocabulary = {word: token for token, word in enumerate(["<0>", "<1>", "<2>", *letters, "hi"])}
tokenizer = chat.Tokenizer({"model": {"vocab": vocabulary, "merges": ["h i"]}})
sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": len(vocabulary), "num_hidden_layers": 2}
heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "rope_theta": 1e4}
model = chat.Chat(chat.Llama(sizes | heads), tokenizer).eval().requires_grad_(False)
model.llama.embed_tokens.weight.mul_(0.03)
chat.export(model, "chat.pt", "int4")
print(rushlight.quantize(model, "int4")("hi there"))
"""


def test_a_chat_streams_from_python_and_cpp(installed, examples):
    Path("tiny.py").write_text(TINY_CHAT)
    eager = installed.run_with_torch("tiny.py", ROOT / "examples")
    assert len(eager) > 20
    assert run(examples / "chat", "chat.pt", "hi there") == eager
    sampled = installed.run_with_torch(ROOT / "examples/chat.py", "ask", "chat.pt", "hi there", "--seed", "1")
    assert run(examples / "chat", "chat.pt", "hi there", "1") == sampled != eager


def test_a_control_loop_is_one_static_file(installed):
    installed.run_with_torch(ROOT / "examples/control_loop.py", "policy.pt")
    settings = f"-DRushlight_DIR={installed.ask('--cmake-dir')}", f"-DPOLICY={Path('policy.pt').absolute()}"
    run("cmake", "-S", ROOT / "examples", "-B", "build", *settings, "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror")
    run("cmake", "--build", "build", "--target", "control_loop")
    assert str(installed.command) in Path("build/CMakeCache.txt").read_text()
    assert "NEEDED" not in run("readelf", "-d", "build/control_loop")
    Path("policy.pt").unlink()
    printed = run("sh", "-c", "build/control_loop 200 2>&1")
    assert "warning" not in printed

    torch.manual_seed(0)
    policy, readings = runpy.run_path(ROOT / "examples/control_loop.py")["Policy"](), torch.zeros(1, 48)
    with torch.no_grad():
        for _ in range(int(printed.split()[1])):
            policy(readings)
        for _ in range(200):
            angles, speeds = readings[0, :12], readings[0, 12:24]
            speeds += 0.001 * (20 * policy(readings)[0] - 50 * angles - 5 * speeds)
            angles += 0.001 * speeds
    assert numbers(printed) == pytest.approx([readings[0, 0].item()], abs=2e-6)


def test_the_readme(installed):
    pytest.importorskip("torchvision")
    Path("first.py").write_text(snippets("README.md", "python")[0])
    assert "launches" in installed.run_with_torch("first.py")
    Path("main.cpp").write_text(snippets("README.md", "cpp")[0])
    [commands] = [text for text in snippets("README.md", "sh") if text.startswith("rushlight ")]
    path = f"{installed.folder}/bin:/usr/bin:/bin"
    printed = run("bash", "-euc", commands, PATH=path)
    scores = rushlight.load("resnet18.pt")(np.full((1, 3, 224, 224), 0.5, np.float32))
    assert numbers(printed)[-1] == pytest.approx(scores[0, 0], abs=1e-4)
    assert np.load("scores.npy").shape == (1, 1000)


def test_the_manual_trains_from_cpp(installed):
    [python] = snippets("docs/cpp.md", "python")
    eager = "for _ in range(100): loss = trainer.step(torch.tensor([[0.0], [1.0]]), torch.tensor([[1.0], [3.0]]))"
    Path("trainer.py").write_text(f"{python}\n{eager}\nprint(f'{{loss:.6f}} {{trainer.model.weight.item():.6f}}')")
    expected = numbers(installed.run_with_torch("trainer.py"))
    Path("main.cpp").write_text(next(text for text in snippets("docs/cpp.md", "cpp") if "trainer.pt" in text))
    Path("CMakeLists.txt").write_text(snippets("docs/cpp.md", "cmake")[0])
    run("cmake", "-B", "build", f"-DRushlight_DIR={installed.ask('--cmake-dir')}")
    run("cmake", "--build", "build")
    assert numbers(run("build/app")) == pytest.approx(expected, abs=1e-4)
    assert rushlight.load("trained.pt").model.weight.item() == pytest.approx(expected[1], abs=1e-4)


def test_the_manual_passes_dlpack_tensors(installed):
    """DLPack's own header is the judge of our layout."""
    header = Path(torch.__file__).parent / "include/ATen/dlpack.h"
    Path("dlpack").mkdir()
    Path("dlpack/dlpack.h").symlink_to(header)
    Path("main.c").write_text(next(text for text in snippets("docs/c.md", "c") if "dlpack.h" in text))
    assert run(installed.build("cc", "main.c", "-I.")) == "3 elements, the last 6\n"
