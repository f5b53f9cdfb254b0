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
