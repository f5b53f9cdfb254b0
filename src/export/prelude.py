"""Python's operators, spelled in TorchScript's. The core compiles this file; Python never runs it.

The translator inlines `package_name` for the operator `package::name`, or `method_name` for its method form, where
an argument is not known. Tests of types cost nothing, since it answers them. `ops.raw.f` is TorchScript's own
`aten::f`, and `ops.raw.prim_f` its `prim::f`. `ops.static` holds questions to the translator.
"""

# Numbers and tensors


def is_tensor(value):
    return isinstance(value, Tensor)


def is_row(value):
    return isinstance(value, (list, tuple))


def plain(number):
    return int(number) if isinstance(number, bool) else number


def operand(value):
    """TorchScript would take a bool for an int, which changes the result's dtype."""
    return ops.raw.tensor(value) if isinstance(value, bool) else value


def wrapped(value):
    if is_tensor(value):
        return value
    return ops.raw.tensor(value) if isinstance(value, (bool, int)) else ops.raw.tensor(float(value))


def like(original, items):
    return ops.static.as_tuple(items) if isinstance(original, tuple) else items


def aten_add(a, b, **options):
    if is_tensor(a):
        return ops.raw.add(a, operand(b), **options)
    if is_tensor(b):
        return ops.raw.add(wrapped(a), b, **options) if options else ops.raw.add(b, operand(a))
    return like(a, ops.raw.add(a, b)) if is_row(a) else ops.raw.add(plain(a), plain(b))


def aten_sub(a, b, **options):
    if is_tensor(a):
        return ops.raw.sub(a, b, **options)
    return ops.raw.rsub(b, a, **options) if is_tensor(b) else ops.raw.sub(plain(a), plain(b))


def aten_mul(a, b, **options):
    if is_tensor(a):
        return ops.raw.mul(a, operand(b), **options)
    if is_tensor(b) or is_row(b):
        return aten_mul(b, a, **options)
    return like(a, ops.raw.mul(a, b)) if is_row(a) else ops.raw.mul(plain(a), plain(b))


def divisor(number):
    if number == 0:
        raise ZeroDivisionError("division by zero")
    return plain(number)


def aten_div(a, b, **options):
    if is_tensor(a):
        return ops.raw.div(a, b, **options)
    if is_tensor(b):
        return ops.raw.div(wrapped(a), b, **options) if options else b.reciprocal() * a
    return ops.raw.div(plain(a), divisor(b))


def aten_floordiv(a, b):
    if is_tensor(a) or is_tensor(b):
        return ops.raw.floor_divide(wrapped(a), b)
    if isinstance(a, int) and isinstance(b, int):
        return ops.raw.floordiv(plain(a), divisor(b))
    return ops.raw.round(float((a - a % b) / b))


def aten_remainder(a, b, **options):
    if isinstance(a, str):
        return rough(a + " % " + str(b))
    if is_tensor(a) or is_tensor(b):
        return ops.raw.remainder(a, b, **options)
    return ops.raw.remainder(plain(a), divisor(b))


def aten_pow(a, exponent, **options):
    if is_tensor(a) or is_tensor(exponent):
        return ops.raw.pow(a, exponent, **options)
    if isinstance(a, int) and isinstance(exponent, int) and exponent >= 0:
        power = 1
        for _ in range(exponent):
            power = power * a
        return power
    return ops.raw.pow(divisor(a) if exponent < 0 else plain(a), plain(exponent))


def prim_pow(base, exp):
    return base**exp


def prim_divmod(a, b):
    return a // b, a % b


def prim_round(number, ndigits=None):
    if ndigits is not None or is_tensor(number):
        ops.static.refuse("TorchScript cannot round to a number of digits")
    return int(number) if isinstance(number, int) else int(ops.raw.round(float(number)))


def prim_abs(value):
    return ops.raw.prim_abs(plain(value))


def prim_ToScalar(value):
    return value.item() if is_tensor(value) else value


def prim_IsSequence(subject):
    return isinstance(subject, (list, tuple, range))


def prim_IsMapping(subject):
    return isinstance(subject, dict)


def prim_callable(value):
    return False


def aten_positive(value):
    return plain(value)


def aten___invert__(value):
    return ops.raw.bitwise_not(value) if is_tensor(value) else -value - 1


def bitwise(combine, a, b):
    if is_tensor(a):
        return combine(a, operand(b))
    if is_tensor(b):
        return combine(b, operand(a))
    return combine(a, b) if isinstance(a, bool) and isinstance(b, bool) else combine(plain(a), plain(b))


