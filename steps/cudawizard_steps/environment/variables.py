"""The variables for a toolkit and the chosen frameworks."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from cudawizard_steps.catalog.frameworks import VariableRule
from cudawizard_steps.environment.compiler import compiler_variables, compiler_warning
from cudawizard_steps.environment.layout import (
    SHARED_PROGRAM_FOLDERS,
    Exists,
    is_split,
    libdevice_root,
    other_program_folders,
    program_folder,
)
from cudawizard_steps.environment.lists import list_variable, plain_variable
from cudawizard_steps.environment.loader import loader_path
from cudawizard_steps.environment.needs import nearest_build, unmet_need
from cudawizard_steps.frameworks.advice import Choice, advice_for, choose_bundled, warnings_for
from cudawizard_steps.frameworks.blanks import Blanks, Place, blanks_for, fill
from cudawizard_steps.frameworks.demand import demands_of
from cudawizard_steps.frameworks.names import spell
from cudawizard_steps.model.environment import Environment, Variable
from cudawizard_steps.model.frameworks import Framework
from cudawizard_steps.model.machine import Machine, Toolkit
from cudawizard_steps.model.versions import numbers


def environment_for(
    machine: Machine,
    toolkit: Toolkit | None,
    frameworks: Sequence[Framework],
    environ: Mapping[str, str],
    exists: Exists | None = None,
) -> Environment:
    """With no frameworks, the general variables. Without `exists`, a toolkit is taken to be laid out as usual."""
    demands = demands_of(frameworks)
    on_system = [
        Choice(demand, nearest_build(demand, machine, toolkit)) for demand in demands if demand.variant.toolkit
    ]
    choices = on_system + choose_bundled([demand for demand in demands if not demand.variant.toolkit], machine)
    if demands and not on_system:
        toolkit = None
    place = Place(machine, libdevice_root=libdevice_root(machine, toolkit, exists))
    variables: list[Variable] = []
    warnings = [
        f"{unmet.sentence} Run `cudawizard install --for {spell(choice.demand.framework)}`."
        for choice in on_system
        if (unmet := unmet_need(choice, place, toolkit))
    ]
    if toolkit:
        cmake_root = "/usr" if is_split(toolkit) else toolkit.path
        place = replace(place, release=toolkit.release, root=toolkit.path, cmake_root=cmake_root)
        variables += [*_general(machine, toolkit, environ), *compiler_variables(machine, toolkit, environ)]
        warnings += filter(None, [compiler_warning(machine, toolkit)])
    elif not demands:
        warnings.append(
            "No CUDA toolkit is installed, so there is nothing to point to. Run `cudawizard` to install one."
        )
    loader, loader_advice = loader_path(machine, toolkit, choices, environ, exists)
    variables += [loader, *_framework_variables(choices, place, environ)]
    advice = (*advice_for(choices, place), *loader_advice)
    return Environment(tuple(variables), advice, (*warnings, *warnings_for(choices, place)), place.root)


def fitting_toolkit(machine: Machine, frameworks: Sequence[Framework]) -> Toolkit | None:
    """The active toolkit, unless only another installed one suits the frameworks."""
    demands = [demand for demand in demands_of(frameworks) if demand.variant.toolkit]

    def rank(toolkit: Toolkit) -> tuple[object, ...]:
        suited = sum(any(d.takes_toolkit(b, toolkit.release) for b in d.runnable(machine) or d.builds) for d in demands)
        return suited, toolkit.active, toolkit.nvcc is not None, toolkit.origin != "conda", numbers(toolkit.version)

    return max(machine.toolkits, key=rank, default=None)


def _general(machine: Machine, toolkit: Toolkit, environ: Mapping[str, str]) -> Iterator[Variable]:
    yield plain_variable("CUDA_HOME", toolkit.path, f"Where build tools look for CUDA {toolkit.release}.", environ)
    why = f"Makes nvcc the one of CUDA {toolkit.release}."
    if folder := program_folder(toolkit):
        path = list_variable("PATH", why, environ, ":", [folder], other_program_folders(machine, folder))
        # A virtual environment in front of it does no harm.
        found = toolkit.on_path and folder in (path.current or "").split(":")
        yield replace(path, already=path.already or found)
    elif toolkit.nvcc:
        others = [other for other in machine.toolkits if other.origin != "conda"]
        rivals = [folder for folder in map(program_folder, others) if folder and folder not in SHARED_PROGRAM_FOLDERS]
        if rivals:
            yield list_variable("PATH", why, environ, ":", drop=[*rivals, "/usr/local/cuda/bin"])
    if toolkit.nvcc:
        nvcc = posixpath.join(folder, "nvcc") if folder else toolkit.nvcc
        yield plain_variable("CUDACXX", nvcc, "The CUDA compiler for CMake.", environ)


def _framework_variables(choices: Sequence[Choice], place: Place, environ: Mapping[str, str]) -> list[Variable]:
    found: dict[str, Variable] = {}
    for demand, build in choices:
        blanks = blanks_for(demand, build, place)
        for rule in demand.variable_rules:
            if new := _variable(rule, blanks, environ):
                found.setdefault(rule.name, new)
    return list(found.values())


def _variable(rule: VariableRule, blanks: Blanks, environ: Mapping[str, str]) -> Variable | None:
    why, value = fill(rule.why, blanks), fill(rule.value or rule.flag or "", blanks)
    if why is None or value is None:
        return None
    if rule.flag:
        return list_variable(rule.name, why, environ, " ", [value], [rule.replaces] if rule.replaces else [])
    if rule.unset_if:
        current = environ.get(rule.name)
        kept = None if current in rule.unset_if else current
        return replace(plain_variable(rule.name, kept, why, environ), drop=rule.unset_if)
    return plain_variable(rule.name, value or None, why, environ)
