"""Where hard_values.py is known to find that we differ from PyTorch. docs/operators.md explains these to users."""

NOT_FINITE = {"infinity", "minus infinity", "nan", "masked row"}
EXTREME = NOT_FINITE | {"huge", "tiny", "large constant"}
ANY = None

# Patterns of names, and the regimes in which they differ.
KNOWN = [
    # Which elements an infinity or a NaN reaches, or which of the two it becomes, depends on the algorithm.
    ("fft.* stft istft cumprod cdist trapezoid linalg.*norm*", NOT_FINITE),
    ("nn.functional.conv* nn.functional.embedding_bag nn.functional.multi*margin_loss nn.functional.mish", NOT_FINITE),
    ("*var_mean* std_mean* long?var *group_norm *batch_norm* causal?attention special.i1e", NOT_FINITE),
    ("ldexp renorm logcumsumexp special.zeta special.log_ndtr lstm?cell", EXTREME),
    # PyTorch leaves the place of a NaN among its rivals, and a position that is not finite, undefined.
    ("mode unique *max_pool* pooled?relu", {"nan"}),
    ("*grid_sample*", EXTREME),
    # Matrices that are singular, nearly so, or not finite.
    ("linalg.*det logdet linalg.inv linalg.solve linalg.matrix_power linalg.cholesky* cholesky_solve", ANY),
    # Last digits, of a result in which larger terms cancel.
    ("fft.* stft igammac *interpolate.bicubic *interpolate.area linspace.* *grid_sample* *.with_dtype", ANY),
    ("*linear_cross_entropy* attention?with* long?cov", {"constant", "large constant"}),
    ("sinc long?instance_norm nn.functional.binary_cross_entropy", {"tiny", "masked row"}),
]
