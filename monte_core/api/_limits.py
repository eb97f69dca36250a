"""Showing an interval to people."""


def format_limit(value: float, threshold: float = 0) -> str:
    """Format an interval's limit, with enough digits that rounding never hides its side of the threshold."""
    digits = 3
    while digits < 20 and value != threshold and (round(value, digits) - threshold) * (value - threshold) <= 0:
        digits += 1
    return f"{value:+.{digits}f}"
