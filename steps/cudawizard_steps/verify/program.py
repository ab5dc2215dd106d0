"""Runs one rung of the compiled verifier and reads what it reported."""

import signal
from collections.abc import Mapping

from cudawizard_steps.environment.loader import LOADER_PATH
from cudawizard_steps.host.base import Completed, Host
from cudawizard_steps.model.record import Record

# A first cuDNN call can read a gigabyte from a slow disk, or compile PTX for a GPU newer than the library.
DEADLINE_SECONDS = 120


class Outcome(Record):
    facts: dict[str, str]
    noise: str  # Whatever else was printed: the loader's and the libraries' own words.
    returncode: int
    timed_out: bool

    @classmethod
    def of(cls, completed: Completed) -> "Outcome":
        lines = completed.output.splitlines()
        facts = {name[1:]: value for name, _, value in (line.partition(" ") for line in lines if line.startswith("@"))}
        noise = "\n".join(line for line in lines if line.strip() and not line.startswith("@"))
        return cls(facts, noise, completed.returncode, completed.timed_out)

    @property
    def ok(self) -> bool:
        """A library that calls exit(0) halfway has not passed."""
        return self.returncode == 0 and "done" in self.facts

    @property
    def fault(self) -> tuple[str, int]:
        """Whose error it was, and its code."""
        return self.facts.get("fault", ""), self.number("code")

    @property
    def quote(self) -> str:
        return f"{self.facts.get('message', '')}\n{self.noise}".strip()

    @property
    def ending(self) -> str:
        if self.timed_out:
            return "gave no answer in time"
        if self.returncode < 0:
            return f"crashed ({signal.strsignal(-self.returncode)})"
        return f"stopped early with status {self.returncode}"

    def number(self, name: str) -> int:
        value = self.facts.get(name, "")
        return int(value) if value.isdecimal() else 0


class Program:
    def __init__(self, host: Host, path: str, environ: Mapping[str, str]) -> None:
        self._host = host
        self._path = path
        self._environ = environ

    def run(self, *arguments: object, **variables: str) -> Outcome:
        argv = [self._path, *map(str, arguments)]
        return Outcome.of(self._host.run(argv, env={**self._environ, **variables}, timeout=DEADLINE_SECONDS))

    def with_loader_path(self, value: str) -> "Program":
        return Program(self._host, self._path, {**self._environ, LOADER_PATH: value})

    def searching(self, first: str | None = None, last: str | None = None) -> "Program":
        """With these folders added to the loader path."""
        folders = filter(None, (first, self._environ.get(LOADER_PATH), last))
        return self.with_loader_path(":".join(folders)) if first or last else self


def cuda_release(level: int) -> str:
    """12040 is 12.4."""
    return f"{level // 1000}.{level % 1000 // 10}"
