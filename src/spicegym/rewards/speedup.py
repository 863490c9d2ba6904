"""The score of the LLM speedrunning benchmark (arXiv:2506.22419)."""

from spicegym.errors import InputError


def speedup_recovered(seconds: float, *, start: float, record: float) -> float:
    """FSR: 0 at the starting script's time and 1 at the next record's. It has no bounds."""
    if not record < start:
        raise InputError(f"There is no speed-up to recover from a time of {start:g} to one of {record:g}.")
    return (start - seconds) / (start - record)
