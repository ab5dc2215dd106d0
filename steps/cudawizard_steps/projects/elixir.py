"""mix.lock, or mix.exs before there is one."""

import posixpath
import re

from cudawizard_steps.catalog.frameworks import Profile
from cudawizard_steps.host.base import Host
from cudawizard_steps.model.frameworks import Framework
from cudawizard_steps.model.versions import shorten
from cudawizard_steps.projects.reading import malformed, read_text

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*"?)|#[^\n]*')
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\\n]|\\.)*"|[\[\]{}"]')
_CLOSER = {"{": "}", "[": "]"}


def find_elixir(host: Host, folder: str, profile: Profile) -> Framework | None:
    path = posixpath.join(folder, "mix.lock")
    if lock := _code(host, path):
        _check_shape(path, lock)
        version, core = (_locked(path, lock, name) for name in (profile.name, profile.core or ""))
        if version is not None:
            return Framework(profile.name, version or None, found_in=path, core=core or None)
    path = posixpath.join(folder, "mix.exs")
    if wish := re.search(
        rf'\{{\s*:{profile.name}\s*,\s*(?:"\s*(~>|==)?\s*(\d+\.\d+\.\d+)(?:-[\w.]+)?\s*")?', _code(host, path)
    ):
        version = shorten(wish[2], 2 if wish[1] == "~>" else 3) if wish[2] else None
        return Framework(profile.name, version, found_in=path)
    return None


def _code(host: Host, path: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or "", read_text(host, path) or "").rstrip()


def _locked(path: str, lock: str, name: str) -> str | None:
    """Empty for a package that comes from git."""
    entry = re.search(rf'(?:"{name}"|(?<![\w"]){name})\s*(?::|=>)\s*\{{\s*:(\w+)\s*,(?:[^,]*,\s*"([^"]*)")?', lock)
    if entry is None or entry[1] != "hex":
        return entry and ""
    if not re.match(r"\d{1,6}\.\d{1,6}\.\d{1,6}(?!\d)", entry[2] or "", re.ASCII):
        raise malformed(path, f"line {_line(lock, entry.start())} gives {name} no version")
    return shorten(entry[2], 3)


def _check_shape(path: str, lock: str) -> None:
    if not lock.lstrip().startswith("%{"):
        raise malformed(path, "it does not start with %{, as the map that Mix writes does")
    opened: list[re.Match[str]] = []
    for token in _STRING_OR_BRACKET.finditer(lock):
        if token[0] == '"':
            raise malformed(path, f"a string on line {_line(lock, token.start())} is never closed")
        if token[0] in _CLOSER:
            opened.append(token)
        elif token[0] in ("}", "]") and (not opened or _CLOSER[opened.pop()[0]] != token[0]):
            raise malformed(path, f"the {token[0]} on line {_line(lock, token.start())} closes nothing")
    if opened:
        raise malformed(path, f"the {opened[-1][0]} on line {_line(lock, opened[-1].start())} is never closed")


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
