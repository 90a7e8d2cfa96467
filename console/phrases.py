"""Lengths of time, as the page and the messages write them."""


def duration(seconds: float) -> str:
    """Such as "45 s", "12 min", "3 h 05 min" or "4 days"."""
    seconds = max(round(seconds), 0)
    minutes = round(seconds / 60)
    hours, minutes_over = divmod(minutes, 60)
    if seconds < 60:
        return f"{seconds} s"
    if not hours:
        return f"{minutes} min"
    if hours >= 48:
        return f"{hours // 24:,} days"
    return f"{hours} h {minutes_over:02} min" if minutes_over else f"{hours} h"
