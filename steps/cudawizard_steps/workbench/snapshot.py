"""Another machine, known from its snapshot. This machine's apt simulates for it."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cudawizard_steps.apt.openpgp import keys_in
from cudawizard_steps.apt.sources import location, parse_sources
from cudawizard_steps.detect.apt_state import has_apt
from cudawizard_steps.errors import Refusal
from cudawizard_steps.host.base import Host
from cudawizard_steps.host.live import LiveHost
from cudawizard_steps.host.recorded import RecordedHost, Recording
from cudawizard_steps.model.diagnosis import Evidence
from cudawizard_steps.model.events import Start
from cudawizard_steps.model.journal import Run
from cudawizard_steps.model.layout import SOURCES_FILE
from cudawizard_steps.model.machine import Machine, Source, Toolkit
from cudawizard_steps.model.plan import Plan, Step
from cudawizard_steps.model.snapshot import Snapshot
from cudawizard_steps.model.supply import Build, Repository
from cudawizard_steps.model.verification import Check, Verification
from cudawizard_steps.plan.undo import Present
from cudawizard_steps.preview.network import open_network
from cudawizard_steps.preview.sandbox import Sandbox
from cudawizard_steps.preview.scratch import scratch_folder
from cudawizard_steps.snapshot.loading import load_snapshot
from cudawizard_steps.snapshot.masking import HOST, USER
from cudawizard_steps.workbench.live import LiveBackend
from cudawizard_steps.workbench.running import Running

_WEB_ADDRESS = re.compile(rf"(?!.*\b(?:{USER}|{HOST})\b)https?://[\w.:-]+(/[\w.~:/%+=,!$()-]*)?", re.ASCII)
_WORD = re.compile(r"[\w./+~$()-]+", re.ASCII)


class SnapshotBackend:
    def __init__(self, path: str) -> None:
        snapshot = load_snapshot(path)
        self.evidence = snapshot.evidence
        existing = dict.fromkeys(snapshot.evidence.existing, "")
        self.host: Host = RecordedHost(Recording(files=existing, environ=snapshot.evidence.variables))
        self._machine, self._simulator = snapshot.machine, _Simulator(snapshot)

    def detect(self) -> Machine:
        self.close()
        return self._machine

    def gather(self, machine: Machine, project: str | None) -> Evidence:
        return self.evidence

    def open_network(self, machine: Machine, wanted: Repository) -> tuple[Repository, list[Build]]:
        return self._simulator.open_network(machine, wanted)

    def open_local(self, machine: Machine, path: str) -> tuple[Repository, list[Build]]:
        return self._simulator.open_local(machine, path)

    def look_up(self, machine: Machine, preparation: Sequence[Step], selectors: Sequence[str]) -> list[Build]:
        return self._simulator.look_up(machine, preparation, selectors)

    def rehearse(self, machine: Machine, steps: Sequence[Step]) -> tuple[tuple[Step, ...], list[str]]:
        return self._simulator.rehearse(machine, steps)

    def runs(self) -> tuple[list[Run], list[str]]:
        return [], []

    def is_busy(self) -> bool:
        return False

    def present(self, machine: Machine, run: Run) -> Present:
        raise _elsewhere()

    def needs_password(self) -> bool:
        return False

    def launch(self, start: Start) -> Running:
        raise _elsewhere()

    def verify(
        self,
        machine: Machine,
        toolkit: Toolkit | None,
        plan: Plan,
        project: str | None,
        on_check: Callable[[Check], None] | None,
    ) -> Verification:
        raise _elsewhere()

    def close(self) -> None:
        self._simulator.close()


@dataclass
class _Unread:
    """The sources that a simulation went without, which may be why it fails or differs."""

    left_out: set[str] = field(default_factory=set)
    broken: list[str] = field(default_factory=list)

    def omissions(self) -> list[str]:
        return [f"Simulated without {uri}, which only that machine can read." for uri in sorted(self.left_out)]


class _Simulator(LiveBackend):
    """Kept inside `SnapshotBackend`, so that nothing of it that acts on this machine can be reached."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._snapshot = snapshot
        self._unread = _Unread()

    def open_network(self, machine: Machine, wanted: Repository) -> tuple[Repository, list[Build]]:
        with self._asking_apt():
            return open_network(_WithItsKeyrings(self._snapshot), self._sandbox(machine), machine, wanted)

    def rehearse(self, machine: Machine, steps: Sequence[Step]) -> tuple[tuple[Step, ...], list[str]]:
        try:
            rehearsed, warnings = super().rehearse(machine, steps)
        except Refusal as refusal:
            refusal.evidence = "\n".join([refusal.evidence, *self._unread.broken, *self._unread.omissions()]).strip()
            raise
        return rehearsed, warnings + self._unread.omissions()

    def _sandbox(self, machine: Machine) -> Sandbox:
        if not has_apt(self.host):
            hint = "Plan on any Debian or Ubuntu machine. `detect` and `doctor` work here."
            raise Refusal("unsupported-system", "Planning for a snapshot needs apt on this machine too.", hint=hint)
        if self._open_sandbox is None:
            folder = self._cleanup.enter_context(scratch_folder())
            self._open_sandbox = _ForeignSandbox(self.host, folder, self._snapshot, self._unread)
        return self._open_sandbox