def aten___and__(a, b):
    return bitwise(ops.raw.__and__, a, b)


def aten___or__(a, b):
    return bitwise(ops.raw.__or__, a, b)


def aten___xor__(a, b):
    return bitwise(ops.raw.__xor__, a, b)


def aten___lshift__(a, b):
    return ops.raw.__lshift__(wrapped(a) if is_tensor(b) else plain(a), plain(b))


def aten___rshift__(a, b):
    return ops.raw.__rshift__(wrapped(a) if is_tensor(b) else plain(a), plain(b))


def aten_add_(a, b, **options):
    if isinstance(a, list):
        a.extend(b)
        return a
    return ops.raw.add_(a, operand(b), **options) if is_tensor(a) else a + b


def aten_sub_(a, b, **options):
    return ops.raw.sub_(a, b, **options) if is_tensor(a) else a - b


def aten_mul_(a, b):
    return ops.raw.mul_(a, operand(b)) if isinstance(a, (Tensor, list)) else a * b


def aten_div_(a, b, **options):
    return ops.raw.div_(a, b, **options) if is_tensor(a) else a / b


def aten_floordiv_(a, b):
    return ops.raw.floor_divide_(a, b) if is_tensor(a) else a // b


def aten_remainder_(a, b):
    return ops.raw.remainder_(a, b) if is_tensor(a) else a % b


def aten_pow_(a, b):
    return ops.raw.pow_(a, b) if is_tensor(a) else a**b


def aten___iand__(a, b):
    return ops.raw.__iand__(a, operand(b)) if is_tensor(a) else a & b


def aten___ior__(a, b):
    return ops.raw.__ior__(a, operand(b)) if isinstance(a, (Tensor, dict)) else a | b


def aten___ixor__(a, b):
    return ops.raw.__ixor__(a, operand(b)) if is_tensor(a) else a ^ b


def aten___ilshift__(a, b):
    return ops.raw.__ilshift__(a, b) if is_tensor(a) else a << b


def aten___irshift__(a, b):
    return ops.raw.__irshift__(a, b) if is_tensor(a) else a >> b


def math_pow(a, b):
    return ops.raw.pow(float(a), float(b))


def math_floor(number):
    return int(number) if isinstance(number, int) else ops.raw.floor(float(number))


def math_ceil(number):
    return int(number) if isinstance(number, int) else ops.raw.ceil(float(number))


def math_trunc(number):
    return int(number)


def math_log2(number):
    return math.log(number, 2.0)


def math_remainder(a, b):
    return ops.raw.mathremainder(float(a), float(b))


def math_prod(values, start=1):
    for value in values:
        start = start * value
    return start


def call_math(function, *numbers):
    result = function(*[float(number) if is_tensor(number) else plain(number) for number in numbers])
    if isinstance(result, float):
        # TorchScript gives a NaN where Python raises.
        ops.static.inexact()
    return result


def aten_Int(value):
    return value if isinstance(value, int) and not isinstance(value, bool) else ops.raw.Int(value)


def aten_Float(value):
    return value if isinstance(value, float) else ops.raw.Float(value)


def aten_Bool(value):
    if isinstance(value, bool):
        return value
    if is_tensor(value):
        return ops.raw.Bool(value)
    if isinstance(value, (int, float)):
        return value != 0
    return len(value) != 0 if isinstance(value, (str, list, tuple, dict, range)) else True


def aten___not__(value):
    return ops.raw.__not__(value) if isinstance(value, bool) else not bool(value)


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


# Text


def rough(text):
    ops.static.inexact()
    return ops.static.rough(text)


def aten_str(value):
    if isinstance(value, str):
        return value
    return ops.raw.str(value) if isinstance(value, int) else rough(ops.raw.str(value))


def prim_repr(value):
    return str(value) if isinstance(value, int) else rough(str(value))


def prim_format(value, specification=""):
    return str(value) if specification == "" else rough(str(value))


def prim_FormatValue(value, conversion, specification):
    return format(value if conversion in ("", "s") else repr(value), specification)


def prim_JoinStrings(*parts):
    text = parts[0]
    for part in parts[1:]:
        text = text + part
    return text


def aten_format(template, *values, **named):
    texts = [str(value) for value in (*values, *named.values())]
    if ops.static.is_known(template) and template.count("{") == template.count("}") == template.count("{}") == len(
        values
    ):
        return ops.raw.format(template, *texts[: len(values)])
    return rough(prim_JoinStrings(template, *[" " + text for text in texts]))


