"""Convert values between linear and logarithmic scales, and between units."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from prederr.arrays import FloatArray
from prederr.config.options import Options
lazy from prederr.parsing.units import find_unit_conversion

_LN_OF_BASE = {"ln": 1.0, "log10": math.log(10)}


def convert_scale(values: FloatArray, source: str, target: str) -> FloatArray:
    """Convert `values` from the scale `source` to `target`; each is "linear", "ln" or "log10"."""
    if source == target:
        return values
    if source == "linear":
        return np.log(values) if target == "ln" else np.log10(values)
    if target == "linear":
        return np.exp(values) if source == "ln" else np.power(10.0, values)
    return values * (_LN_OF_BASE[source] / _LN_OF_BASE[target])


@dataclass(frozen=True)
class UnitConversion:
    """An affine conversion between units: multiply by `factor`, then add `offset`."""

    factor: Fraction
    offset: Fraction

    def convert_values(self, values: FloatArray, scale: str) -> FloatArray:
        """Convert `values` to the target unit. Input and result are on the given `scale`."""
        # Integer coefficients and one division make 700 ng/mL exactly 0.7 mg/L.
        divisor = math.lcm(self.factor.denominator, self.offset.denominator)
        scaled = convert_scale(values, scale, "linear") * float(self.factor * divisor)
        return convert_scale(
            (scaled + float(self.offset * divisor)) / float(divisor), "linear", scale
        )


def get_unit_conversion(options: Options) -> UnitConversion | None:
    """Return the conversion from --predicted-units to the units in `options`, if they differ."""
    if options.predicted_units is None or options.predicted_units == options.unit_label:
        return None
    factor, offset = find_unit_conversion(options.predicted_units, options.unit_label)
    return UnitConversion(factor=factor, offset=offset)
