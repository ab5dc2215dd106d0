"""The installed command. It settles how Python imports, and only then imports the rest."""

import os
import sys

_PACKAGE = os.path.dirname(os.path.abspath(__file__))


def main() -> int:
    _search_the_working_folder_last()
    if os.geteuid() == 0:
        _leave_a_users_installation_theirs()
    from cudawizard import cli

    return cli.main()


def _search_the_working_folder_last() -> None:
    """`PYTHONPATH=$PYTHONPATH:...` often names it by accident, and a project's json.py would then replace Python's."""
    if not _is_working_folder(os.path.dirname(_PACKAGE)):
        sys.path.sort(key=_is_working_folder)


def _is_working_folder(path: str) -> bool:
    try:
        return os.path.samefile(path or os.curdir, os.curdir)
    except OSError:
        return False


def _leave_a_users_installation_theirs() -> None:
    """Root's bytecode in it would keep the user from upgrading or removing it."""
    owner = os.stat(_PACKAGE)
    if owner.st_uid == 0:
        return
    sys.dont_write_bytecode = True
    cache = os.path.join(_PACKAGE, "__pycache__")  # Written for this very module, before it could object.
    try:
        for path in (cache, *(entry.path for entry in os.scandir(cache))):
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
    except OSError:  # Where root cannot write, it has left nothing.
        return
