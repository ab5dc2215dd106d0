"""A user's own files, to look at."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from cudawizard_steps.errors import Refusal
from cudawizard_steps.host.as_user import is_read_only, read_file
from cudawizard_steps.host.user import User


class Home(NamedTuple):
    user: User
    environ: Mapping[str, str]
    read: Callable[[str], str | None]  # None: no such file.
    is_read_only: Callable[[str], bool]


def real_home(user: User, environ: Mapping[str, str]) -> Home:
    return Home(user, environ, partial(read_own, user), partial(is_read_only, user))


def read_own(user: User, path: str) -> str | None:
    try:
        return read_file(user, path)
    except OSError as error:
        hint = 'Cure that, or do without a file: `eval "$(cudawizard env)"`.'
        raise Refusal("cannot-read", f"Cannot read {path}: {error.strerror}.", hint=hint) from error
