"""Python's operators, spelled in TorchScript's. The core compiles this folder as one file, not Python.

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


def wrapped(value, other):
    """A number as a tensor of the dtype that it has beside the tensor `other`."""
    if is_tensor(value):
        return value
    if isinstance(value, complex):
        ops.static.refuse("TorchScript takes no complex number here")
    if not is_tensor(other):
        return ops.raw.tensor(value) if isinstance(value, (bool, int)) else ops.raw.tensor(float(value))
    return ops.raw.mul(ops.raw.ones_like(other), operand(value))


def like(original, items):
    return ops.static.as_tuple(items) if isinstance(original, tuple) else items


def aten_add(a, b, **options):
    if is_tensor(a):
        return ops.raw.add(a, operand(b), **options)
    if is_tensor(b):
        return ops.raw.add(wrapped(a, b), b, **options) if options else ops.raw.add(b, operand(a))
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


def aten_divide(a, b, **options):
    return ops.raw.div(wrapped(a, b), b, **options)


def aten_true_divide(a, b, **options):
    return ops.raw.div(wrapped(a, b), b, **options)


def function_div(a, b, **options):
    return aten_divide(a, b, **options)


def function_add(a, b, **options):
    return aten_add(a if is_tensor(b) else wrapped(a, b), b, **options)


def function_sub(a, b, **options):
    return aten_sub(a if is_tensor(b) else wrapped(a, b), b, **options)


def function_mul(a, b, **options):
    return aten_mul(a if is_tensor(b) else wrapped(a, b), b, **options)


def aten_div(a, b, **options):
    if is_tensor(a):
        return ops.raw.div(a, b, **options)
    if options:
        return ops.raw.div(wrapped(a, b), b, **options)
    if is_tensor(b):
        return b.reciprocal() * a
    return ops.raw.div(plain(a), divisor(b))


def overflow():
    raise OverflowError("the result overflows: an int has 64 bits")


def aten_floordiv(a, b):
    if is_tensor(a) or is_tensor(b):
        return ops.raw.floor_divide(wrapped(a, b), b)
    if isinstance(a, int) and isinstance(b, int):
        # The processor traps on the least int over -1, which would end the process.
        if not ops.static.is_flat() and b == -1 and a < -9223372036854775807:
            overflow()
        return ops.raw.floordiv(plain(a), divisor(b))
    if ops.static.is_flat():
        return ops.raw.floordiv(float(a), float(divisor(b)))
    left = ops.raw.fmod(float(a), float(divisor(b)))
    quotient = (a - left) / b
    if left != 0 and (left < 0) != (b < 0):
        quotient = quotient - 1
    if quotient == 0:
        return ops.raw.copysign(0.0, float(a / b))
    # Python rounds a half down here, as in 1e16 // 3.
    nearest = ops.raw.round(quotient)
    return nearest - 1 if nearest - quotient == 0.5 else nearest


def int_remainder(a, b):
    """TorchScript adds the divisor to C's remainder. That sum can overflow, and C's traps on the least int over -1."""
    if 0 < b <= 2**62:
        return ops.raw.remainder(a, b)
    if divisor(b) == -1:
        return 0
    return ops.raw.remainder(a, b) if (a < 0) != (b < 0) else a - ops.raw.floordiv(a, b) * b


def aten_remainder(a, b, **options):
    if isinstance(a, str):
        return rough(a + " % " + str(b))
    if is_tensor(a) or is_tensor(b):
        return ops.raw.remainder(a, b, **options)
    if ops.static.is_flat():
        return ops.raw.remainder(plain(a), divisor(b))
    if isinstance(a, int) and isinstance(b, int):
        return int_remainder(plain(a), plain(b))
    # TorchScript's remainder adds the divisor in any case, which rounds a small one away.
    left = ops.raw.fmod(float(a), float(divisor(b)))
    if left == 0:
        return ops.raw.copysign(0.0, float(b))
    return left + b if (left < 0) != (b < 0) else left


def check_size(estimate):
    """TorchScript's ints wrap around."""
    if not ops.static.is_flat() and not -(2.0**63) <= estimate < 2.0**63:
        overflow()


