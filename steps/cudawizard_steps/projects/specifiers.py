"""One Python requirement, such as `jax[cuda12]>=0.4,<0.6; sys_platform == "linux"` or the address of a wheel."""

import re
from urllib.parse import unquote

from msgspec.structs import replace

from cudawizard_steps.projects.inventory import PythonPackage, exact_package, normalise

_REQUIREMENT = re.compile(
    r"""(?P<name>[A-Za-z0-9][\w.-]*) \ ? (?: \[ (?P<extras>[^\]]*) \] )? \ ?
        (?: @ .+ | \(? \ ? (?P<clauses> (?: (?:===?|[~!<>]=|[<>]) \ ? [^\ ,()<>=~]+ [\ ,]* )* ) \)? )""",
    re.VERBOSE,
)
_CLAUSE = re.compile(r"(===?|~=|<=|<) ?v?(\d{1,6}(?:\.\d{1,6}){0,3})[\w.*]*(?:\+([\w.]+))?", re.ASCII)
_WHEEL = re.compile(r"(?:^|[/ @])([\w.]+)-(\d[\w.+]*)-[\w.-]+\.whl\b")
_OPTION_OR_PLACE = re.compile(r"[-./~$]|[\w+]+:|[\w.-]+/")
_OTHER_SYSTEM = re.compile(r"""== ?["'](darwin|win32|windows|nt)["']|!= ?["']linux["']""", re.IGNORECASE)
_LONGEST = 2000


def parse_requirement(text: str) -> PythonPackage | None:
    """None for one that names no package, or is for another system. Raises ValueError for what is no requirement."""
    wish, _, marker = (part.strip() for part in " ".join(text.split()).partition(";"))
    if all(map(_OTHER_SYSTEM.search, re.split(r"\bor\b", marker))):
        return None
    shape = _REQUIREMENT.fullmatch(wish) if len(wish) <= _LONGEST else None
    extras = tuple(map(normalise, re.findall(r"[\w.-]+", (shape and shape["extras"]) or "")))
    if wheel := _WHEEL.search(unquote(wish[:_LONGEST])):
        return replace(exact_package(wheel[1], wheel[2]), extras=extras)
    if shape:
        return wished_package(shape["name"], shape["clauses"] or "", extras)
    if _OPTION_OR_PLACE.match(wish):
        return None
    raise ValueError(f"is not a requirement: {text[:60]!r}")


def wished_package(name: str, clauses: str, extras: tuple[str, ...]) -> PythonPackage:
    """A floor alone says nothing of the version that an install would bring."""
    version, local, below = None, "", None
    for operator, number, suffix in _CLAUSE.findall(clauses):
        if operator == "<":
            below = number
        elif operator != "~=":
            version, local = number, suffix
        elif number.count(".") >= 2:
            version = number.rpartition(".")[0]
    return PythonPackage(normalise(name), version, local, extras, below)
