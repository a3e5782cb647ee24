"""The kinds of value in a study file that may be a number or an expression of the parameters."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator

from metafarm.errors import StudyError
from metafarm.study.expressions import Evaluator


def _as_text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"must be a number or an expression, not {value!r}")
    return value if isinstance(value, str) else repr(float(value))


@dataclass(frozen=True)
class Limits:
    """The values that a key may take, and how a message words them."""

    low: float
    high: float
    wording: str

    def checked(self, value: float) -> float:
        if not self.low <= value <= self.high:
            raise ValueError(f"is {value:g}. Make it {self.wording}")
        return value

    def parse(self, value: Any) -> float | str:
        """Return a number, or else the text of an expression that needs the parameters."""
        text = _as_text(value)
        try:
            number = Evaluator({})(text, "")
        except StudyError:
            if isinstance(value, str):
                return text  # any mistake in it is reported when it is evaluated at a point
            raise ValueError(f"must be a finite number, not {value}") from None
        return self.checked(number)

    def at(self, value: float | str, evaluate: Evaluator, key: str) -> float:
        """Return the value at one point. `key` names it in an error."""
        try:
            return self.checked(evaluate(value, key)) if isinstance(value, str) else value
        except ValueError as error:
            raise StudyError(f"{key}: {error}.") from None


ANY = Limits(-math.inf, math.inf, "finite")
POSITIVE = Limits(math.ulp(0), math.inf, "positive")
NOT_NEGATIVE = Limits(0, math.inf, "zero or more")
INCIDENCE = Limits(-85, 85, "from -85 to 85 degrees")
SIDEWALL = Limits(10, 170, "from 10 to 170 degrees, where 90 is a vertical wall")

# An `Expression` is always stored as text. The others are text only if they use a parameter.
Expression = Annotated[str, BeforeValidator(_as_text)]
Value = Annotated[float | str, BeforeValidator(ANY.parse)]
Positive = Annotated[float | str, BeforeValidator(POSITIVE.parse)]
NotNegative = Annotated[float | str, BeforeValidator(NOT_NEGATIVE.parse)]
Incidence = Annotated[float | str, BeforeValidator(INCIDENCE.parse)]
Sidewall = Annotated[float | str, BeforeValidator(SIDEWALL.parse)]
