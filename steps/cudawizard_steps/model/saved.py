"""Opens the JSON of a plan or a snapshot, and says what a text is when it is not the one that was asked for."""

import re
from typing import Any, Literal

import msgspec

from cudawizard_steps.errors import BadInput

Kind = Literal["plan", "snapshot"]

MAKE_AGAIN: dict[Kind, str] = {
    "plan": "Make a new one with `cudawizard plan --format json`.",
    "snapshot": "Make it again on that machine with `cudawizard snapshot -o FILE`, and copy it whole.",
}
_USE: dict[Kind, str] = {
    "plan": "A plan goes to `cudawizard apply`.",
    "snapshot": "A snapshot goes to --machine.",
}
_FENCE = re.compile(r"\A```\w*|```\Z")  # Copied out of a ticket or a chat.


def open_saved(text: str, name: str, kind: Kind) -> dict[str, Any]:
    text = _FENCE.sub("", text.strip()).strip()
    if not text.startswith("{"):
        raise _not_a(kind, name, "it is not a JSON object" if text else "it is empty")
    try:
        document: dict[str, Any] = msgspec.json.decode(text)
    except (msgspec.MsgspecError, RecursionError, ValueError) as error:
        raise damaged(kind, name, error) from error
    if (found := _kind_of(document)) != kind:
        raise _not_a(kind, name, f"it is a {found}", _USE[found]) if found else _not_a(kind, name, "it is other JSON")
    if isinstance(document.get("schema"), int) and document["schema"] > 1:
        raise BadInput(f"bad-{kind}", f"{name} was written by a later cudawizard.", hint="Upgrade cudawizard.")
    return document


def damaged(kind: Kind, name: str, error: Exception) -> BadInput:
    return BadInput(f"bad-{kind}", f"{name} is not a whole, sound {kind}: {str(error)[:200]}.", hint=MAKE_AGAIN[kind])


def _kind_of(document: dict[str, Any]) -> Kind | None:
    if document.get("kind") == "snapshot":
        return "snapshot"
    return "plan" if {"schema", "request", "steps"} <= document.keys() else None


def _not_a(kind: Kind, name: str, cause: str, hint: str = "") -> BadInput:
    return BadInput(f"bad-{kind}", f"{name} is not a cudawizard {kind}: {cause}.", hint=hint or MAKE_AGAIN[kind])
