"""Reads a file that the user names, however their editor or shell saved it."""

import json
import sys

from cudawizard_steps.errors import BadInput
from cudawizard_steps.model.words import size

MOST_JSON_BYTES = 20 * 10**6

# What is often given in place of text: how it starts, what it is, and the next step.
_NOT_TEXT = (
    ((b"\x1f\x8b",), "compressed", "Unpack it first, with gunzip."),
    ((b"\xfd7zXZ",), "compressed", "Unpack it first, with unxz."),
    ((b"\x28\xb5\x2f\xfd",), "compressed", "Unpack it first, with unzstd."),
    ((b"BZh9",), "compressed", "Unpack it first, with bunzip2."),
    ((b"PK\x03\x04",), "compressed", "Unpack it first, with unzip."),
    ((b"\x89PNG", b"\xff\xd8\xff"), "a picture", "Give the text itself, not a screenshot."),
    ((b"%PDF-",), "a PDF", "Give the text itself."),
    ((b"\x7fELF",), "a program", "Give what it prints."),
)


def require_text(start: bytes, name: str, slug: str) -> None:
    for marks, what, hint in _NOT_TEXT:
        if start.startswith(marks):
            raise BadInput(slug, f"{name} is {what}.", hint=hint)


def encoding_of(start: bytes) -> str:
    """By its byte order mark, or where its zeros stand. PowerShell's `>` writes UTF-16."""
    return json.detect_encoding(start)


def read_json_text(path: str) -> str:
    """`-` is standard input."""
    if path == "-" and sys.stdin is None:
        raise BadInput("cannot-read", "Standard input is closed.", hint="Name the file.")
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(MOST_JSON_BYTES + 1)
    except OSError as error:
        message = f"Cannot read {path or repr(path)}: {error.strerror}."
        raise BadInput("cannot-read", message, hint="Check the path.") from error
    require_text(content, path, "cannot-read")
    if len(content) > MOST_JSON_BYTES:
        message = f"{path} is larger than {size(MOST_JSON_BYTES)}."
        raise BadInput("too-large", message, hint="Check that it is the right file.")
    return content.decode(encoding_of(content), errors="replace")
