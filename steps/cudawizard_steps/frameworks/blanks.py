"""Fills in the blanks of a profile's templates. A template with a blank that has no answer here does not apply."""

from collections.abc import Mapping

from cudawizard_steps.catalog.frameworks import Build, blanks_in
from cudawizard_steps.catalog.toolkits import toolkit_table
from cudawizard_steps.frameworks.demand import Demand
from cudawizard_steps.frameworks.spans import at_most
from cudawizard_steps.model.machine import Machine
from cudawizard_steps.model.record import Record
from cudawizard_steps.model.versions import major, numbers

Blanks = Mapping[str, str | None]


class Place(Record):
    """The machine, and as much as is known of the toolkit that will be used on it."""

    machine: Machine
    release: str | None = None
    root: str | None = None
    cmake_root: str | None = None
    libdevice_root: str | None = None

    @property
    def driver_level(self) -> str | None:
        driver = self.machine.driver
        return (driver.cuda_level or toolkit_table().level_of_driver(driver.version)) if driver else None

    @property
    def capabilities(self) -> list[str]:
        return sorted({gpu.compute_capability for gpu in self.machine.gpus if gpu.compute_capability}, key=numbers)


def fill(template: str, blanks: Blanks) -> str | None:
    return template.format_map(blanks) if all(blanks[name] is not None for name in blanks_in(template)) else None


def blanks_for(demand: Demand, build: Build, place: Place) -> Blanks:
    pin = _pin(demand, build)
    return {
        "label": demand.label_of(build),
        "tag": build.tag,
        "major": build.cuda and str(major(build.cuda)),
        "newest_cuda": _newest_cuda(build, place),
        "pin": f"=={pin}{'.*' if len(numbers(pin)) < 3 else ''}" if pin else "",
        "julia_pin": f', version="{pin}"' if pin and build.versions else "",
        "force": "--force-reinstall " if demand.framework.found_in and demand.build_in_use else "",
        "release": place.release,
        "root": place.root,
        "cmake_root": place.cmake_root,
        "libdevice_root": place.libdevice_root,
        "libdevice_flag_value": place.libdevice_root and quote_for_xla(place.libdevice_root),
        **_architectures(place),
        **_ptx_limits(place),
    }


def newest_ptx(level: str | None) -> str | None:
    """The newest PTX version of a toolkit, or that a driver of this CUDA level compiles."""
    reached = [row.ptx for row in toolkit_table().releases if level and at_most(row.version, level)]
    return reached[-1] if reached else None


def _pin(demand: Demand, build: Build) -> str | None:
    """The version to install: the one that was named, or the last that fits where the newest does not."""
    if demand.pinned:
        return demand.framework.version if any(b.versions for b in demand.profile.builds) else demand.framework.core
    span = build.versions or build.core
    return span[1] if span and demand.age(build) else None


def _newest_cuda(build: Build, place: Place) -> str | None:
    """The newest CUDA that a build offers and the driver runs in full."""
    if build.cuda is None:
        return None
    releases = [row.version for row in toolkit_table().releases if major(row.version) == major(build.cuda)]
    limits = list(filter(None, (build.cuda_last, place.driver_level)))
    return next((release for release in reversed(releases) if all(at_most(release, limit) for limit in limits)), None)


def quote_for_xla(path: str) -> str:
    """XLA splits its flags at white space, except inside quotes."""
    if not any(character.isspace() for character in path):
        return path
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _architectures(place: Place) -> Blanks:
    release = toolkit_table().release(place.release or "")
    targets: dict[str, bool] = {}  # Whether its PTX is needed: a GPU newer than the toolkit runs nothing else.
    for capability in place.capabilities if place.release else ():
        if target := release.target_for(capability) if release else capability:
            targets.setdefault(target, False)
        elif release and (older := [known for known in release.targets if at_most(known, capability)]):
            targets[max(older, key=numbers)] = True
    plain = {_undotted(target): ptx for target, ptx in targets.items()}
    gencode = (f"-gencode arch=compute_{t},code={'compute' if ptx else 'sm'}_{t}" for t, ptx in plain.items())
    return {
        "torch_architectures": ";".join(target + "+PTX" * ptx for target, ptx in targets.items()) or None,
        "cmake_architectures": ";".join(plain) or None,
        "gencode": " ".join(gencode) or None,
        "oldest_target": _undotted(min(release.targets, key=numbers)) if release else None,
    }


def _ptx_limits(place: Place) -> Blanks:
    """PTX must suit the oldest GPU, and its target must exist in the version that the driver reads."""
    level, known = place.driver_level, toolkit_table().releases
    reached = [row for row in known if level and at_most(row.version, level)]
    if not (reached and place.capabilities):
        return {"ptx_version": None, "ptx_target": None}
    targets = [target for row in reached for target in row.targets if at_most(target, place.capabilities[0])]
    return {"ptx_version": reached[-1].ptx, "ptx_target": _undotted(max(targets, key=numbers)) if targets else None}


def _undotted(capability: str) -> str:
    return capability.replace(".", "")
