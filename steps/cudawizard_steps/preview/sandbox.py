"""A private apt directory: a copy of a machine's apt state that apt can refresh and simulate against, without root."""

import contextlib
import glob
import hashlib
import posixpath
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudawizard_steps.apt import commands
from cudawizard_steps.apt.failures import check_refresh, simulation_refusal
from cudawizard_steps.apt.transcript import parse_simulation
from cudawizard_steps.errors import Refusal
from cudawizard_steps.host.base import Completed, Host
from cudawizard_steps.host.http import fetch, proxy_settings
from cudawizard_steps.model.actions import Transaction
from cudawizard_steps.model.image import AptImage
from cudawizard_steps.model.machine import Machine
from cudawizard_steps.preview.configuration import configuration

_SYSTEM_LISTS = Path("/var/lib/apt/lists")
_LEAST_ROOM = 2 * 10**6
_APT_SECONDS = 300
_UPDATING = ("-opkgCacheFile::Generate=false", "-oDebug::NoLocking=false")  # The lock gives away one that outlives us.
_LEAVE_THE_CACHE = ("-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache=")  # Or one source's would replace it.


class Sandbox:
    def __init__(self, host: Host, folder: Path, machine: Machine, image: AptImage) -> None:
        self.folder = folder
        self._host, self._machine, self._image = host, machine, image
        self._moved: dict[str, str] = {}  # Paths in source entries that have a private stand-in.
        self._files: dict[str, str] = {}
        self._refreshed: dict[str, list[str]] = {}
        self._seeded = image.keyrings is not None
        shutil.rmtree(folder / "local", ignore_errors=True)
        for name in ("state", "lists/partial", "cache/archives/partial", "log", "keys", "etc/apt/trusted.gpg.d"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        self._put("apt.conf", configuration(folder, image, machine.os.dpkg_architecture).encode())
        self.reset()

    def reset(self) -> None:
        """Back to the machine as it is. What was fetched stays."""
        self._files = dict(self._machine.apt.files if self._machine.apt else {})
        self._moved = {
            path: private for path, private in self._moved.items() if private.startswith(f"{self.folder}/local")
        }
        for path, key in (self._image.keyrings or {}).items():
            self.add_keyring(path, key)
        self.status = self._image.status
        self._put("extended_states", self._image.automatic_marks.encode())

    def write(self, path: str, text: str | None) -> None:
        """One of apt's source or pin files. None removes it."""
        if text is None:
            self._files.pop(path, None)
        elif path.startswith("/etc/apt/"):
            self._files[path] = text

    def has(self, path: str) -> bool:
        return path in self._files

    def add_keyring(self, path: str, key: bytes) -> str:
        folder = "etc/apt/trusted.gpg.d" if path.startswith("/etc/apt/trusted.gpg") else "keys"
        name = f"{folder}/{hashlib.sha256(key).hexdigest()[:16]}{'.asc' if path.endswith('.asc') else '.gpg'}"
        self._moved[path] = str(self._put(name, key))
        return self._moved[path]

    def add_folder(self, path: str, files: Mapping[str, bytes]) -> str:
        """Stands in for a local repository that is not installed yet."""
        private = f"local/{posixpath.basename(path)}"
        for name, content in files.items():
            self._put(f"{private}/{posixpath.basename(name)}", content)
        self._moved[path] = str(self.folder / private)
        return self._moved[path]

    def fetch_index(self, url: str, key: bytes) -> tuple[str, str]:
        """The Release and Packages files of one flat repository, after apt has checked them against this key alone."""
        source = self._put("one.list", f"deb [signed-by={self.add_keyring(url, key)}] {url} /\n".encode())
        del self._moved[url]
        only = commands.refresh(str(source))
        listing = ("apt-get", "indextargets", "--no-release-info", "--format", "$(FILENAME)", "Identifier: Packages")
        packages = self.apt(*listing, *only[2:4], *_LEAVE_THE_CACHE).stdout.strip().partition("\n")[0]
        stem = packages.rpartition("Packages")[0]
        # apt would keep an index that is dated later, though it came from another file or before a mirror's rollback.
        kept = self._host.read_bytes(f"{stem}InRelease")
        if stem and (kept is None or kept != fetch(self._host, f"{url}InRelease")):
            for stale in (self.folder / "lists").glob(f"{glob.escape(posixpath.basename(stem))}*"):
                stale.unlink()
        check_refresh(self.apt(*only, *_UPDATING).output, (url,))
        release = self._host.read_text(f"{stem}InRelease") or self._host.read_text(f"{stem}Release") or ""
        stored = next(iter(self._host.glob(f"{stem}Packages*")), packages)
        return release, self._host.run(["/usr/lib/apt/apt-helper", "cat-file", stored], timeout=60).stdout

    def refresh(self, required: tuple[str, ...], only_files: Sequence[str] = ()) -> list[str]:
        """Returns warnings about other sources. The same sources are fetched once."""
        if only_files:  # The run will refresh nothing else, so lists that are newer than the system's would mislead.
            for fetched in (self.folder / "lists").glob("[!_]*_*"):
                fetched.unlink()
            self._seeded, self._refreshed = False, {}
        self._lay_out()
        sources = repr([sorted((p, self._private(t)) for p, t in self._files.items() if "sources" in p), only_files])
        if sources not in self._refreshed:
            argvs = [commands.refresh(f"{self.folder}{file}") for file in only_files] or [commands.refresh()]
            output = "\n".join(self.apt(*argv, *_UPDATING).output for argv in argvs)
            self._refreshed[sources] = check_refresh(self._public(output), required)
        return self._refreshed[sources]

    def simulate(self, arguments: tuple[str, ...]) -> Transaction:
        self._lay_out()
        result = self.apt(*commands.simulation(arguments))
        if not result.ok:
            check_refresh(self._public(result.stderr), ())
            raise simulation_refusal(self._public(result.output))
        return parse_simulation(result.stdout)

    def describe(self, selectors: Sequence[str]) -> str:
        """The index's stanzas for `name=version`s, and apt's candidates for patterns. Unknown ones are left out."""
        self._lay_out()
        # Working out candidates takes apt a second with a whole distribution's index; looking a version up takes none.
        candidates = [] if all("=" in selector for selector in selectors) else ["--no-all-versions"]
        return self.apt("apt-cache", "show", *candidates, *selectors).stdout if selectors else ""

    def apt(self, program: str, *arguments: str) -> Completed:
        self._require_room()
        environment = {**self._host.environ, **proxy_settings(self._host.environ)}
        argv = [program, "-c", str(self.folder / "apt.conf"), *arguments]
        return self._host.run(argv, env=environment, timeout=_APT_SECONDS)

    def _require_room(self) -> None:
        """With no room for its temporary files, apt reports a bad signature."""
        for disk in filter(None, map(self._host.disk, ("/tmp", str(self.folder)))):
            if disk.free_bytes < _LEAST_ROOM:
                message = f"The disk that holds {disk.path} is full, and apt cannot work without it."
                raise Refusal("disk-full", message, hint="Free some space.")

    def _lay_out(self) -> None:
        if not self._seeded:
            self._seed_lists()
        wanted = {self.folder / path.lstrip("/"): self._for_apt(path, text) for path, text in self._files.items()}
        for name in ("sources.list.d", "preferences.d"):
            (self.folder / "etc/apt" / name).mkdir(exist_ok=True)
        for pattern in ("sources.list", "preferences", "sources.list.d/*", "preferences.d/*"):
            for stale in set((self.folder / "etc/apt").glob(pattern)) - wanted.keys():
                stale.unlink()
        for path, text in wanted.items():
            self._put(str(path), text.encode())
        self._put("status", self.status.encode())

    def _seed_lists(self) -> None:
        """The system's lists save a download, and are all there is without a network."""
        self._seeded = True
        for original in _SYSTEM_LISTS.glob("*_*"):
            copy = self.folder / "lists" / original.name
            with contextlib.suppress(FileNotFoundError, PermissionError):
                is_newer = not copy.exists() or copy.stat().st_mtime < original.stat().st_mtime
                if is_newer and re.search(r"Release(\.gpg)?$|Packages(\.\w+)?$", original.name):
                    unfinished = self.folder / "state/list"  # apt would never notice that a list was cut short.
                    shutil.copy2(original, unfinished)
                    unfinished.replace(copy)

    def _for_apt(self, path: str, text: str) -> str:
        return self._private(text)

    def _private(self, text: str) -> str:
        for path, private in self._moved.items():
            text = text.replace(path, private)
        return text

    def _public(self, text: str) -> str:
        for path, private in self._moved.items():
            text = text.replace(private, path)
        return text.replace(str(self.folder), "")

    def _put(self, name: str, content: bytes) -> Path:
        """An unchanged file keeps its time, and so apt keeps its cache."""
        path = self.folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return path
