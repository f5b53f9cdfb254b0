# What PyTorch's Python has and TorchScript lacks


def attribute_shape(tensor):
    return tensor.size()


def attribute_grad(tensor):
    ops.static.refuse("TorchScript has no None for a missing gradient")


def attribute_layout(tensor):
    ops.static.inexact()
    return ops.raw.prim_layout(tensor)


def attribute_ndim(tensor):
    return tensor.dim()


def attribute_T(tensor):
    return ops.raw.numpy_T(tensor)


def attribute_mT(tensor):
    return tensor.transpose(-2, -1)


def attribute_H(tensor):
    return ops.raw.matrix_H(tensor)


def attribute_mH(tensor):
    return ops.raw.mH(tensor)


def attribute_is_floating_point(dtype):
    return dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def aten_view(tensor, *sizes, **named):
    if "dtype" in named or (len(sizes) == 1 and isinstance(sizes[0], torch.dtype)):
        ops.static.refuse("TorchScript cannot view a tensor as another dtype")
    return ops.raw.view(tensor, *sizes, **named)


def aten_ndimension(tensor):
    return tensor.dim()


def aten_nelement(tensor):
    return tensor.numel()


def method_double(tensor, **options):
    return tensor.to(torch.float64, **options)


def method_float(tensor, **options):
    return tensor.to(torch.float32, **options)


def method_half(tensor, **options):
    return tensor.to(torch.float16, **options)


def method_bfloat16(tensor, **options):
    return tensor.to(torch.bfloat16, **options)


def method_long(tensor, **options):
    return tensor.to(torch.int64, **options)


def method_int(tensor, **options):
    return tensor.to(torch.int32, **options)


def method_short(tensor, **options):
    return tensor.to(torch.int16, **options)


def method_char(tensor, **options):
    return tensor.to(torch.int8, **options)


def method_byte(tensor, **options):
    return tensor.to(torch.uint8, **options)


def method_bool(tensor, **options):
    return tensor.to(torch.bool, **options)


def method_type(tensor, dtype=None, non_blocking=False):
    if isinstance(dtype, torch.dtype):
        return tensor.to(dtype)
    name = dtype.__module__ + "." + dtype.__name__ if ops.static.is_object(dtype) else dtype
    if isinstance(name, str) and not ops.static.is_unknown(name):
        for kind, option in (
            ("Float", torch.float32),
            ("Double", torch.float64),
            ("Half", torch.float16),
            ("BFloat16", torch.bfloat16),
            ("Long", torch.int64),
            ("Int", torch.int32),
            ("Short", torch.int16),
            ("Char", torch.int8),
            ("Byte", torch.uint8),
            ("Bool", torch.bool),
        ):
            if name == "torch." + kind + "Tensor":
                return tensor.to(torch.device("cpu"), option)
    ops.static.refuse("TorchScript has no names for the types of tensors")


def method_where(tensor, condition, other):
    return torch.where(condition, tensor, other)


def aten_where(condition, *choices, **named):
    return (
        like((), ops.raw.where(condition))
        if not choices and not named
        else ops.raw.where(condition, *[operand(choice) for choice in choices], **named)
    )


def aten_full(size, fill_value, dtype=None, **options):
    if is_tensor(fill_value):
        fill_value = fill_value.item()
    return ops.raw.full(
        size, fill_value, dtype=torch.bool if dtype is None and isinstance(fill_value, bool) else dtype, **options
    )


def doubles(data):
    """TorchScript's own `tensor` would round each number to the default dtype first."""
    if not is_row(data):
        return ops.raw.full([], plain(data), dtype=torch.float64)
    return torch.stack([doubles(item) for item in data]) if len(data) > 0 else torch.zeros(0, dtype=torch.float64)


def aten_tensor(data, **options):
    if is_tensor(data):
        return (
            data.detach()
            .to(options.pop("dtype", None) or data.dtype, copy=True)
            .requires_grad_(options.get("requires_grad", False))
        )
    if not ops.static.is_flat() and not isinstance(data, (int, complex)) and options.get("dtype") == torch.float64:
        made = doubles(ops.static.numbers(list(data)) if is_row(data) or isinstance(data, range) else data)
        if options.get("device") is not None:
            made = made.to(options["device"])
        return made.requires_grad_(options["requires_grad"]) if "requires_grad" in options else made
    if is_row(data) or isinstance(data, range):
        return ops.raw.tensor(ops.static.numbers(list(data)), **options)
    return ops.raw.tensor(data if isinstance(data, (int, complex)) else float(data), **options)


def aten_as_tensor(data, dtype=None, device=None):
    if is_tensor(data):
        return ops.raw.as_tensor(data, dtype=dtype, device=device)
    return torch.tensor(data, dtype=dtype, device=device)


