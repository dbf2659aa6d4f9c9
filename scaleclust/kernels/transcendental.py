"""Logarithms and exponentials that vectorise, which the C library's do not."""

import math

import numpy as np

from scaleclust.kernels.jit import inline_kernel, vector_kernel

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
LEAST_LOG = np.float32(-60)
"""Exponentials are floored here, to keep clear of denormal numbers."""

_LN2, _LOG2E = np.float32(np.log(2)), np.float32(1 / np.log(2))
_ROOT_HALF_BITS = np.float32(np.sqrt(0.5)).view(np.int32)
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_L1, _L3, _L5, _L7 = (np.float32(2 / power) for power in (1, 3, 5, 7))
_E3, _E4, _E5, _E6 = (np.float32(1 / factorial) for factorial in (6, 24, 120, 720))
_LN2_64 = math.log(2)
_EXP_SERIES = tuple(_LN2_64**power / math.factorial(power) for power in range(12, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(19, 0, -2))
_ROOT_HALF_BITS_64 = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inline_kernel
def log(x: np.float32) -> np.float32:
    """For positive x: split off a power of two, and sum the series of 2 artanh((m-1)/(m+1))."""
    bits = np.float32(x).view(np.int32)
    power = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS)
    mantissa = np.int32(bits - (power << _MANTISSA_BITS)).view(np.float32)
    s = (mantissa - ONE) / (mantissa + ONE)
    t = s * s
    return np.float32(power) * _LN2 + s * (_L1 + t * (_L3 + t * (_L5 + t * _L7)))


@inline_kernel
def exp(x: np.float32) -> np.float32:
    """For x up to 0: split off a power of two, and sum Taylor's series."""
    floored = x if x > LEAST_LOG else LEAST_LOG
    power = np.floor(floored * _LOG2E + HALF)
    r = floored - power * _LN2
    series = ONE + r * (ONE + r * (HALF + r * (_E3 + r * (_E4 + r * (_E5 + r * _E6)))))
    return series * np.int32((np.int32(power) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32)


@vector_kernel
def exp64(x: float) -> float:
    """As `exp`, in float64, and zero below 2^-200."""
    power = max(x / _LN2_64, -200.0)
    whole, series = np.rint(power), 0.0
    for term in _EXP_SERIES:
        series = series * (power - whole) + term
    scale = np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
    return series * scale if power > -200.0 else 0.0


@vector_kernel
def log64(x: float) -> float:
    """As `log`, in float64."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS_64) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
    for term in _LOG_SERIES:
        series = series * (ratio * ratio) + term
    return np.int32(exponent) * _LN2_64 + ratio * series
