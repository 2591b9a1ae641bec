"""Checks on what users pass to the API."""

import operator
from typing import Any

AUTOTUNE = -1


def integer(operation: str, name: str, value: Any, minimum: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{operation}: {name} must be an integer, not {value!r}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{operation}: {name} must be at least {minimum}, not {number}")
    return number


def tunable(operation: str, name: str, value: Any, minimum: int = 1) -> int:
    """A count that may also be `AUTOTUNE`."""
    number = integer(operation, name, value)
    if number != AUTOTUNE and number < minimum:
        raise ValueError(f"{operation}: {name} must be at least {minimum} or gp.AUTOTUNE, not {number}")
    return number


def parallel_calls(operation: str, value: Any) -> int | None:
    return None if value is None else tunable(operation, "num_parallel_calls", value)


def function(operation: str, name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{operation}: {name} must be callable, not {type(value).__name__}")
    return value


def weights(operation: str, name: str, values: Any, count: int | None = None) -> tuple[float, ...]:
    numbers = tuple(map(float, values))
    if count is not None and len(numbers) != count:
        raise ValueError(f"{operation}: {name} must have {count} values, not {len(numbers)}")
    if not all(0 <= number < float("inf") for number in numbers) or not any(numbers):
        raise ValueError(f"{operation}: {name} must be finite, not negative and not all 0, not {numbers}")
    return numbers
