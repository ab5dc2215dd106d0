"""Starts one of our own modules in a new interpreter."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec

_OURS = ("cudawizard_steps", "cudawizard_assets")
_DEPENDENCIES = ("msgspec", "typing_extensions", "pynvml", *(["tomli"] if sys.version_info < (3, 11) else []))


def python_child(module: str) -> list[str]:
    """The argv that calls `module.main()` with the very code that is running now.

    The child ignores the working folder and PYTHONPATH, and writes no bytecode: as root it would leave root's files in
    the user's home. The folders are named because root does not see the user's site-packages.
    """
    code = f"import sys; sys.path += {_import_folders()!r}; from {module} import main; main()"
    return [sys.executable, "-I", "-S", "-B", "-c", code]


def _import_folders() -> list[str]:
    """A project's own pynvml.py must not bring the project to root, so PYTHONPATH is only a last resort."""
    ours = [folder for name in _OURS if (folder := _folder_of(find_spec(name)))]
    others = [os.path.abspath(entry) for entry in sys.path if not _is_among(entry, [os.curdir])]
    added = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    search = list(dict.fromkeys([*ours, *sorted(others, key=lambda folder: _is_among(folder, added))]))
    needed = {*ours, *(_folder_of(PathFinder.find_spec(name, search)) for name in _DEPENDENCIES)}
    return [folder for folder in search if folder in needed]


def _is_among(folder: str, folders: list[str]) -> bool:
    return any(_identity(folder) == _identity(other) for other in folders)


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        status = os.stat(folder or os.curdir)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _folder_of(spec: ModuleSpec | None) -> str | None:
    if spec is None or spec.origin is None:
        return None
    folder = os.path.dirname(os.path.abspath(spec.origin))
    return os.path.dirname(folder) if spec.submodule_search_locations else folder
