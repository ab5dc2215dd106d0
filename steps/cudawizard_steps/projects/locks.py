"""uv.lock and poetry.lock."""

import re

import msgspec

from cudawizard_steps.host.base import Host
from cudawizard_steps.projects.inventory import Inventory, best_first, exact_package, index_builds
from cudawizard_steps.projects.reading import malformed, read_toml


class _Locked(msgspec.Struct):
    name: str
    version: str | None = None  # uv leaves it out for a project whose version is dynamic.
    source: dict[str, object] = {}


class _Lock(msgspec.Struct):
    package: list[_Locked] = []


def read_lock(host: Host, path: str) -> Inventory:
    packages = []
    for locked in (read_toml(host, path, _Lock) or _Lock()).package:
        if locked.version is not None and not re.match(r"v?\d", locked.version):
            raise malformed(path, f"the version of {locked.name} is {locked.version[:40]!r}")
        build = next(iter(index_builds(repr(locked.source))), None)
        packages.append(exact_package(locked.name, locked.version or "", build))
    return Inventory(path, best_first(packages), complete=True)
