"""Rounding and padding that the planners of launches share."""

from collections.abc import Sequence
from typing import Any

from .._runtime import ceil_div


def evenly(count: int, most: int) -> int:
    """The size of the fewest equal pieces of `count`, none above `most`."""
    return ceil_div(count, ceil_div(count, most))


def floor2(number: int) -> int:
    """The largest power of two that is at most `number`, or 1."""
    return 1 << max(number.bit_length() - 1, 0)


def ceil2(number: int) -> int:
    """The smallest power of two that is at least `number`, which is positive."""
    return 1 << (number - 1).bit_length()


def filled(items: Sequence[Any], length: int) -> list[Any]:
    """`items`, with the last one repeated up to `length`, for a kernel that takes that many."""
    return [*items, *[items[-1]] * (length - len(items))]