def aten_join(separator, parts):
    return ops.raw.join(separator, list(parts))


def prim_print(*values, sep=None, end=None, file=None, flush=False):
    if end not in (None, "\n") or file is not None:
        ops.static.refuse("TorchScript prints whole lines only")
    text = ""
    for index, value in enumerate(values):
        text = text + ("" if index == 0 else " " if sep is None else sep) + str(value)
    ops.raw.prim_Print(text)


def aten_warn(message, category=None, stacklevel=2):
    ops.raw.warn(str(message))


def prim_ord(letter):
    return ops.raw.ord(letter)


def prim_chr(code):
    return ops.raw.chr(code)


# Iteration


def view_of(iterable):
    """Its length, and a function from an index to an item."""
    opened = ops.static.open_stream(iterable)
    if opened is not None:
        return opened
    if isinstance(iterable, range):
        return len(iterable), lambda index: iterable.start + index * iterable.step
    items = iterable if isinstance(iterable, (list, tuple, Tensor)) else list(iterable)
    return len(items), lambda index: items[index]


def unpack(iterable, count, star):
    length, item = view_of(iterable)
    if length != count if star is None else length < count - 1:
        raise ValueError(f"cannot unpack {length} values into {count}")
    if star is None:
        return tuple([item(index) for index in range(count)])
    after = count - star - 1
    before = [item(index) for index in range(star)]
    middle = [item(index) for index in range(star, length - after)]
    return (*before, middle, *[item(length - after + index) for index in range(after)])


def prim_range(*bounds):
    if len(bounds) == 1:
        return ops.static.stream(max(int(bounds[0]), 0), lambda index: index, True)
    start, stop, step = int(bounds[0]), int(bounds[1]), int(bounds[2]) if len(bounds) == 3 else 1
    return ops.static.stream(ops.raw.range_length(start, stop, step), lambda index: start + index * step, True)


def prim_iter(iterable):
    return ops.static.stream(*view_of(iterable))


def prim_enumerate(iterable, start=0):
    length, item = view_of(iterable)
    return ops.static.stream(length, lambda index: (start + index, item(index)))


def prim_reversed(sequence):
    if is_tensor(sequence):
        return sequence.flip(0)
    length, item = view_of(sequence)
    return ops.static.stream(length, lambda index: item(length - 1 - index))


def prim_zip(*iterables, strict=False):
    views = [view_of(iterable) for iterable in iterables]
    lengths = [view[0] for view in views]
    if strict and min(lengths) != max(lengths):
        raise ValueError("the arguments of zip() differ in length")
    return ops.static.stream(min(lengths), lambda index: tuple([view[1](index) for view in views]))


def prim_map(function, *iterables):
    length, item = view_of(zip(*iterables))
    return ops.static.stream(length, lambda index: function(*item(index)))


def prim_filter(function, iterable):
    return iter([item for item in iterable if (item if function is None else function(item))])


def prim_next(iterator, *default):
    for item in iterator:
        return item
    if not default:
        raise StopIteration
    return default[0]


def prim_sum(iterable, start=0):
    for item in iterable:
        start = start + item
    return start


def prim_any(iterable):
    for item in iterable:
        if item:
            return True
    return False


def prim_all(iterable):
    for item in iterable:
        if not item:
            return False
    return True


def extreme(pick, is_better, values, key, default):
    items = list(values[0]) if len(values) == 1 else values
    if len(items) == 0:
        if not default:
            raise ValueError("there is no extreme of an empty sequence")
        return default["default"]
    best = items[0]
    best_key = best if key is None else key(best)
    for item in items[1:]:
        item_key = item if key is None else key(item)
        if (
            key is None
            and ops.static.is_int(item)
            and ops.static.is_int(best)
            and not ops.static.is_known((item, best))
        ):
            best = best_key = pick(best, item)
        elif is_better(item_key, best_key):
            best, best_key = item, item_key
    return best


def prim_min(*values, key=None, **default):
    return extreme(ops.raw.prim_min, lambda a, b: a < b, values, key, default)


def prim_max(*values, key=None, **default):
    return extreme(ops.raw.prim_max, lambda a, b: a > b, values, key, default)


def prim_sorted(iterable, *, key=None, reverse=False):
    items, keys = [], []
    for item in iterable:
        item_key = item if key is None else key(item)
        low, high = 0, len(keys)
        while low < high:
            middle = (low + high) // 2
            if keys[middle] < item_key if reverse else item_key < keys[middle]:
                high = middle
            else:
                low = middle + 1
        items.insert(low, item)
        keys.insert(low, item_key)
    return items


