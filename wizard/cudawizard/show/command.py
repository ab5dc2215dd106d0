"""A shell command, which must still work when it is copied from the screen."""

import re

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.segment import Segment
from rich.style import Style

from cudawizard.show.style import ACCENT, printable

_WHOLE = "whole command"
_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\\.|\S)+""")
_CONTINUED = " \\"


class Command:
    """Where it has to fit a box, it is broken between words with a backslash. A longer word can only be folded."""

    def __init__(self, command: str, prompt: str = "") -> None:
        self._lines = (prompt + printable(command)).split("\n")

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, max(map(cell_len, self._lines)))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self._lines:
            for number, piece in enumerate(_pieces(line, options.max_width)):
                yield Segment(piece, Style(color=ACCENT, meta={_WHOLE: "" if number else line}))
                yield Segment.line()


def unbroken(line: list[Segment]) -> list[Segment] | None:
    """For a stream, where the terminal wraps: a command's first line becomes all of it, and its others are None."""
    for place, segment in enumerate(line):
        if segment.style and (whole := segment.style.meta.get(_WHOLE)) is not None:
            return [*line[:place], Segment(whole, segment.style)] if whole else None
    return line


def _pieces(line: str, width: int) -> list[str]:
    if cell_len(line) <= width:
        return [line]
    pieces = [""]
    for word in _WORD.findall(line):
        if pieces[-1] and cell_len(f"{pieces[-1]} {word}{_CONTINUED}") > width:
            pieces[-1:] = [pieces[-1] + _CONTINUED, f"  {word}"]
        else:
            pieces[-1] = f"{pieces[-1]} {word}" if pieces[-1] else word
    return [part for piece in pieces for part in chop_cells(piece, max(width, 2))]
