"""Where hard_values.py is known to find that we differ from PyTorch. docs/operators.md explains these to users."""

NOT_FINITE = {"infinity", "minus infinity", "nan", "masked row"}
EXTREME = NOT_FINITE | {"huge", "tiny", "large constant"}
ANY = None

# Patterns of names, and the regimes in which they differ.
KNOWN = [
    # Which elements an infinity or a NaN reaches, or which of the two it becomes, depends on the algorithm.
    (
        "fft.* stft istft cumprod *dist *pairwise_distance trapezoid trapz linalg.*norm* tensordot addcmul polar logit",
        NOT_FINITE,
    ),
    ("nn.functional.conv* nn.functional.embedding_bag nn.functional.multi*margin_loss nn.functional.mish", NOT_FINITE),
    ("*var_mean* std_mean* long?var causal?attention special.i1e", NOT_FINITE),
    # The same where a step overflows.
    ("*group_norm *batch_norm* *layer_norm *instance_norm *_reduce.prod addcdiv *?cell", NOT_FINITE | {"huge", "tiny"}),
    ("attention?with*", {"huge"}),
    ("ldexp renorm logcumsumexp special.zeta special.log_ndtr", EXTREME),
    # PyTorch leaves the place of a NaN among its rivals, and a position that is not finite, undefined.
    ("mode unique *max_pool* pooled?relu", {"nan"}),
    ("*grid_sample*", EXTREME),
    # The order of ties.
    ("*max_pool*", {"masked row"}),
    ("nanquantile", ANY),
    # Matrices that are singular, nearly so, or not finite.
    ("linalg.*det logdet linalg.inv linalg.solve linalg.matrix_power linalg.cholesky* cholesky_solve", ANY),
    # Last digits, of a result in which larger terms cancel.
    ("fft.* stft igammac *interpolate.bicubic *interpolate.area linspace.* *grid_sample* *.with_dtype", ANY),
    ("*adaptive_avg_pool* *interpolate.*linear long?instance_norm", ANY),
    ("special.bessel_[jy]? special.hermite_polynomial_*", ANY),
    ("special.airy_ai", {"huge"}),
    ("*cosine_similarity", {"whole numbers"}),
    ("addcmul cdist *linear_cross_entropy* attention?with*", {"constant", "large constant"}),
    ("sinc nn.functional.binary_cross_entropy", {"tiny"}),
]
