"""A front end's handle on a run."""

from collections.abc import Iterator
from typing import Protocol

import msgspec

from cudawizard_steps.errors import ExitCode
from cudawizard_steps.host.privileged import Child
from cudawizard_steps.model.events import Approve, Event, Ready, RunEnded, Start, StepBegan, Stop
from cudawizard_steps.model.journal import Problem
from cudawizard_steps.model.plan import Plan

_DECODER = msgspec.json.Decoder(Event)


class Running(Protocol):
    def events(self) -> Iterator[Event]:
        """Blocks between events. The last one is always a `RunEnded`."""

    def approve(self) -> None: ...

    def stop(self) -> None:
        """After the step that is running."""


class ChildRun:
    def __init__(self, start: Start) -> None:
        self._start = start
        self._child = Child("cudawizard_steps.apply", as_user=start.plan.as_user)

    def events(self) -> Iterator[Event]:
        ready, began, ended = False, False, None
        for line in self._child.lines():
            try:
                event = _DECODER.decode(line)
            except msgspec.DecodeError:  # sudo's and PAM's own remarks.
                continue
            began |= isinstance(event, StepBegan)
            if isinstance(event, Ready):
                ready = True
                self._child.send(msgspec.json.encode(self._start))
            elif isinstance(event, RunEnded):
                ended = event
            else:
                yield event
        errors = self._child.finish()[-800:]
        yield ended or _cut_short(ready, began, errors)

    def approve(self) -> None:
        self._child.send(msgspec.json.encode(Approve()))

    def stop(self) -> None:
        self._child.send(msgspec.json.encode(Stop()))


def exit_code_of(plan: Plan, ended: RunEnded) -> ExitCode:
    if ended.outcome == "done":
        return ExitCode.INCOMPLETE if plan.reboot else ExitCode.OK
    return ExitCode.FAILED if ended.changed or ended.outcome == "failed" else ExitCode.REFUSED


def _cut_short(ready: bool, began: bool, errors: str) -> RunEnded:
    if ready:
        problem = Problem("worker-died", "The process that does the work was cut off.", evidence=errors)
        return RunEnded("failed" if began else "refused", changed=began, problem=problem)
    hint = "root must be able to read cudawizard and its Python. Install it outside a private or network home."
    cause = errors.splitlines()[-1] if "Traceback" in errors else errors
    return RunEnded("refused", False, Problem("worker-cannot-start", "cudawizard cannot start as root.", hint, cause))
