"""The Python packages that a lock file, a list of requirements or an environment names."""

import re
from collections.abc import Iterable

from cudawizard_steps.model.record import Record
from cudawizard_steps.model.versions import numbers, shorten

_INDEX = re.compile(r"/whl/(?:nightly/|test/)?(cu\d+|cpu)\b")


class PythonPackage(Record):
    name: str
    version: str | None = None
    local: str = ""  # What follows + in its version.
    extras: tuple[str, ...] = ()
    below: str | None = None


class Inventory(Record):
    source: str
    packages: tuple[PythonPackage, ...]
    index: str | None = None  # The build that its package index serves, such as "cu126".
    complete: bool = False  # Dependencies are listed too, so that an absence means something.


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def exact_package(name: str, version: str, index: str | None = None) -> PythonPackage:
    public, _, local = version.partition("+")
    return PythonPackage(normalise(name), shorten(public, 3) or None, local or index or "")


def index_builds(text: str) -> list[str]:
    """The builds that the addresses in a text serve. One for a GPU comes first, as pip would prefer it."""
    return sorted(set(_INDEX.findall(text)), reverse=True)


def best_first(packages: Iterable[PythonPackage]) -> tuple[PythonPackage, ...]:
    """A project for several systems or Pythons lists a package more than once. The newest for a GPU comes first."""

    def merit(package: PythonPackage) -> tuple[object, ...]:
        return package.local.startswith("cu"), package.local != "cpu", numbers(package.version or "")

    return tuple(sorted(packages, key=merit, reverse=True))
