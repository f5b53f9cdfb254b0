"""The mappings, a file for each family. Importing one registers it."""

from rushlight._onnx.operators import (  # noqa: F401
    activations,
    attention,
    containers,
    creation,
    elementwise,
    indexing,
    layers,
    pooling,
    properties,
    rearranging,
    recurrent,
    reductions,
    resampling,
    signals,
    views,
)
