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


def compensated_sum(iterable, total, compensates_ints):
    error = 0.0
    for item in iterable:
        if isinstance(total, float) and (isinstance(item, float) or (compensates_ints and isinstance(item, int))):
            after = total + item
            error += (total - after) + item if abs(total) >= abs(item) else (item - after) + total
            total = after
        elif isinstance(total, float) and not isinstance(item, int):
            total, error = corrected(total, error) + item, 0.0
        else:
            total = total + item
    return corrected(total, error) if isinstance(total, float) else total


def corrected(total, error):
    return total + error if error != 0.0 and error - error == 0.0 else total


def prim_sum_3_12(iterable, start=0):
    return compensated_sum(iterable, start, False)


def prim_sum_3_14(iterable, start=0):
    return compensated_sum(iterable, start, True)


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
