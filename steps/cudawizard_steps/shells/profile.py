"""The marked lines by which a user's profile loads our files."""

import re
from collections.abc import Collection

from cudawizard_steps.plan.undo_lines import needs_a_command
from cudawizard_steps.shells.places import Target

MARK = "# added by cudawizard"
BY_DOCTOR = " doctor"
# The mark remembers what else adding the line did, so that removing it can undo that too.
_NEW_FILE, _LINE_BREAK = ", with this file", ", with a line break"
_MARKED = re.compile(
    rf"^[^\n]*{MARK}(?P<by>{BY_DOCTOR})?(?P<note>{_NEW_FILE}|{_LINE_BREAK})?[ \t\r]*(?:\n|\Z)", re.MULTILINE
)


def loads(profile: str | None, target: Target, after: Collection[str] = ()) -> bool:
    """Whether it has the target's line, with no later line that holds one of the words in `after`."""
    for line in map(str.strip, reversed((profile or "").split("\n"))):
        if line.startswith(target.line):
            return True
        if not line.startswith("#") and any(re.search(rf"(?<![\w${{]){re.escape(word)}\b", line) for word in after):
            break
    return False


def with_line(profile: str | None, target: Target, by: str = "") -> str:
    line = f"{target.line}  {MARK}{by}"
    if profile is None:
        return f"{line}{_NEW_FILE}\n"
    # After a backslash, the line would become part of the user's last command.
    if profile and (not profile.endswith("\n") or profile.endswith("\\\n")):
        return f"{profile}\n{line}{_LINE_BREAK}\n"
    return f"{profile}{line}\n"


def without_lines(profile: str | None, *, doctors_too: bool) -> str | None:
    for marked in reversed(list(_MARKED.finditer(profile or ""))):
        if profile is None or (marked["by"] and not doctors_too):
            continue
        before, after = profile[: marked.start()], profile[marked.end() :]
        if needs_a_command(before):
            continue
        if marked["note"] == _NEW_FILE and not (before or after):
            return None
        profile = before.removesuffix("\n") if marked["note"] == _LINE_BREAK and not after else before + after
    return profile
