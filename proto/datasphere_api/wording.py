"""Wording that both servers use."""


def counted(number: int, noun: str) -> str:
    """Such as "1 object" and "1,200 objects"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
