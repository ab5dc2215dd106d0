"""What is left for the user to do once each framework's build is chosen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudawizard_steps.catalog.frameworks import AdviceRule, Build
from cudawizard_steps.frameworks.blanks import Blanks, Place, blanks_for, fill, newest_ptx
from cudawizard_steps.frameworks.demand import Demand, obstacle
from cudawizard_steps.frameworks.spans import within
from cudawizard_steps.model.frameworks import Advice
from cudawizard_steps.model.machine import Machine
from cudawizard_steps.model.versions import major, numbers


class Choice(NamedTuple):
    demand: Demand
    build: Build


def choose_bundled(demands: Sequence[Demand], machine: Machine) -> list[Choice]:
    """The best build of each that runs here. Wheels agree on a CUDA major where they can, as they share folders."""
    options = []
    for demand in demands:
        builds = demand.runnable(machine) or demand.builds
        options.append([Choice(demand, build) for build in builds if demand.age(build) == demand.age(builds[0])])
    wheels = [[_major(choice) for choice in choices] for choices in options if _is_wheel(choices[0])]
    shared = next((cuda for cuda in (wheels[0] if wheels else ()) if all(cuda in majors for majors in wheels)), None)
    return [next((c for c in choices if _is_wheel(c) and _major(c) == shared), choices[0]) for choices in options]


def advice_for(choices: Sequence[Choice], place: Place) -> tuple[Advice, ...]:
    advice = []
    for demand, build in choices:
        blanks = blanks_for(demand, build, place)
        notes = [*_installing(demand, build, blanks)]
        for rule in advice_rules(demand, build):
            text, command = fill(rule.text, blanks), fill(rule.command, blanks)
            if text and command is not None:
                notes.append((text, command))
        advice += [Advice(demand.profile.title, text, command) for text, command in notes]
    return tuple(dict.fromkeys(advice))


def advice_rules(demand: Demand, build: Build) -> list[AdviceRule]:
    return [rule for rule in demand.profile.advice if _applies(rule, demand, build)]


def warnings_for(choices: Sequence[Choice], place: Place) -> tuple[str, ...]:
    warnings = [warning for choice in choices for warning in _warnings(choice, place)]
    wheels = {_major(choice): choice.demand.label for choice in choices if _is_wheel(choice)}
    if len(wheels) > 1:
        both = " and ".join(f"{label} brings CUDA {cuda}" for cuda, label in wheels.items())
        warnings.append(f"{both}. Their cuDNN wheels overwrite each other, so give each its own environment.")
    return tuple(dict.fromkeys(warnings))


def _major(choice: Choice) -> int:
    return major(choice.build.cuda or "")


def _is_wheel(choice: Choice) -> bool:
    demand = choice.demand
    return demand.profile.ecosystem == "python" and demand.variant.libraries == "own" and bool(choice.build.cuda)


def _applies(rule: AdviceRule, demand: Demand, build: Build) -> bool:
    if rule.variants and demand.variant.name not in rule.variants:
        return False
    version = demand.framework.version or (build.versions[1] if build.versions else "0")
    # 0.9 stands for its newest release, so that only one of two rules that part at 0.9.2 applies.
    return rule.versions is None or within(f"{version}.999", rule.versions)


def _installing(demand: Demand, build: Build, blanks: Blanks) -> Iterator[tuple[str, str]]:
    variant = demand.variant
    command = fill(build.install.get(variant.name, variant.install), blanks) or ""
    in_use = build in demand.builds_in_use()
    settled = demand.framework.found_in and (in_use or (demand.pinned and not demand.build_in_use))
    which = f"the build for CUDA {build.cuda if variant.any_minor else major(build.cuda)}" if build.cuda else "it"
    if variant.libraries == "none":
        yield "Needs no CUDA on the system: it builds in a sandbox with its own.", ""
    elif not variant.toolkit:
        own = "Needs no CUDA on the system: it brings its own, and uses only the driver."
        if settled and build.cuda:
            yield f"{own} {demand.label} suits this machine.", ""
        else:
            yield (f"{own} Install {which}:", command) if command else (own, "")
    elif command and not settled:
        yield f"Install {which}:", command


def _warnings(choice: Choice, place: Place) -> Iterator[str]:
    demand, build = choice
    yield from demand.warnings
    framework, machine = demand.framework, place.machine
    where = f" in {framework.found_in}" if framework.found_in else ""
    if framework.build == "cpu":
        yield f"{demand.label}{where} is a build for the CPU only."
    elif (in_use := demand.builds_in_use()) and build not in in_use and (found := obstacle(in_use[0], machine)):
        yield f"{demand.label}{where} is a build that needs {found.needs}, but {found.has}."
    if found := obstacle(build, machine):
        yield f"{demand.label} needs {found.needs}, but {found.has}."
    elif not demand.pinned and demand.age(build):
        yield f"The newest {demand.profile.title} does not fit here, so this is for {demand.label_of(build)}."
    if demand.profile.ecosystem == "native":
        written, read = newest_ptx(place.release), newest_ptx(place.driver_level)
        if written and read and numbers(written) > numbers(read):
            yield (
                f"CUDA {place.release} writes PTX {written}, and this driver reads only up to {read}. "
                "Build machine code for the GPU, or make the PTX with an older toolkit."
            )
