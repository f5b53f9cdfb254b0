"""Scripts ResNet-18, checks it against eager PyTorch, and prints both speeds and the launches."""

import statistics
import time
from collections.abc import Callable

import torch
import torchvision

import rushlight as jit


def milliseconds(model: Callable[[torch.Tensor], torch.Tensor], image: torch.Tensor) -> float:
    times = []
    for _ in range(30):
        start = time.perf_counter()
        model(image)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


@torch.no_grad()
def main() -> None:
    model, image = torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)
    fast = jit.freeze(jit.script(model))

    expected = model(image)
    error = ((fast(image) - expected).abs().max() / expected.abs().max()).item()
    if not error < 1e-4:
        raise SystemExit(f"the result differs from eager PyTorch's by {error:.1e} of its largest value")

    eager, compiled = milliseconds(model, image), milliseconds(fast, image)
    print(jit.explain(fast, image))
    print(f"\nlargest difference from eager: {error:.1e} of the largest value")
    print(f"eager {eager:.2f} ms, rushlight {compiled:.2f} ms: {eager / compiled:.2f} times as fast")


if __name__ == "__main__":
    main()
