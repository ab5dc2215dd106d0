"""Data goes to stdout and everything else to stderr."""

import sys
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_PIPE_WIDTH = 120


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console  # JSON and shell output should not pay for Rich.

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def show(renderable: "RenderableType") -> None:
    console().print(renderable)


def tell(renderable: "RenderableType") -> None:
    console(stderr=True).print(renderable)


def json_document(record: object) -> str:
    return msgspec.json.format(msgspec.json.encode({"schema": 1, **msgspec.to_builtins(record)})).decode() + "\n"


def confirm(question: str) -> bool:
    """Ask on the terminal. Without one the answer is no."""
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def as_text(renderable: "RenderableType") -> str:
    """For a file: no colour, and one width everywhere."""
    from rich.console import Console

    plain = Console(width=_PIPE_WIDTH, color_system=None, markup=False, highlight=False, emoji=False)
    with plain.capture() as capture:
        plain.print(renderable)
    return "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines())
