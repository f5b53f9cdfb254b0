# Containers


def aten_len(value):
    if isinstance(value, str):
        return len(characters(value))
    opened = ops.static.open_stream(value)
    return ops.raw.len(value) if opened is None else opened[0]


def aten_list(iterable):
    if isinstance(iterable, dict):
        return ops.raw.keys(iterable)
    if isinstance(iterable, str):
        return characters(iterable)
    if is_row(iterable):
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


def prim_call_apart(function, first, rest):
    return function(first, *rest)


def prim_memorize(memo, key, value):
    memo[key] = value


def prim_OrderedDict(*sources, **named):
    ops.static.inexact()
    return aten_dict(*sources, **named)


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


def aten_popitem(mapping):
    """Python removes the last item, and TorchScript's popitem the first."""
    if len(mapping) == 0:
        raise KeyError("popitem(): dictionary is empty")
    key = list(mapping)[-1]
    return key, mapping.pop(key)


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
    if isinstance(container, str):
        return "".join(characters(container)[index]) if isinstance(index, slice) else characters(container)[index]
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
