"""Recognises a framework among Python packages."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from cudawizard_steps.catalog.frameworks import Profile, PythonRules
from cudawizard_steps.frameworks.names import build_in
from cudawizard_steps.host.base import Host
from cudawizard_steps.model.frameworks import Framework
from cudawizard_steps.model.versions import numbers, shorten
from cudawizard_steps.projects.inventory import Inventory, PythonPackage
from cudawizard_steps.projects.locks import read_lock
from cudawizard_steps.projects.pyproject import read_pyproject
from cudawizard_steps.projects.requirements import read_requirements

_NOT_FOR_CUDA = re.compile(r"cpu|mac|rocm")


def declared_inventories(host: Host, folder: str) -> list[Inventory]:
    """The most exact first."""
    names = host.list_directory(folder)
    requirements = [name for name in names if fnmatchcase(name, "requirements*.txt")]
    requirements.sort(key=lambda name: (bool(_NOT_FOR_CUDA.search(name)), len(name)))
    return [
        *(read_lock(host, posixpath.join(folder, name)) for name in ("uv.lock", "poetry.lock") if name in names),
        *(read_requirements(host, posixpath.join(folder, name)) for name in requirements),
        *([read_pyproject(host, posixpath.join(folder, "pyproject.toml"))] if "pyproject.toml" in names else []),
    ]


def recognise(inventory: Inventory, profile: Profile) -> Framework | None:
    rules = profile.python
    if rules is None:
        return None
    named = _packages(inventory, rules.packages)
    if not (named or _packages(inventory, rules.implied_by)):
        return None
    signs = _signs(inventory)
    variant = next((rule.name for rule in rules.variants if not rule.when or _matching(signs, rule.when)), None)
    version = next(filter(None, (_version(package, profile) for package in named)), None)
    build = _build(inventory, rules, signs)
    if profile.core:
        return Framework(profile.name, None, variant, inventory.source, build, core=version)
    return Framework(profile.name, version, variant, inventory.source, build)


def _packages(inventory: Inventory, patterns: Sequence[str]) -> list[PythonPackage]:
    return [package for pattern in patterns for package in inventory.packages if fnmatchcase(package.name, pattern)]


def _signs(inventory: Inventory) -> list[str]:
    signs = [f"index+{inventory.index}"] if inventory.index else []
    first = {package.name: package for package in reversed(inventory.packages)}
    for package in inventory.packages:
        signs += [package.name, *(f"{package.name}:{extra}" for extra in package.extras)]
    return signs + [f"{package.name}+{package.local}" for package in first.values() if package.local]


def _matching(signs: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [sign for pattern in patterns for sign in signs if fnmatchcase(sign, pattern)]


def _version(package: PythonPackage, profile: Profile) -> str | None:
    """A ceiling stands for the newest release under it that the table names."""
    if package.version or not package.below:
        return package.version
    known = [end for build in profile.builds for end in build.versions or build.core or ()]
    under = [end for end in known if (*numbers(end), 0, 0)[:3] < (*numbers(package.below), 0, 0)[:3]]
    return None if under == known else max(under, key=numbers, default=None)


def _build(inventory: Inventory, rules: PythonRules, signs: Sequence[str]) -> str | None:
    named = (build_in(sign) for sign in _matching(signs, rules.build_from))
    pinned = (shorten(package.version or "", 2) for package in _packages(inventory, rules.build_is_version_of))
    absent = "cpu" if rules.cpu_without_build and inventory.complete else None
    return next(filter(None, (*named, *pinned)), absent)
