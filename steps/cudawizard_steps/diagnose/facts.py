"""The paths and versions of a machine that the catalogue's fixes are filled in with."""

import shlex
from collections import defaultdict
from collections.abc import Mapping

from cudawizard_steps.catalog.causes import Cause
from cudawizard_steps.catalog.frameworks import profiles
from cudawizard_steps.catalog.toolkits import toolkit_table
from cudawizard_steps.diagnose.probes.toolkits import toolkit_in_use
from cudawizard_steps.environment.compiler import older_compiler
from cudawizard_steps.environment.layout import is_split, libdevice_root, program_folder
from cudawizard_steps.environment.reinstall import NEW_NVCC, is_packaged, reinstall_command
from cudawizard_steps.environment.xla import LIBDEVICE_FILE
from cudawizard_steps.frameworks.advice import advice_for, advice_rules, choose_bundled
from cudawizard_steps.frameworks.blanks import Place, blanks_for, fill
from cudawizard_steps.frameworks.demand import Demand, demand_of
from cudawizard_steps.frameworks.options import for_options
from cudawizard_steps.model.diagnosis import Evidence, Remedy
from cudawizard_steps.model.frameworks import Framework
from cudawizard_steps.model.layout import ACTIVE_LINK
from cudawizard_steps.model.machine import Machine, Toolkit
from cudawizard_steps.model.versions import major

Facts = dict[str, str]

YES = "yes"
_PATHS = {
    *("root", "bin", "newest_bin", "capable_bin", "include", "libdevice_root", "link", "link_folder", "lib64"),
    *("library_folder", "cache", "aside", "build_log"),
}


def known(**facts: str | int | bool | None) -> Facts:
    """Without those that have no answer."""
    return {name: YES if value is True else str(value) for name, value in facts.items() if value}


def remedies(cause: Cause, facts: Mapping[str, str]) -> tuple[Remedy, ...]:
    usual = {"sudo": "", "env_options": "", "exla_rebuild": _exla_rebuild(Framework("exla"))}
    plain: defaultdict[str, str | None] = defaultdict(lambda: None, {**usual, **facts})
    quoted = plain | {name: shlex.quote(value) for name, value in facts.items() if name in _PATHS}
    rules = (rule for rule in cause.fix if rule.holds(set(facts)))
    filled = ((fill(rule.text, plain), fill(rule.command, quoted)) for rule in rules)
    return tuple(Remedy(text, command) for text, command in filled if text is not None and command is not None)


def machine_facts(machine: Machine, evidence: Evidence) -> Facts:
    toolkit, driver = toolkit_in_use(machine), machine.driver
    newest = next((toolkit for toolkit in machine.toolkits if toolkit.nvcc), None)
    place, frameworks = Place(machine, toolkit.release if toolkit else None), evidence.project.frameworks
    with_libdevice = {f"{files.path}/{LIBDEVICE_FILE}" for files in evidence.toolkits if files.libdevice}
    facts = known(
        driver=driver.version if driver else None,
        branch=major(driver.version) if driver else None,
        driver_level=place.driver_level,
        guest=machine.os.is_guest,
        debian=(machine.os.base or "").startswith("debian"),
        libdevice_root=libdevice_root(machine, toolkit, {*with_libdevice, *evidence.existing}.__contains__),
        link=ACTIVE_LINK not in evidence.existing and ACTIVE_LINK,
        newest_bin=program_folder(newest) if newest else None,
        env_options=bool(frameworks) and f" {for_options(frameworks)}",
        exla_rebuild=next((_exla_rebuild(each) for each in frameworks if each.name == "exla"), None),
    )
    return facts | (_toolkit_facts(place, toolkit, evidence) if toolkit else {})


def _toolkit_facts(place: Place, toolkit: Toolkit, evidence: Evidence) -> Facts:
    release, files = toolkit_table().release(toolkit.version), evidence.files_of(toolkit.path)
    demand = demand_of(Framework(profiles()[0].name))  # The architectures are the same for any framework.
    blanks = blanks_for(demand, demand.builds[0], place)
    compiler = older_compiler(place.machine, toolkit.version)
    return known(
        root=toolkit.path,
        bin=program_folder(toolkit),
        include=files is not None and files.headers and not is_split(toolkit) and f"{toolkit.path}/include",
        gencode=blanks["gencode"],
        oldest_target=blanks["oldest_target"],
        newest_gcc=(files.newest_gcc if files else None) or (release.newest_gcc if release else None),
        older_compiler=compiler.path if compiler else None,
    )


def _exla_rebuild(framework: Framework) -> str | None:
    """As `env` gives it: the command depends on the release."""
    demand = demand_of(framework)
    rules = advice_rules(demand, demand.builds[0])
    return next((rule.command for rule in rules if rule.command.startswith("mix ")), None)


def reinstall_facts(toolkit: Toolkit, part: str) -> Facts:
    command = reinstall_command(toolkit, part)
    return known(reinstall=command, new_nvcc=not is_packaged(toolkit) and NEW_NVCC)


def suitable_build(demand: Demand, machine: Machine) -> str | None:
    """The command that installs a build of a Python framework which runs here, in another release if need be."""
    if not demand.runnable(machine):
        framework = demand.framework
        demand = demand_of(Framework(framework.name, variant=framework.variant))
    if demand.profile.ecosystem != "python" or not demand.runnable(machine):
        return None
    commands = (advice.command for advice in advice_for(choose_bundled([demand], machine), Place(machine)))
    return next((command for command in commands if command.startswith("pip install")), None)
