from collections.abc import Sequence

import click


def printable(text: str) -> str:
    """The user's text with its control characters spelt out, so that it cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def warn(*lines: str) -> None:
    say(*(f"warning: {line}" for line in lines), err=True)


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3), ("us", 1.0)):
        if (value := microseconds / size) >= 0.9995 or size == 1:
            return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"
    raise AssertionError(microseconds)


def figure(value: float) -> str:
    """It keeps three digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def marked_duration(microseconds: float, status: object = "ok") -> str:
    return "?" * (status == "unchecked") + duration(microseconds)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def echo_columns(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Aligned plain text, which stays quick for 100,000 rows and easy to grep."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]
    click.echo("\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows))
