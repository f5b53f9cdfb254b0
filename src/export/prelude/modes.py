# PyTorch's modes, and the autograd features that saved code lacks


# The saved code is specialised for autocast being off, so it checks that when it runs.
def aten_is_autocast_enabled(device_type=None):
    if not ops.static.is_flat():
        if ops.raw.is_autocast_enabled() or ops.raw.is_autocast_cpu_enabled():
            raise RuntimeError("this program switches autocast or asks about it, so once saved it cannot run under it")
    return False


def aten_is_inference_mode_enabled():
    if not ops.static.is_flat():
        ops.static.refuse("TorchScript has no inference mode")
    return False


def prim_can_recompute():
    return False


def prim_apply_on_host(function, arguments, keywords):
    return None
