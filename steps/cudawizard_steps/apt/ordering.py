"""Debian's order of versions (Policy 5.6.12), for the planner, which may not call dpkg."""

import re
from functools import lru_cache

_Part = tuple[tuple[tuple[int, ...], int], ...]
_RUNS = re.compile(r"(\D*)(\d*)", re.ASCII)
_END = ((0,), 0)


@lru_cache(maxsize=4096)  # The packages of one release share a few versions.
def version_key(version: str) -> tuple[int, _Part, _Part]:
    epoch, colon, rest = version.partition(":")
    if not (colon and epoch.isdecimal()):
        epoch, rest = "0", version
    upstream, dash, revision = rest.rpartition("-")
    return int(epoch), _part(upstream if dash else revision), _part(revision if dash else "")


def _part(text: str) -> _Part:
    runs = [((*map(_weight, words), 0), int(digits or 0)) for words, digits in _RUNS.findall(text) if words or digits]
    # The end sorts after a tilde and before anything else, and an empty part equals "0".
    return (*(runs or [_END]), _END)


def _weight(character: str) -> int:
    if character == "~":
        return -1
    return ord(character) if character.isalpha() else ord(character) + 256
