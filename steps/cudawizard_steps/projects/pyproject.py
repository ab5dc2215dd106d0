"""pyproject.toml, in the standard form and in Poetry's."""

import re
from collections.abc import Iterator
from typing import Any

from cudawizard_steps.host.base import Host
from cudawizard_steps.projects.inventory import Inventory, PythonPackage, best_first, index_builds, normalise
from cudawizard_steps.projects.reading import malformed, read_toml
from cudawizard_steps.projects.specifiers import parse_requirement, wished_package


def read_pyproject(host: Host, path: str) -> Inventory:
    document = read_toml(host, path, dict[str, Any]) or {}
    poetry, uv = _table(document, "tool", "poetry"), _table(document, "tool", "uv")
    try:
        packages = best_first(filter(None, (*_standard_packages(document), *_poetry_packages(poetry))))
    except ValueError as error:
        raise malformed(path, f"a dependency {error}") from error
    # Of several indexes, each serves an extra or a system, and the lock file tells which.
    builds = index_builds(repr([uv.get("index"), uv.get("index-url"), uv.get("extra-index-url"), poetry.get("source")]))
    return Inventory(path, packages, builds[0] if len(builds) == 1 else None)


def _standard_packages(document: dict[str, Any]) -> Iterator[PythonPackage | None]:
    project = _table(document, "project")
    groups = [*_table(project, "optional-dependencies").values(), *_table(document, "dependency-groups").values()]
    return (parse_requirement(text) for group in (project.get("dependencies"), *groups) for text in _strings(group))


def _poetry_packages(poetry: dict[str, Any]) -> Iterator[PythonPackage | None]:
    for table in (poetry, *(_table(poetry, "group", name) for name in _table(poetry, "group"))):
        for name, wishes in _table(table, "dependencies").items():
            for wish in wishes if isinstance(wishes, list) else [wishes]:
                yield _poetry_package(name, wish if isinstance(wish, dict) else {"version": wish})


def _poetry_package(name: str, wish: dict[str, Any]) -> PythonPackage | None:
    extras = tuple(map(normalise, _strings(wish.get("extras"))))
    marker = f"sys_platform == '{wish['platform']}'" if "platform" in wish else wish.get("markers", "")
    address = f"@ {wish['url']}" if "url" in wish else ""
    package = parse_requirement(f"{name}[{','.join(extras)}]{address}; {marker}")
    if package is None or address:
        return package
    version = str(wish.get("version", "")).strip()
    if ranged := re.fullmatch(r"(?:~|\^(?=0\.))(\d+\.\d+)[\d.]*", version):
        version = ranged[1]
    return wished_package(name, re.sub(r"^=?(?= ?\d)", "==", version), extras)


def _table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document[key] if isinstance(document.get(key), dict) else {}
    return document


def _strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
