# Text


def rough(text):
    ops.static.inexact()
    return ops.static.rough(text)


def characters(text):
    """In torch.jit a string is its bytes, so those that continue a character are joined to it."""
    parts = ops.raw.list(text)
    if ops.raw.len("\u00e9") == 1:
        return parts
    whole = []
    for part in parts:
        if 0x80 <= ops.raw.ord(part) < 0xC0:
            whole[-1] = whole[-1] + part
        else:
            whole.append(part)
    return whole


def require_ascii(text):
    if len(text) != ops.raw.len(text):
        raise RuntimeError("torch.jit would get this wrong for text that is not ASCII: open the file with Rushlight")


def aten_str(value):
    if isinstance(value, str):
        return value
    return ops.raw.str(value) if isinstance(value, (int, torch.device)) else rough(ops.raw.str(value))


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


def prim_log_levels(logger):
    """torch.jit has no loggers, so it gets Python's default level, and a warning for each message."""
    ops.static.inexact()
    return 30, 30


def prim_log_message(logger, level, message):
    ops.raw.warn(message)


def prim_ord(letter):
    return ops.raw.ord(letter)


def prim_chr(code):
    return ops.raw.chr(code)