# Containers


def aten_len(value):
    opened = ops.static.open_stream(value)
    return ops.raw.len(value) if opened is None else opened[0]


def aten_list(iterable):
    if isinstance(iterable, dict):
        return ops.raw.keys(iterable)
    if is_row(iterable) or isinstance(iterable, str):
        return ops.raw.list(iterable)
    return ops.raw.unbind(iterable) if is_tensor(iterable) else [item for item in iterable]


def prim_tuple(iterable):
    return ops.static.as_tuple(list(iterable))


def aten_Size(sizes):
    return tuple(sizes)


def aten_dict(*sources, **named):
    result = {}
    result.update(*sources, **named)
    return result


def prim_DictConstruct(*parts):
    result = {}
    for index in range(0, len(parts), 2):
        result[parts[index]] = parts[index + 1]
    return result


def method_numel(value):
    return ops.raw.numel(value) if is_tensor(value) else math.prod(value)


def method_copy(container):
    return ops.raw.copy(container)


def method_pop(container, *arguments):
    if len(arguments) == 2 and arguments[0] not in container:
        return arguments[1]
    return ops.raw.pop(container, *arguments[:1])


def method_get(mapping, key, default=None):
    return mapping[key] if key in mapping else default


def aten_setdefault(mapping, key, default=None):
    if key not in mapping:
        mapping[key] = default
    return mapping[key]


def aten_append(items, item):
    ops.static.admit(items, item)
    ops.raw.append(items, item)


def aten_insert(items, index, item):
    ops.static.admit(items, item)
    ops.raw.insert(items, index, item)


def aten_extend(items, more):
    for item in list(more):
        items.append(item)


def aten_update(mapping, *sources, **named):
    for source in (*sources, named):
        for key, value in source.items() if isinstance(source, dict) else source:
            mapping[key] = value


def method_sort(value, *arguments, **options):
    if is_tensor(value):
        return torch.sort(value, *arguments, **options)
    items = sorted(value, **options)
    for index, item in enumerate(items):
        value[index] = item


def aten___getitem__(container, index):
    if is_tensor(container):
        view, indices = locate(container, index)
        return view if indices is None or len(indices) == 0 else ops.raw.index(view, indices)
    if isinstance(index, slice):
        return like(container, ops.raw.slice(container, index.start, index.stop, step_of(index)))
    if isinstance(container, range):
        return list(container)[index]
    if ops.static.is_typeable(container):
        if isinstance(container, dict) and index not in container:
            raise KeyError(index)
        return ops.raw.__getitem__(container, index)
    if ops.static.has_default(container):
        ops.static.refuse("TorchScript has no defaultdict")
    if isinstance(container, dict):
        for key, value in container.items():
            if key == index:
                return value
        raise KeyError(index)
    position = int(index) + len(container) if index < 0 else int(index)
    if position < 0 or position >= len(container):
        raise IndexError("index out of range")
    return ops.static.choose(container, position)


def aten__set_item(container, index, value):
    if is_tensor(container):
        assign(container, index, value)
        return
    if isinstance(container, dict):
        ops.static.admit(container, index, value)
    else:
        ops.static.admit(container, value)
    ops.raw._set_item(container, index, value)


def call_with_sizes(function, sizes, named):
    takers = (
        "view",
        "reshape",
        "expand",
        "permute",
        "repeat",
        "tile",
        "flip",
        "zeros",
        "ones",
        "empty",
        "rand",
        "randn",
    )
    if ops.static.name_of(function).removeprefix("aten::").removeprefix("new_") not in takers:
        ops.static.refuse("TorchScript cannot make a call with an unknown number of arguments")
    return function(sizes, **named)


# Subscripts of tensors


def step_of(bounds):
    return 1 if bounds.step is None else bounds.step


def is_mask(index):
    return index.dtype == torch.bool or index.dtype == torch.uint8


def axes_taken(item):
    if is_tensor(item):
        return item.dim() if is_mask(item) else 1
    return 0 if item is None else 1


def as_index(item):
    if isinstance(item, bool):
        ops.static.refuse("TorchScript cannot index a tensor with a bool")
    if not isinstance(item, (list, tuple, range)):
        return item
    index = torch.tensor(list(item))
    return index if is_mask(index) else index.long()


