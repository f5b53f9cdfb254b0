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
    is_view = indices is None or len(indices) == 0
    if not is_tensor(value):
        value = ops.raw.full([], plain(value), dtype=target.dtype, device=target.device)
    elif not ops.static.is_flat():
        # Drop extra leading axes of size 1. After `+=` the value aliases the view, and copy_ then needs equal shapes.
        rank = view.dim() if is_view else 0
        while value.dim() > rank and value.size(0) == 1:
            value = value.squeeze(0)
    if is_view:
        view.copy_(value)
    else:
        ops.raw.index_put_(view, indices, value.to(target.dtype) if value.dim() == 0 else value)
