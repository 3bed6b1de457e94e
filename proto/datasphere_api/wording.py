"""Wording that both servers use."""


def counted(number: int, noun: str) -> str:
    """Such as "1 object" and "1200 objects". No separator, because counts stand in lists with commas."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
