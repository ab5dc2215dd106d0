"""The way back for a file in the user's home that has changed since the run."""

import posixpath
import re

from cudawizard_steps.model.actions import Action, FileState, RestoreFile, WriteFile
from cudawizard_steps.model.plan import Step
from cudawizard_steps.plan.steps import step


def is_profile_added_to(path: str, before: FileState, left: FileState) -> bool:
    """Not one of our own files, whose lines depend on each other."""
    is_ours = posixpath.basename(posixpath.dirname(path)) == "cudawizard"
    return not is_ours and left.content is not None and left.content.startswith(before.content or b"")


def is_remnant(before: FileState, left: FileState, now: FileState) -> bool:
    """The run made the file, and it has only lost lines since, as when `env --write` takes a variable over."""
    return before == FileState() and now.content is not None and set(_lines(now)) <= set(_lines(left))


def lines_out(path: str, before: FileState, left: FileState, now: FileState) -> list[Step]:
    """A line that the user has changed is theirs, and stays."""
    earlier, lines = _lines(before), _lines(now)
    for added in filter(bytes.strip, (left.content or b"")[len(before.content or b"") :].split(b"\n")):
        places = [place for place, line in enumerate(lines) if line == added]
        if len(places) > earlier.count(added) and not needs_a_command(
            b"\n".join(lines[: places[-1]]).decode("latin-1")
        ):
            del lines[places[-1]]
    if now.content is None or (content := b"\n".join(lines)) == now.content:
        return []
    action: Action
    try:
        action = WriteFile(path, content.decode(), now.content.decode())
    except UnicodeDecodeError:
        action = RestoreFile(path, FileState(content, now.mode))
    return [step(f"Take the added line out of {path}", "Your own edits since the run stay.", action)]


def needs_a_command(code: str) -> bool:
    """Whether shell code ends where a command must follow. Our line then stays: without its file it does nothing."""
    last = next(filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in reversed(code.split("\n")))), "")
    return re.search(r"((^|[\s;])(then|else|do)|[{(|]|&&)$", last) is not None


def _lines(state: FileState) -> list[bytes]:
    return (state.content or b"").split(b"\n")