class _WithItsKeyrings(LiveHost):
    """A path that the snapshot names is never opened here."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        named = [keyring.path for keyring in snapshot.machine.apt.keys] if snapshot.machine.apt else []
        self._keyrings = dict.fromkeys(named, b"") | (snapshot.image.keyrings or {})

    def read_bytes(self, path: str) -> bytes | None:
        return self._keyrings[path] if path in self._keyrings else super().read_bytes(path)


class _ForeignSandbox(Sandbox):
    """apt never reads a snapshot's own source lists, only entries written afresh from their checked parts."""

    def __init__(self, host: Host, folder: Path, snapshot: Snapshot, unread: _Unread) -> None:
        self._unread = unread
        self._opened: dict[str, str] = {}  # What the user named: these may be folders, or have a password.
        super().__init__(host, folder, snapshot.machine, snapshot.image)

    def fetch_index(self, url: str, key: bytes) -> tuple[str, str]:
        self._opened[location(url)] = url
        return super().fetch_index(url, key)

    def refresh(self, required: tuple[str, ...], only_files: Sequence[str] = ()) -> list[str]:
        """Every source, since the lists that its machine already has are not here."""
        self._unread.broken = super().refresh(required)
        return self._unread.broken

    def _for_apt(self, path: str, text: str) -> str:
        if not path.startswith(SOURCES_FILE):
            return text
        entries = (self._entry(source) for source in parse_sources(path, text) if source.binary)
        return "\n".join(filter(None, entries))

    def _entry(self, source: Source) -> str | None:
        place = location(source.uri, source.suite)
        uri, suite, components = source.uri, source.suite, " ".join(source.components)
        if opened := suite.endswith("/") and self._opened.get(self._moved.get(place, place)):
            uri, suite, components = opened, "/", ""
        elif not (_WEB_ADDRESS.fullmatch(uri) and all(map(_WORD.fullmatch, (suite, *source.components)))):
            self._unread.left_out.add(uri[:200])
            return None
        options = {"Signed-By": self._keyrings_of(source), "Trusted": "yes" * source.trusted}
        if source.file.endswith(".sources"):
            fields = {"Types": "deb", "URIs": uri, "Suites": suite, "Components": components, **options}
            return "".join(f"{name}: {value}\n" for name, value in fields.items() if value)
        bracket = " ".join(f"{name.lower()}={value}" for name, value in options.items() if value)
        return f"deb {f'[{bracket}] ' if bracket else ''}{uri} {suite} {components}\n"

    def _keyrings_of(self, source: Source) -> str:
        if source.signed_by is None:
            return ""
        if inline := keys_in(source.signed_by.encode()):
            return self.add_keyring("/inline.gpg", b"".join(inline.values()))
        absent = posixpath.join(self.folder, "keys/absent.gpg")
        return ",".join(
            name if re.fullmatch(r"[0-9A-Fa-f]{40}!?", name) else self._moved.get(name, absent)
            for name in re.split(r"[\s,]+", source.signed_by)
        )


def _elsewhere() -> Refusal:
    hint = "Save the plan with --format json, and run `cudawizard apply` on that machine."
    return Refusal("snapshot-only", "This is a snapshot of another machine, so nothing can run on it.", hint=hint)
