# Comparisons


def is_same(unknown, other):
    if is_tensor(unknown) and is_tensor(other):
        return ops.raw.__is__(unknown, other)
    if isinstance(other, bool):
        return isinstance(unknown, bool) and unknown == other
    if isinstance(other, torch.dtype):
        return unknown == other
    if not (ops.static.is_object(other) or other is ...) and is_tensor(unknown) == is_tensor(other):
        ops.static.refuse("TorchScript cannot tell whether these are one object")
    return False


def family(value):
    for index, kind in enumerate(((int, float), str, list, tuple, dict, torch.dtype, torch.device)):
        if isinstance(value, kind):
            return index
    return None


def aten_eq(a, b, **options):
    if a is None or b is None:
        return a is None and b is None
    if is_tensor(a) or is_tensor(b):
        return ops.raw.eq(a, b, **options) if is_tensor(a) else ops.raw.eq(b, a)
    if family(a) is None or family(b) is None or isinstance(a, dict):
        ops.static.refuse("TorchScript cannot compare these values")
    if family(a) != family(b):
        return False
    if isinstance(a, float) and ops.static.is_unknown(a) and ops.static.is_unknown(b) and not ops.static.is_flat():
        # torch.jit folds `a == a` to True, which is wrong for NaN.
        return ops.raw.__and__(ops.raw.eq(a, plain(b)), not is_nan(a))
    if not is_row(a):
        return ops.raw.eq(plain(a), plain(b))
    if len(a) != len(b):
        return False
    for index in range(len(b) if ops.static.is_unknown(a) else len(a)):
        if not a[index] == b[index]:
            return False
    return True


def aten_ne(a, b, **options):
    if a is not None and b is not None and (is_tensor(a) or is_tensor(b)):
        return ops.raw.ne(a, b, **options) if is_tensor(a) else ops.raw.ne(b, a)
    return not a == b


def ordered(compare, mirrored, a, b, options):
    if is_tensor(b) and not is_tensor(a):
        return mirrored(b, a, **options)
    if not is_row(a):
        return compare(plain(a), plain(b), **options)
    for left, right in zip(a, b):
        if left != right:
            return bool(ordered(compare, mirrored, left, right, options))
    return compare(len(a), len(b))


def aten_lt(a, b, **options):
    return ordered(ops.raw.lt, ops.raw.gt, a, b, options)


def aten_le(a, b, **options):
    return ordered(ops.raw.le, ops.raw.ge, a, b, options)


def aten_gt(a, b, **options):
    return ordered(ops.raw.gt, ops.raw.lt, a, b, options)


def aten_ge(a, b, **options):
    return ordered(ops.raw.ge, ops.raw.le, a, b, options)


def aten___contains__(container, item):
    if is_tensor(container):
        return bool((container == item).any())
    if isinstance(container, str):
        return ops.raw.find(container, item) >= 0
    if isinstance(container, dict) and ops.static.is_unknown(container):
        return ops.raw.__contains__(container, item)
    for member in container:
        if member == item:
            return True
    return False
