"""Where each shell keeps its profile, and where our file goes."""

import posixpath
from collections.abc import Mapping
from typing import get_args

from msgspec.structs import replace

from cudawizard_steps.host.user import User
from cudawizard_steps.model.environment import Shell
from cudawizard_steps.model.record import Record
from cudawizard_steps.shells.code import quote

SHELLS: tuple[Shell, ...] = get_args(Shell)


class Target(Record):
    """One managed file, and the profile whose one line loads it."""

    shell: Shell
    managed: str
    profile: str
    line: str
    activate: str  # The command that makes it count in a shell that is already open.
    fixes: str | None = None  # The file of `doctor --fix` that the same profile loads.


def login_shell(user: User) -> Shell:
    return next((shell for shell in SHELLS if shell == posixpath.basename(user.shell)), "bash")


def config_folder(user: User, environ: Mapping[str, str]) -> str:
    return _folder(environ, "XDG_CONFIG_HOME") or posixpath.join(user.home, ".config")


def zsh_folder(user: User, environ: Mapping[str, str]) -> str:
    return _folder(environ, "ZDOTDIR") or user.home


def shell_target(user: User, environ: Mapping[str, str], shell: Shell) -> Target:
    return replace(_target(user, environ, shell, "env"), fixes=fixes_target(user, environ, shell).managed)


def fixes_target(user: User, environ: Mapping[str, str], shell: Shell) -> Target:
    return _target(user, environ, shell, "fixes")


def _target(user: User, environ: Mapping[str, str], shell: Shell, stem: str) -> Target:
    config = config_folder(user, environ)
    managed = posixpath.join(config, "cudawizard", f"{stem}.{shell}")
    # Through $HOME, the line still works in dotfiles that are shared between machines.
    inside = managed.removeprefix(user.home.rstrip("/") + "/")
    path, short = (("" if inside == managed else home) + quote(inside, shell) for home in ('"$HOME"/', "~/"))
    if shell == "fish":
        profile, line = posixpath.join(config, "fish/config.fish"), f"if test -f {path}; source {path}; end"
    else:
        folder, name = (zsh_folder(user, environ), ".zshrc") if shell == "zsh" else (user.home, ".bashrc")
        profile, line = posixpath.join(folder, name), f"if [ -f {path} ]; then . {path}; fi"
    return Target(shell, managed, profile, line, f"source {short}")


def direnv_target(folder: str) -> Target:
    """direnv runs bash, whatever the user's shell."""
    name = ".envrc.cudawizard"
    line = f"watch_file {name}; if [ -f {name} ]; then . ./{name}; fi"
    return Target(
        "bash",
        posixpath.join(folder, name),
        posixpath.join(folder, ".envrc"),
        line,
        f"direnv allow {quote(folder, 'bash')}",
    )


def _folder(environ: Mapping[str, str], name: str) -> str | None:
    return environ[name] if environ.get(name, "").startswith("/") else None
