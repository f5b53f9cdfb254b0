# PyTorch's modes, and the autograd features that saved code lacks


# The saved code is specialised for autocast being off, so it checks that when it runs.
def aten_is_autocast_enabled(device_type=None):
    if not ops.static.is_flat():
        ops.static.inexact()
        # Under the CPU's autocast, torch.jit crashes on is_autocast_cpu_enabled.
        probe = ops.raw.zeros([1, 1], dtype=torch.float32)
        if ops.raw.is_autocast_enabled() or ops.raw.mm(probe, probe).dtype != torch.float32:
            raise RuntimeError("this program switches autocast or asks about it, so once saved it cannot run under it")
    return False


def aten_is_autocast_cpu_enabled():
    return aten_is_autocast_enabled()


def aten_get_autocast_dtype(device_type):
    aten_is_autocast_enabled()
    return torch.bfloat16 if device_type == "cpu" else torch.float16


def autocast_operand(tensor, dtype):
    if tensor is None:
        return None
    own = tensor.dtype
    return tensor.to(dtype if own == torch.float32 or own == torch.bfloat16 or own == torch.float16 else own)


def aten_is_inference_mode_enabled():
    if not ops.static.is_flat():
        ops.static.refuse("TorchScript has no inference mode")
    return False


def prim_can_recompute():
    return False


def prim_apply_on_host(function, arguments, keywords):
    return None
