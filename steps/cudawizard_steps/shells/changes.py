"""`--write` and `--remove`: prepared first, so that the diff can be shown, and then applied."""

import difflib
import posixpath
import re
from collections.abc import Sequence

from cudawizard_steps.errors import Refusal, WizardError
from cudawizard_steps.host.as_user import is_read_only, read_file, remove_empty_folder, write_file
from cudawizard_steps.host.user import User
from cudawizard_steps.model.environment import Environment
from cudawizard_steps.model.frameworks import Advice
from cudawizard_steps.model.record import Record
from cudawizard_steps.shells.code import shell_code
from cudawizard_steps.shells.places import Target

MARK = "# added by cudawizard"
# The mark remembers what else adding the line did, so that removing it can undo that too.
_NEW_FILE, _LINE_BREAK = ", with this file", ", with a line break"
_MARKED = re.compile(rf"^[^\n]*{MARK}(?P<note>{_NEW_FILE}|{_LINE_BREAK})?[ \t\r]*(?:\n|\Z)", re.MULTILINE)
_HEADER = "# Written by cudawizard: `cudawizard env --write` replaces this file, and `--remove` deletes it.\n"


class FileChange(Record):
    path: str
    before: str | None  # None: no file.
    after: str | None

    @property
    def diff(self) -> str:
        """With no context: the neighbouring lines of a profile often hold tokens, and the screen may be shared."""
        sides = (self.before, self.after)
        before, after = ((text or "").encode(errors="replace").decode().splitlines() for text in sides)
        old, new = ("/dev/null" if text is None else self.path for text in sides)
        return "\n".join(difflib.unified_diff(before, after, old, new, n=0, lineterm=""))


class Changes(Record):
    files: tuple[FileChange, ...] = ()  # In an order that leaves a working profile after each.
    by_hand: tuple[Advice, ...] = ()  # What a read-only profile leaves to the user.

    @property
    def diff(self) -> str:
        return "\n".join(change.diff for change in self.files)


def prepare_write(user: User, target: Target, environment: Environment) -> Changes:
    managed, profile = _read(user, target.managed), _read(user, target.profile)
    if managed and not managed.startswith(_HEADER[:24]):
        raise Refusal("not-ours", f"{target.managed} was not written by cudawizard.", hint="Move it away first.")
    files = [FileChange(target.managed, managed, _managed_text(target, environment))]
    by_hand = []
    if "\0" in (profile or ""):
        message = f"{target.profile} is not text that a shell can read. It may have been saved as UTF-16."
        raise Refusal("cannot-read", message, hint="Save it as UTF-8, and try again.")
    if not any(line.strip().startswith(target.line) for line in (profile or "").split("\n")):
        if is_read_only(user, target.profile):
            text = f"{target.profile} is read-only and was left alone. Add this line wherever it is maintained."
            by_hand.append(Advice("Your shell", text, target.line))
        else:
            files.append(FileChange(target.profile, profile, _with_line(_without_line(profile), target.line)))
    changed = tuple(change for change in files if change.before != change.after)
    if any(change.path == target.managed for change in changed) and is_read_only(user, target.managed):
        hint = 'Make it writable, or do without a file: eval "$(cudawizard env)".'
        raise Refusal("cannot-write", f"Cannot write {target.managed}: it, or its folder, is read-only.", hint=hint)
    return Changes(changed, tuple(by_hand))


def prepare_remove(user: User, targets: Sequence[Target]) -> Changes:
    files, by_hand = [], []
    for target in targets:
        managed, profile = _read(user, target.managed), _read(user, target.profile)
        if (restored := _without_line(profile)) != profile:
            if is_read_only(user, target.profile):
                text = f"{target.profile} is read-only and was left alone. This line in it now does nothing."
                by_hand.append(Advice("Your shell", text, target.line))
            else:
                files.append(FileChange(target.profile, profile, restored))
        if managed and managed.startswith(_HEADER[:24]):
            files.append(FileChange(target.managed, managed, None))
    return Changes(tuple(files), tuple(by_hand))


def apply_changes(user: User, changes: Changes) -> None:
    for change in changes.files:
        if _read(user, change.path) != change.before:
            raise Refusal("file-changed", f"{change.path} was edited after the diff was made.", hint="Try again.")
    for change in changes.files:
        try:
            write_file(user, change.path, change.after)
        except OSError as error:
            message = f"Cannot write {change.path}: {error.strerror}. It is unchanged."
            raise WizardError("cannot-write", message, hint="Cure that and try again.") from error
        if change.after is None and posixpath.basename(folder := posixpath.dirname(change.path)) == "cudawizard":
            remove_empty_folder(user, folder)


def is_written(user: User, target: Target, environment: Environment) -> bool:
    """Whether a new terminal will have these variables."""
    try:
        return prepare_write(user, target, environment) == Changes()
    except Refusal:
        return False


def _managed_text(target: Target, environment: Environment) -> str:
    return f"{_HEADER}\n{shell_code(environment, target.shell, reasons=True)}"


def _read(user: User, path: str) -> str | None:
    try:
        return read_file(user, path)
    except OSError as error:
        hint = 'Cure that, or do without a file: eval "$(cudawizard env)".'
        raise Refusal("cannot-read", f"Cannot read {path}: {error.strerror}.", hint=hint) from error


def _with_line(profile: str | None, line: str) -> str:
    if profile is None:
        return f"{line}  {MARK}{_NEW_FILE}\n"
    # After a backslash, the line would become part of the user's last command.
    if profile and (not profile.endswith("\n") or profile.endswith("\\\n")):
        return f"{profile}\n{line}  {MARK}{_LINE_BREAK}\n"
    return f"{profile}{line}  {MARK}\n"


def _without_line(profile: str | None) -> str | None:
    while profile and (marked := _MARKED.search(profile)):
        before, after = profile[: marked.start()], profile[marked.end() :]
        if marked["note"] == _NEW_FILE and not (before or after):
            return None
        profile = before.removesuffix("\n") if marked["note"] == _LINE_BREAK and not after else before + after
    return profile
