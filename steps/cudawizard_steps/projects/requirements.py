"""pip's requirements files, with the files that they include."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from cudawizard_steps.host.base import Host
from cudawizard_steps.projects.inventory import Inventory, PythonPackage, best_first, index_builds
from cudawizard_steps.projects.reading import malformed, read_text
from cudawizard_steps.projects.specifiers import parse_requirement

_INCLUDE = re.compile(r"(?:-r|--requirement|(?P<constraints>-c|--constraint))[ =]*(?P<name>.+)")
_COMMENT_OR_CONTINUATION = re.compile(r"(?<!\S)#.*|\\[ \t]*$", re.MULTILINE)
_MOST_FILES = 100
_MOST_LINES = 20_000


class _Line(NamedTuple):
    file: str
    number: int
    text: str
    constrains: bool  # It gives a version to a package that is asked for elsewhere, and asks for none.


def read_requirements(host: Host, path: str) -> Inventory:
    lines = list(islice(_lines(host, path, set(), constrains=False), _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        raise malformed(path, f"it has more than {_MOST_LINES} requirements")
    packages = [(package, line.constrains) for line in lines if (package := _package(line))]
    asked_for = {package.name for package, constrains in packages if not constrains}
    builds = index_builds("\n".join(line.text for line in lines if line.text.startswith("-")))
    return Inventory(path, best_first(p for p, _ in packages if p.name in asked_for), next(iter(builds), None))


def _package(line: _Line) -> PythonPackage | None:
    try:
        return parse_requirement(line.text.partition(" -")[0])  # pip takes no index from a requirement's own line.
    except ValueError as error:
        raise malformed(line.file, f"line {line.number} {error}") from error


def _lines(host: Host, path: str, seen: set[str], *, constrains: bool) -> Iterator[_Line]:
    if (real := host.resolve(path)) in seen:
        return
    seen.add(real)
    if len(seen) > _MOST_FILES:
        raise malformed(path, f"more than {_MOST_FILES} files include one another")
    number = 1
    for joined in re.split(r"(?<!\\)\n", read_text(host, path) or ""):
        text = " ".join(_COMMENT_OR_CONTINUATION.sub("", joined).split())
        include = _INCLUDE.fullmatch(text)
        if include and not re.search(r"://|\$", include["name"]):  # An address is not fetched, nor a variable filled.
            other = posixpath.join(posixpath.dirname(path), include["name"].strip("'\""))
            if not host.exists(other):
                raise malformed(path, f"line {number} includes {include['name'][:60]}, which is not there")
            yield from _lines(host, other, seen, constrains=constrains or bool(include["constraints"]))
        elif text:
            yield _Line(path, number, text, constrains)
        number += joined.count("\n") + 1
