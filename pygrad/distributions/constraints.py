"""The sets in which parameters and values must lie. Each check is a kernel, so it replays."""

import math
import sys
from typing import NamedTuple

from ..kernels.distributions import check_range
from ..tensor import Tensor

SIMPLEX_TOLERANCE = 1e-4


class Constraint(NamedTuple):
    """The numbers from low to high, which leaves out NaN."""

    words: str
    low: float = -math.inf
    high: float = math.inf
    is_whole: bool = False
    sums_to_one: bool = False

    def surely_holds(self, value: object) -> bool:
        """Tell whether a parameter is a plain number in range, even if rounded to float32."""
        if type(value) is not float and type(value) is not int:
            return False
        return self.low <= value <= self.high and (value == 0 or 1e-30 < abs(value) < 1e30)

    def check(self, x: Tensor, role: str) -> None:
        """Raise ValueError, with the role of x and a value, unless all of x lies in the set."""
        message = f"{role} must be {self.words}, but one "
        check_range(x._array, self.low, self.high, message + "is {}")
        if self.is_whole:
            check_range((constant(x) % 1)._array, 0, 0, message + "has the fraction {}")
        if self.sums_to_one:
            limits = 1 - SIMPLEX_TOLERANCE, 1 + SIMPLEX_TOLERANCE
            check_range(constant(x).sum(axis=-1)._array, *limits, message + "row sums to {}")


def constant(x: Tensor) -> Tensor:
    """Return x outside the graph, for a use that has no derivative to lose."""
    return x._wrap(x._array)


REAL = Constraint("a number")
POSITIVE = Constraint("positive and finite", math.ulp(0), sys.float_info.max)
NOT_NEGATIVE = Constraint("finite and not negative", 0, sys.float_info.max)
PROBABILITY = Constraint("from 0 to 1", 0, 1)
BINARY = Constraint("0 or 1", 0, 1, is_whole=True)
COUNT = NOT_NEGATIVE._replace(words="a whole number that is not negative", is_whole=True)
SIMPLEX = Constraint("probabilities that sum to 1", 0, 1, sums_to_one=True)
