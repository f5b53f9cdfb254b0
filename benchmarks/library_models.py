"""Small models of other libraries, unchanged and with random weights. The tests of those libraries use them too.

Each builder imports its library, so this file needs none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Model:
    """`inputs(size)` makes the arguments of a call, for a size from 1 up."""

    module: nn.Module
    inputs: Callable[[int], tuple[Any, ...]]
    takes_gradients: bool = False


def images(channels: int, side: int, axes: int = 2) -> Callable[[int], tuple[Any, ...]]:
    return lambda size: (torch.rand(size, channels, *[side] * (axes - 1), side * size),)


def graph(size: int) -> tuple[Tensor, Tensor]:
    return torch.randn(500 * size, 32), torch.randint(500 * size, (2, 4000 * size))


def atoms(count: int) -> Tensor:
    """Positions near the points of a grid, so that no two are close."""
    grid = torch.cartesian_prod(*[torch.arange(4.0)] * 3)
    return 1.5 * grid[:count] + 0.3 * torch.rand(count, 3)


def neighbours(positions: Tensor, batch: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The pairs of atoms within 4 Å, and their distances. PyTorch Geometric's own search is a compiled extension."""
    distances = (positions[:, None] - positions).norm(dim=-1)
    edges = ((distances > 0) & (distances < 4)).nonzero().T
    return edges, distances[edges[0], edges[1]]


def diffusers_unet() -> Model:
    from diffusers import UNet2DConditionModel

    unet = UNet2DConditionModel(
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32,
    )
    return Model(unet, lambda size: (*images(4, 16)(size), torch.randint(1000, (size,)), torch.randn(size, 7, 32)))


def timm_model(name: str, **options: Any) -> Model:
    import timm

    return Model(timm.create_model(name, **options), lambda size: (torch.rand(size, 3, 64, 64),))


def geometric(name: str, **options: Any) -> Model:
    from torch_geometric.nn import models

    return Model(getattr(models, name)(32, 64, num_layers=2, out_channels=8, **options), graph)


def schnet() -> Model:
    from torch_geometric.nn.models import SchNet

    model = SchNet(hidden_channels=64, num_filters=64, num_interactions=3, cutoff=4.0, interaction_graph=neighbours)
    return Model(model, lambda size: (torch.randint(1, 9, (20 * size,)), atoms(20 * size)))


def mace_molecule(size: int) -> tuple[dict[str, Tensor]]:
    count = 12 * size
    positions = atoms(count)
    edges = neighbours(positions)[0]
    data = {
        "positions": positions,
        "node_attrs": torch.eye(2)[torch.randint(2, (count,))],
        "edge_index": edges,
        "shifts": torch.zeros(edges.shape[1], 3),
        "unit_shifts": torch.zeros(edges.shape[1], 3),
        "cell": torch.eye(3) * 20,
        "batch": torch.zeros(count, dtype=torch.long),
        "ptr": torch.tensor([0, count]),
    }
    return (data,)


