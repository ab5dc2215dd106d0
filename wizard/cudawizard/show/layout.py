"""The few shapes that views are made of. They wrap, and never cut."""

import re
from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from cudawizard.show.command import Command
from cudawizard.show.sheet import Row, Span
from cudawizard.show.style import Tone, mark, prose, text


def grid(rows: Iterable[tuple[RenderableType, ...]], gap: int = 2) -> Table:
    """Columns as wide as their content; the last one takes the rest."""
    table, listed = Table.grid(padding=(0, gap)), list(rows)
    for _ in range(len(listed[0]) - 1 if listed else 0):
        table.add_column(overflow="fold", no_wrap=True)
    table.add_column(overflow="fold")
    for row in listed:
        table.add_row(*row)
    return table


def marked(rows: Iterable[tuple[Tone, RenderableType]]) -> Table:
    """A symbol, and beside it what wraps. A string is a sentence."""
    return grid(((mark(tone), sentence(body) if isinstance(body, str) else body) for tone, body in rows), gap=1)


def sentence(words: str, style: str = "") -> RenderableType:
    """A command that ends it after a colon gets a line of its own."""
    ending = re.fullmatch(r"(.*:) `([^`]+)`\.?", words, re.DOTALL)
    return with_command(ending[1], ending[2], style) if ending else prose(words, style)


def with_command(words: str, command: str, style: str = "") -> RenderableType:
    return Group(prose(words, style), Command(command)) if command else prose(words, style)


def spaced(*parts: RenderableType | None) -> Group:
    """With a blank line between, and without the parts that are None."""
    lines = [line for part in parts if part is not None for line in (Text(), part)]
    return Group(*lines[1:])


def indented(body: RenderableType, columns: int = 2) -> Padding:
    return Padding(body, (0, 0, 0, columns), expand=False)


def sheet_view(rows: Iterable[Row]) -> Group:
    def joined(spans: list[Span]) -> Text:
        return Text.assemble(*(text(*span) for span in spans))

    return Group(*(grid([(joined(label), joined(body))], gap=0) if label else joined(body) for label, body in rows))
