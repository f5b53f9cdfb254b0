"""How each optimizer moves one parameter. These are compiled, and read no tensor's data, so that a step is one plan.

Each takes the optimizer, the parameter's group, the parameter and its gradient. The entries of the state have the names
and the order that PyTorch gives them, since checkpoints and eager steps use the same ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def _number(value: Any) -> Any:
    """A learning rate or a decay rate, which may be a tensor with one element."""
    return value.reshape(()).double() if isinstance(value, torch.Tensor) else value


def _downhill(group: Any, gradient: Any) -> Any:
    return -gradient if group["maximize"] else gradient


def _penalized(group: Any, parameter: Any, gradient: Any) -> Any:
    """The gradient of what is minimized, with its L2 penalty."""
    gradient = _downhill(group, gradient)
    return gradient + parameter * group["weight_decay"] if group["weight_decay"] != 0 else gradient


def _widened(tensor: Any) -> Any:
    """Half precision would round a small rate, or the square of a small gradient, to zero."""
    return tensor.float() if tensor.element_size() < 4 else tensor


def _average(mean: Any, sample: Any, decay: Any) -> None:
    mean.copy_(_widened(mean) * decay + _widened(sample) * (1 - decay))


def _average_square(mean: Any, sample: Any, decay: Any) -> None:
    sample = _widened(sample)
    _average(mean, sample * sample, decay)


def _stride(group: Any) -> Any:
    """The negated learning rate.

    Equal scalars share one argument of a plan. No other option is negative, so a changing rate never collides with one.
    """
    return -1.0 * _number(group["lr"])


def _move(parameter: Any, direction: Any, stride: Any) -> None:
    parameter.add_(_widened(direction) * stride)


def _start(state: Any, group: Any, parameter: Any, names: Any) -> None:
    is_double = torch.get_default_dtype() == torch.float64 and not group.get("fused")
    device = parameter.device if group.get("fused") else "cpu"
    state["step"] = torch.zeros((), dtype=torch.float64 if is_double else torch.float32, device=device)
    for name in names:
        state[name] = torch.zeros_like(parameter)


def _sgd(optimizer: Any, group: Any, parameter: Any, gradient: Any) -> None:
    direction, momentum = _penalized(group, parameter, gradient), group["momentum"]
    if momentum != 0:
        state = optimizer.state[parameter]
        velocity = state.get("momentum_buffer")
        if velocity is None:
            velocity = state["momentum_buffer"] = direction.clone()
        else:
            velocity.copy_(velocity * momentum + direction * (1 - group["dampening"]))
        direction = direction + velocity * momentum if group["nesterov"] else velocity
    _move(parameter, direction, _stride(group))


def _adam(optimizer: Any, group: Any, parameter: Any, gradient: Any, is_decoupled: bool = False) -> None:
    """Kingma and Ba (2015), with Reddi's maximum (2018), and with Loshchilov and Hutter's decay (2019) for AdamW."""
    state, stride = optimizer.state[parameter], _stride(group)
    first_decay, second_decay = _number(group["betas"][0]), _number(group["betas"][1])
    if not state:
        _start(state, group, parameter, ["exp_avg", "exp_avg_sq"] + (["max_exp_avg_sq"] if group["amsgrad"] else []))
    if (is_decoupled or group.get("decoupled_weight_decay")) and group["weight_decay"] != 0:
        parameter.mul_(1 + stride * group["weight_decay"])
        gradient = _downhill(group, gradient)
    else:
        gradient = _penalized(group, parameter, gradient)
    mean, square = state["exp_avg"], state["exp_avg_sq"]
    _average(mean, gradient, first_decay)
    _average_square(square, gradient, second_decay)
    if group["amsgrad"]:
        square = state["max_exp_avg_sq"].copy_(torch.maximum(state["max_exp_avg_sq"], square))
    # Use float64 for the bias correction: in float32, 1 - 0.999 has only four correct digits.
    count = state["step"].add_(1).double()
    spread = _widened(square).sqrt() * (1 - second_decay**count).rsqrt() + group["eps"]
    _move(parameter, mean / spread, stride / (1 - first_decay**count))


def _adamw(optimizer: Any, group: Any, parameter: Any, gradient: Any) -> None:
    _adam(optimizer, group, parameter, gradient, True)


def _adadelta(optimizer: Any, group: Any, parameter: Any, gradient: Any) -> None:
    """Zeiler (2012)."""
    state, decay, eps = optimizer.state[parameter], group["rho"], group["eps"]
    if not state:
        _start(state, group, parameter, ("square_avg", "acc_delta"))
    state["step"].add_(1)
    gradient = _penalized(group, parameter, gradient)
    _average_square(state["square_avg"], gradient, decay)
    change = gradient * ((_widened(state["acc_delta"]) + eps) / (_widened(state["square_avg"]) + eps)).sqrt()
    _average_square(state["acc_delta"], change, decay)
    _move(parameter, change, _stride(group))


def _rmsprop(optimizer: Any, group: Any, parameter: Any, gradient: Any) -> None:
    """Tieleman and Hinton (2012), centred as by Graves (2013)."""
    state, decay, momentum = optimizer.state[parameter], group["alpha"], group["momentum"]
    if not state:
        optional = (["momentum_buffer"] if momentum > 0 else []) + (["grad_avg"] if group["centered"] else [])
        _start(state, group, parameter, ["square_avg", *optional])
    state["step"].add_(1)
    gradient = _penalized(group, parameter, gradient)
    _average_square(state["square_avg"], gradient, decay)
    variance = _widened(state["square_avg"])
    if group["centered"]:
        _average(state["grad_avg"], gradient, decay)
        variance = variance - _widened(state["grad_avg"]).square()
    direction = gradient / (variance.sqrt() + group["eps"])
    if momentum > 0:
        direction = state["momentum_buffer"].copy_(state["momentum_buffer"] * momentum + direction)
    _move(parameter, direction, _stride(group))


def _adagrad(optimizer: Any, group: Any, parameter: Any, gradient: Any) -> None:
    """Duchi, Hazan and Singer (2011)."""
    state = optimizer.state[parameter]
    if not state:
        _start(state, group, parameter, ())
        state["sum"] = torch.full_like(parameter, optimizer.defaults["initial_accumulator_value"])
    stride, count = _stride(group), state["step"].add_(1)
    if group["lr_decay"] != 0:
        stride = stride / (1 + (count.double() - 1) * group["lr_decay"])
    gradient = _widened(_penalized(group, parameter, gradient))
    total = state["sum"].add_(gradient * gradient)
    _move(parameter, gradient / (_widened(total).sqrt() + group["eps"]), stride)


# By the module that defines `step`. AdamW has its own in PyTorch 2.6, and later inherits Adam's.
RULES: dict[str, Callable[[Any, Any, Any, Any], None]] = {
    "torch.optim.adadelta": _adadelta,
    "torch.optim.adagrad": _adagrad,
    "torch.optim.adam": _adam,
    "torch.optim.adamw": _adamw,
    "torch.optim.rmsprop": _rmsprop,
    "torch.optim.sgd": _sgd,
}