def mace(name: str = "MACE", **options: Any) -> Model:
    """It gives the energy and the forces."""
    from mace import modules  # isort: skip  # it lets e3nn load its constants, so it comes first
    from e3nn import o3

    model = getattr(modules, name)(
        r_max=4.0,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=2,
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        interaction_cls_first=modules.RealAgnosticInteractionBlock,
        num_interactions=2,
        num_elements=2,
        hidden_irreps=o3.Irreps("16x0e + 16x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=torch.tensor([-1.0, -3.0]).numpy(),
        avg_num_neighbors=8.0,
        atomic_numbers=[1, 8],
        correlation=3,
        gate=nn.functional.silu,
        **options,
    )
    return Model(model, mace_molecule, takes_gradients=True)


def ani(**options: Any) -> Model:
    from torchani.arch import simple_ani

    def molecule(size: int) -> tuple[tuple[Tensor, Tensor]]:
        species = torch.tensor([1, 6, 7, 8])[torch.randint(4, (1, 20 * size))]
        return ((species, atoms(20 * size)[None]),)

    return Model(simple_ani(("H", "C", "N", "O"), "wb97x-631gd", self_energies="zero", **options), molecule)


def kornia_filters() -> Model:
    from kornia import filters

    chain = nn.Sequential(
        filters.GaussianBlur2d((5, 5), (1.5, 1.5)),
        filters.MedianBlur((3, 3)),
        filters.UnsharpMask((3, 3), (1.0, 1.0)),
        filters.BoxBlur((3, 3)),
        filters.Laplacian(3),
        filters.Sobel(),
    )
    return Model(chain, images(3, 96))


def einops_attention() -> Model:
    import einops
    from einops.layers.torch import Rearrange

    class Attention(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.patches = Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=8, q=8)
            self.project = nn.Linear(192, 192)
            self.token = nn.Parameter(torch.randn(192))

        def forward(self, image: Tensor) -> Tensor:
            x = self.patches(image)
            x, _ = einops.pack([einops.repeat(self.token, "d -> b d", b=len(x)), x], "b * d")
            q, k, v = einops.rearrange(self.project(x), "b n (three h d) -> three b h n d", three=3, h=4)
            weights = einops.einsum(q, k, "b h i d, b h j d -> b h i j").softmax(-1)
            return einops.reduce(weights @ v, "b h n d -> b (h d)", "mean")

    return Model(Attention(), images(3, 64))


def mel_spectrogram() -> Model:
    from torchaudio import transforms

    chain = nn.Sequential(
        transforms.Resample(24000, 16000), transforms.MelSpectrogram(n_mels=40), transforms.AmplitudeToDB()
    )
    return Model(chain, lambda size: (torch.randn(size, 24000 * size),))


def conformer() -> Model:
    from torchaudio.models import Conformer

    model = Conformer(input_dim=80, num_heads=4, ffn_dim=128, num_layers=2, depthwise_conv_kernel_size=15)
    return Model(model, lambda size: (torch.randn(2, 50 * size, 80), torch.tensor([50 * size, 30])))


def monai_unet() -> Model:
    from monai.networks.nets import UNet

    return Model(UNet(3, 1, 2, channels=(8, 16, 32), strides=(2, 2), num_res_units=2), images(1, 32, axes=3))


MODELS: dict[str, Callable[[], Model]] = {
    "diffusers_unet": diffusers_unet,
    "timm_convnext": lambda: timm_model("convnext_atto"),
    "timm_efficientnet": lambda: timm_model("tf_efficientnet_b0"),
    "timm_vit": lambda: timm_model("vit_tiny_patch16_224", img_size=64, depth=4),
    "geometric_gcn": lambda: geometric("GCN"),
    "geometric_gat": lambda: geometric("GAT", heads=4),
    "geometric_schnet": schnet,
    "mace": mace,
    "torchani": ani,
    "kornia_filters": kornia_filters,
    "einops_attention": einops_attention,
    "torchaudio_mel": mel_spectrogram,
    "torchaudio_conformer": conformer,
    "monai_unet": monai_unet,
}


def transformer(name: str, inputs: Callable[[int], tuple[Any, ...]], **settings: Any) -> Model:
    import transformers

    cls = getattr(transformers, name)
    return Model(cls(cls.config_class(**settings)), inputs)


def tokens(size: int) -> Tensor:
    return torch.randint(3, 1000, (size, 64))


TOKENS = {"vocab_size": 1000, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 4}
HALF = {"layers": 2, "attention_heads": 4, "ffn_dim": 1024}
PAIR = {"d_model": 256} | {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in HALF.items()}
BACKBONE = {"model_type": "resnet", "embedding_size": 16, "hidden_sizes": [32, 64, 128, 256], "depths": [1] * 4}

# These are only for timing. The tests have smaller ones.
TRANSFORMERS: dict[str, Callable[[], Model]] = {
    "bert": lambda: transformer("BertModel", lambda size: (tokens(size),), **TOKENS, **LAYERS),
    "gpt2": lambda: transformer(
        "GPT2LMHeadModel", lambda size: (tokens(size),), **TOKENS, n_embd=256, n_layer=4, n_head=4
    ),
    "llama": lambda: transformer("LlamaForCausalLM", lambda size: (tokens(size),), **TOKENS, **LAYERS),
    "t5": lambda: transformer(
        "T5ForConditionalGeneration",
        lambda size: (tokens(size), None, tokens(size)),
        **TOKENS,
        d_model=256,
        d_ff=1024,
        num_layers=2,
        num_heads=4,
    ),
    "whisper": lambda: transformer(
        "WhisperForConditionalGeneration",
        lambda size: (torch.randn(size, 80, 200), None, tokens(size)),
        **TOKENS,
        **PAIR,
        max_source_positions=100,
        decoder_start_token_id=1,
    ),
    "vit": lambda: transformer(
        "ViTForImageClassification", lambda size: (torch.rand(size, 3, 128, 128),), **LAYERS, image_size=128
    ),
    "detr": lambda: transformer("DetrForObjectDetection", images(3, 256), **PAIR, backbone_config=BACKBONE),
}