def aten_pow(a, exponent, **options):
    if is_tensor(a) or is_tensor(exponent):
        return ops.raw.pow(a, exponent, **options)
    if isinstance(a, int) and isinstance(exponent, int) and exponent >= 0:
        # As a float, a base just below 2**63 would seem too large itself.
        if not ops.static.is_flat() and exponent > 1:
            check_size(ops.raw.pow(float(a), float(exponent)))
        power = 1
        # Past 64 the base can only be 0, 1 or -1, so only the exponent's parity counts.
        for _ in range(min(plain(exponent), 64 + (exponent & 1))):
            power = power * a
        return power
    if isinstance(exponent, float) and exponent == -math.inf:
        # TorchScript refuses a zero base, for which Python gives what it gives for any base below 1.
        return ops.raw.pow(0.5 if a == 0 else float(a), exponent)
    base = divisor(a) if exponent < 0 else plain(a)
    return checked("pow", ops.raw.pow(base, plain(exponent)), (base, plain(exponent)))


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


def shift_count(count):
    """TorchScript leaves other counts to the processor."""
    if ops.static.is_flat():
        return plain(count)
    if count < 0:
        raise ValueError("negative shift count")
    return min(plain(count), 63)


def aten___lshift__(a, b):
    if is_tensor(a) or is_tensor(b):
        return ops.raw.__lshift__(wrapped(a, b), plain(b))
    count = shift_count(b)
    shifted = ops.raw.__lshift__(plain(a), count)
    if not ops.static.is_flat() and (ops.raw.__rshift__(shifted, count) != a or (b > count and a != 0)):
        overflow()
    return shifted


def aten___rshift__(a, b):
    if is_tensor(a) or is_tensor(b):
        return ops.raw.__rshift__(wrapped(a, b), plain(b))
    return ops.raw.__rshift__(plain(a), shift_count(b))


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
    return checked("pow", ops.raw.pow(float(a), float(b)), (float(a), float(b)))


def rounded(direction, number):
    if isinstance(number, int):
        return int(number)
    real = float(number)
    # TorchScript's own check of the range lets this one float through.
    if not ops.static.is_flat() and real == 2.0**63:
        overflow()
    return direction(real)


def math_floor(number):
    return rounded(ops.raw.floor, number)


def math_ceil(number):
    return rounded(ops.raw.ceil, number)


def math_trunc(number):
    return int(number)


def math_log2(number):
    """A quotient of logarithms may miss the whole number that a power of two must give."""
    estimate = math.log(number) / math.log(2.0)
    nearest = ops.raw.round(estimate)
    return nearest if ops.raw.pow(2.0, nearest) == number else estimate


def math_remainder(a, b):
    return call_math(ops.raw.mathremainder, float(a), float(b))


def math_prod(values, start=1):
    for value in values:
        start = start * value
    return start


def is_nan(number):
    # Up to PyTorch 2.10, TorchScript's isnan gives an int, and `a != a` is folded to False.
    return not is_finite(number) and not (number > 0 or number < 0)


def is_finite(number):
    return isinstance(number, int) or math.isfinite(number)


def checked(name, result, numbers):
    """TorchScript gives a NaN or an infinity where Python raises."""
    if isinstance(result, float) and not ops.static.is_flat() and not is_finite(result):
        if is_nan(result):
            if not any([is_nan(number) for number in numbers]):
                raise ValueError("math domain error")
        elif name not in ("degrees", "radians") and all([is_finite(number) for number in numbers]):
            if name in ("log", "log10", "log1p", "atanh") or (name in ("gamma", "lgamma") and numbers[0] <= 0):
                raise ValueError("math domain error")
            raise OverflowError("math range error")
    return result


def call_math(function, *numbers):
    numbers = [float(number) if is_tensor(number) else plain(number) for number in numbers]
    result = function(*numbers)
    if isinstance(result, float):
        # Its functions may be less exact than Python's.
        ops.static.inexact()
    return checked(ops.static.name_of(function).removeprefix("raw::"), result, numbers)


def aten_Int(value):
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, float) and not ops.static.is_flat():
        if is_nan(value):
            raise ValueError("cannot convert float NaN to integer")
        check_size(value)
    return ops.raw.Int(value)


def aten_Float(value):
    return value if isinstance(value, float) else ops.raw.Float(value)


def aten_Bool(value):
    if isinstance(value, bool):
        return value
    if is_tensor(value):
        return ops.raw.Bool(value)
    if isinstance(value, (int, float)):
        return value != 0
    if isinstance(value, str):
        return value != ""
    return len(value) != 0 if isinstance(value, (list, tuple, dict, range)) else True


def aten___not__(value):
    return ops.raw.__not__(value) if isinstance(value, bool) else not bool(value)
