"""Manifest.toml, or Project.toml before there is one."""

import posixpath
import re
from typing import Any

import msgspec

from cudawizard_steps.catalog.frameworks import Profile
from cudawizard_steps.host.base import Host
from cudawizard_steps.model.frameworks import Framework
from cudawizard_steps.model.versions import numbers, shorten
from cudawizard_steps.projects.reading import malformed, read_toml

_MANIFEST = re.compile(r"(Julia)?Manifest(?:-v(\d+\.\d+))?\.toml")


class _Entry(msgspec.Struct):
    version: str = ""


class _Project(msgspec.Struct):
    deps: dict[str, str] = {}


def find_julia(host: Host, folder: str, profile: Profile) -> Framework | None:
    if not profile.packages:
        return None
    names = filter(None, map(_MANIFEST.fullmatch, host.list_directory(folder)))
    if manifest := max(names, key=lambda name: (numbers(name[2] or ""), bool(name[1])), default=None):
        path = posixpath.join(folder, manifest[0])
        document = read_toml(host, path, dict[str, Any]) or {}
        packages = document.get("deps", document)  # Before Julia 1.7 they stood at the top level.
        if not isinstance(packages, dict):
            raise malformed(path, "deps is not a table")
        for name in profile.packages:
            if name in packages:
                version, core = (_version(path, packages, package) for package in (name, profile.core))
                return Framework(profile.name, version, found_in=path, core=core)
    path = posixpath.join(folder, "Project.toml")
    project = read_toml(host, path, _Project)
    return Framework(profile.name, found_in=path) if project and set(profile.packages) & set(project.deps) else None


def _version(path: str, packages: dict[str, Any], name: str | None) -> str | None:
    try:
        entries = msgspec.convert(packages.get(name or "", []), list[_Entry])
    except msgspec.ValidationError as error:
        raise malformed(path, f"the entry of {name} is not as Julia writes it ({error})") from error
    if not (entries and entries[0].version):
        return None
    if not numbers(entries[0].version):
        raise malformed(path, f"the version of {name} is {entries[0].version[:40]!r}")
    return shorten(entries[0].version, 3)