def locate(view, subscript):
    """Narrows a tensor by the ints and slices of a subscript, and lists the tensors that then index it."""
    is_several = isinstance(subscript, list) and not ops.static.is_typeable(subscript)
    if isinstance(subscript, list) and not ops.static.is_unknown(subscript):
        is_several = not all([isinstance(item, (int, float)) for item in subscript])
    items = [as_index(item) for item in (subscript if is_several or isinstance(subscript, tuple) else (subscript,))]
    indices = ops.static.indices() if any([is_tensor(item) for item in items]) else None
    axis = covered = 0
    for position, item in enumerate(items):
        if item is None:
            view = view.unsqueeze(axis)
            axis += 1
        elif item is ...:
            axis = view.dim() - sum([axes_taken(later) for later in items[position + 1 :]])
        elif isinstance(item, slice):
            view = ops.raw.slice(view, axis, item.start, item.stop, step_of(item))
            axis += 1
        elif not is_tensor(item) or (item.dim() == 0 and not is_mask(item)):
            view = ops.raw.select(view, axis, int(item))
        else:
            for _ in range(axis - covered):
                indices.append(None)
            if item.dim() == 0:
                view = view.unsqueeze(axis)
                item = item.unsqueeze(0)
            indices.append(item)
            axis = covered = axis + axes_taken(item)
    return view, indices


def assign(target, subscript, value):
    view, indices = locate(target, subscript)
    if not is_tensor(value):
        value = ops.raw.full([], plain(value), dtype=target.dtype, device=target.device)
    else:
        while value.dim() > 0 and value.size(0) == 1:
            value = value.squeeze(0)
    if indices is None or len(indices) == 0:
        view.copy_(value)
    else:
        ops.raw.index_put_(view, indices, value.to(target.dtype) if value.dim() == 0 else value)


# What PyTorch's Python has and TorchScript lacks


def attribute_shape(tensor):
    return tensor.size()


def attribute_grad(tensor):
    ops.static.refuse("TorchScript has no None for a missing gradient")


def attribute_ndim(tensor):
    return tensor.dim()


def attribute_T(tensor):
    return ops.raw.numpy_T(tensor)


def attribute_mT(tensor):
    return tensor.transpose(-2, -1)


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
    if not isinstance(dtype, torch.dtype):
        ops.static.refuse("TorchScript has no names for the types of tensors")
    return tensor.to(dtype)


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


def aten_tensor(data, **options):
    if is_tensor(data):
        return (
            data.detach()
            .to(options.pop("dtype", None) or data.dtype, copy=True)
            .requires_grad_(options.get("requires_grad", False))
        )
    if is_row(data) or isinstance(data, range):
        return ops.raw.tensor(ops.static.numbers(list(data)), **options)
    return ops.raw.tensor(data if isinstance(data, int) else float(data), **options)


def aten_as_tensor(data, dtype=None, device=None):
    if is_tensor(data):
        return ops.raw.as_tensor(data, dtype=dtype, device=device)
    return torch.tensor(data, dtype=dtype, device=device)


def aten_new_tensor(tensor, data, dtype=None, **options):
    return torch.tensor(data, dtype=tensor.dtype if dtype is None else dtype, **options)


def aten_norm(tensor, p="fro", dim=None, keepdim=False, dtype=None):
    if p == "nuc":
        ops.static.refuse("TorchScript spells the nuclear norm otherwise")
    return ops.raw.linalg_vector_norm(tensor, 2 if p is None or p == "fro" else p, dim, keepdim, dtype=dtype)


def listed(tensors):
    return tensors[0] if len(tensors) == 1 and is_row(tensors[0]) else tensors


def aten_meshgrid(*tensors, indexing=None):
    return like((), ops.raw.meshgrid(listed(tensors), indexing=indexing or "ij"))


def aten_broadcast_tensors(*tensors):
    return like((), ops.raw.broadcast_tensors(listed(tensors)))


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
    return limits_of(dtype, torch.finfo, (torch.float32, torch.float64, torch.float16, torch.bfloat16))


def aten_iinfo(dtype):
    return limits_of(dtype, torch.iinfo, (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8))


# What a snapshot runs in place of Python's own code


def start_error(self, *args):
    self.args = args


def saved_member(members, value):
    if isinstance(value, (list, tuple)) and type(value) in (list, tuple):
        items = [saved_member(members, item) for item in value]
        return value if all([new is old for new, old in zip(items, value)]) else type(value)(items)
    if not is_tensor(value) and hasattr(value, "_name_"):
        for member in members:
            if member._name_ == value._name_ and isinstance(value, type(member)):
                return member
    return value
