"""A framework's needs, held against what is installed."""

from typing import Literal, NamedTuple

from cudawizard_steps.catalog.frameworks import Build, blanks_in
from cudawizard_steps.frameworks.advice import Choice
from cudawizard_steps.frameworks.blanks import Place
from cudawizard_steps.frameworks.demand import Demand
from cudawizard_steps.frameworks.search import EXTRAS, extra_span, library_package
from cudawizard_steps.frameworks.spans import describe_floor, meets
from cudawizard_steps.model.frameworks import Component
from cudawizard_steps.model.machine import Machine, Toolkit
from cudawizard_steps.model.versions import major


class Unmet(NamedTuple):
    """What no variable can give a framework."""

    first: Component | Literal["libdevice"]  # Of the things that are missing.
    sentence: str


def nearest_build(demand: Demand, machine: Machine, toolkit: Toolkit | None) -> Build:
    """The build that comes nearest to what is installed."""

    def misfit(build: Build) -> tuple[object, ...]:
        if toolkit is None:
            return ()
        return (
            major(build.cuda or toolkit.version) != major(toolkit.version),
            not demand.takes_toolkit(build, toolkit.release),
            bool(machine.cudnn) and not _has_cudnn(demand, build, machine, toolkit),
            demand.age(build),
            demand.variant.any_minor and build.cuda != toolkit.release,
        )

    return min(demand.runnable(machine) or demand.builds, key=misfit)


def _has_cudnn(demand: Demand, build: Build, machine: Machine, toolkit: Toolkit) -> bool:
    versions = [cudnn.version for cudnn in machine.cudnn if cudnn.cuda_major in (None, major(toolkit.version))]
    return any(demand.takes_cudnn(build, version) for version in (*versions, None))


def unmet_need(choice: Choice, place: Place, toolkit: Toolkit | None) -> Unmet | None:
    (demand, build), machine = choice, place.machine
    label = demand.label_of(build)
    if toolkit is None:
        return Unmet("cuda", f"{label} needs {demand.describe_needs(build)}, and no toolkit is installed.")
    if not demand.takes_toolkit(build, toolkit.release):
        return Unmet("cuda", f"{label} needs {demand.describe_toolkit(build)}, and this toolkit is {toolkit.release}.")
    missing: dict[Component | Literal["libdevice"], str] = {}
    if not _has_cudnn(demand, build, machine, toolkit):
        missing["cudnn"] = f"cuDNN {describe_floor(build.cudnn or '')}"
    for component in EXTRAS if machine.apt else ():
        package = machine.installed.get(library_package(component, toolkit.release))
        if (span := extra_span(build, component)) and not (package and meets(package.version, *span)):
            missing[component] = f"{component.upper()} {describe_floor(*span)}"
    blanks = {blank for rule in demand.variable_rules for blank in blanks_in(rule.value or rule.flag or "")}
    if place.libdevice_root is None and blanks & {"libdevice_root", "libdevice_flag_value"}:
        missing["libdevice"] = "libdevice"
    if not missing:
        return None
    return Unmet(next(iter(missing)), f"{label} needs what was not found here: {'; '.join(missing.values())}.")