def aten_new_tensor(tensor, data, dtype=None, **options):
    return torch.tensor(data, dtype=tensor.dtype if dtype is None else dtype, **options)


def aten_norm(input, p="fro", dim=None, keepdim=False, dtype=None):
    if p == "nuc":
        ops.static.refuse("TorchScript spells the nuclear norm otherwise")
    return ops.raw.linalg_vector_norm(input, 2 if p is None or p == "fro" else p, dim, keepdim, dtype=dtype)


def aten_cdist(x1, x2, p=2.0, compute_mode=None):
    # Our cdist always subtracts directly, and never uses a matmul. That is mode 2 in TorchScript.
    return ops.raw.cdist(x1, x2, float(p), 2)


def listed(tensors):
    return tensors[0] if len(tensors) == 1 and is_row(tensors[0]) else tensors


def aten_meshgrid(*tensors, indexing=None):
    return like((), ops.raw.meshgrid(listed(tensors), indexing=indexing or "ij"))


def aten_broadcast_tensors(*tensors):
    return like((), ops.raw.broadcast_tensors(listed(tensors)))


def aten_broadcast_shapes(*shapes):
    sizes = []
    for shape in shapes:
        sizes = ops.raw._infer_size(sizes, [shape] if isinstance(shape, int) else shape)
    return tuple(sizes)


def aten_einsum(equation, *operands, path=None):
    return ops.raw.einsum(equation, listed(operands))


def aten_atleast_1d(*tensors):
    return at_least(ops.raw.atleast_1d, tensors)


def aten_atleast_2d(*tensors):
    return at_least(ops.raw.atleast_2d, tensors)


def aten_atleast_3d(*tensors):
    return at_least(ops.raw.atleast_3d, tensors)


def at_least(widen, tensors):
    return (
        widen(tensors[0])
        if len(tensors) == 1 and is_tensor(tensors[0])
        else tuple([widen(tensor) for tensor in listed(tensors)])
    )


def aten_tensordot(a, b, dims=2):
    if is_tensor(dims):
        ops.static.refuse("TorchScript's tensordot takes no tensor of dimensions")
    if isinstance(dims, int):
        return ops.raw.tensordot(a, b, list(range(-dims, 0)), list(range(dims)))
    return ops.raw.tensordot(a, b, dims[0], dims[1])


def aten_cartesian_prod(*tensors):
    return ops.raw.cartesian_prod(listed(tensors))


def aten_block_diag(*tensors):
    return ops.raw.block_diag(listed(tensors))


def aten_nonzero(tensor, as_tuple=False, **options):
    return torch.where(tensor != 0) if as_tuple else ops.raw.nonzero(tensor, **options)


def asked_for(results, return_inverse, return_counts):
    values, inverse, counts = results
    if return_inverse:
        return (values, inverse, counts) if return_counts else (values, inverse)
    return (values, counts) if return_counts else values


def aten_unique(input, sorted=True, return_inverse=False, return_counts=False, dim=None):
    options = (sorted, return_inverse, return_counts)
    results = ops.raw._unique2(input, *options) if dim is None else ops.raw.unique_dim(input, dim, *options)
    return asked_for(results, return_inverse, return_counts)


def aten_unique_consecutive(input, return_inverse=False, return_counts=False, dim=None):
    results = ops.raw.unique_consecutive(input, return_inverse, return_counts, dim)
    return asked_for(results, return_inverse, return_counts)


def limits_of(dtype, describe, candidates):
    for candidate in candidates:
        if dtype == candidate:
            return describe(candidate)
    raise TypeError("this dtype has no such limits")


def aten_finfo(dtype):
    return limits_of(
        dtype,
        torch.finfo,
        (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.complex128),
    )


def aten_iinfo(dtype):
    return limits_of(dtype, torch.iinfo, (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8))


def attribute_real(tensor):
    return ops.raw.real(tensor)


def attribute_imag(tensor):
    return ops.raw.imag(tensor)


def attribute_is_complex(dtype):
    return dtype in (torch.complex64, torch.complex128)


def method_cfloat(tensor, **options):
    return tensor.to(torch.complex64, **options)


def method_cdouble(tensor, **options):
    return tensor.to(torch.complex128, **options)


def aten_stft(
    input,
    n_fft,
    hop_length=None,
    win_length=None,
    window=None,
    center=True,
    pad_mode="reflect",
    normalized=False,
    onesided=None,
    return_complex=None,
    align_to_window=None,
):
    """With arguments left out, TorchScript would choose the overload that does not center."""
    frames = (input, n_fft, hop_length, win_length, window)
    if not isinstance(pad_mode, str):
        return ops.raw.stft(*frames, center, pad_mode, normalized, onesided)
    return ops.raw.stft(*frames, center, pad_mode, normalized, onesided, return_complex, align_to_window)
