"""The project: whether its frameworks' builds suit the machine, and its own build recipe."""

import posixpath
from collections.abc import Iterator

from cudawizard_steps.catalog.toolkits import toolkit_table
from cudawizard_steps.diagnose.checks.problem import Problem, set_at
from cudawizard_steps.diagnose.checks.variables import blame_folder, loader_folders
from cudawizard_steps.diagnose.facts import known, machine_facts, suitable_build
from cudawizard_steps.diagnose.probes.toolkits import toolkit_in_use
from cudawizard_steps.environment.layout import libdevice_root
from cudawizard_steps.environment.needs import nearest_build, unmet_need
from cudawizard_steps.environment.variables import environment_for, fitting_toolkit
from cudawizard_steps.environment.xla import LIBDEVICE_FILE, XLA_ROOTS, xla_data_dir
from cudawizard_steps.frameworks.advice import Choice
from cudawizard_steps.frameworks.blanks import Place
from cudawizard_steps.frameworks.demand import Demand, demands_of, obstacle
from cudawizard_steps.frameworks.names import spell
from cudawizard_steps.frameworks.search import EXTRAS
from cudawizard_steps.model.diagnosis import Evidence, Severity
from cudawizard_steps.model.layout import toolkit_root
from cudawizard_steps.model.machine import Machine
from cudawizard_steps.model.versions import major, numbers
from cudawizard_steps.model.words import listing

_ON_XLA = ("jax", "tensorflow", "exla")
_FIXED_PATH_BELOW = (0, 3)  # Until then, jaxlib was built with the path of one toolkit.
_GUESSES_TARGET_FROM = (0, 7, 1)


def check_frameworks(machine: Machine, evidence: Evidence) -> Iterator[Problem]:
    demands = demands_of(evidence.project.frameworks)
    for demand in demands:
        yield from _build(demand, machine)
        if demand.variant.toolkit:
            yield from _system_needs(demand, machine)
        if demand.profile.name == "exla" and not evidence.through_sudo:
            yield from _xla_target(demand, machine, evidence)
    yield from _libdevice(demands, machine, evidence)
    yield from _shadowing(demands, machine, evidence)
    yield from _reactant(machine, evidence)
    yield from _recipe(machine, evidence)


def _named(demand: Demand) -> str:
    return f"{demand.label} in {demand.framework.found_in}" if demand.framework.found_in else demand.label


def _build(demand: Demand, machine: Machine) -> Iterator[Problem]:
    facts = known(suitable_build=suitable_build(demand, machine), **{demand.profile.name: True})
    in_use = demand.builds_in_use() or (() if demand.runnable(machine) else demand.builds)
    if demand.framework.build == "cpu":
        seen = [f"{_named(demand)} is a build for the CPU only."]
        yield Problem("cpu-only-build", "error" if machine.gpus else "note", seen, facts)
    elif in_use and (found := obstacle(in_use[0], machine)):
        seen = [f"{_named(demand)} needs {found.needs}, but {found.has}."]
        if found.needs.startswith("glibc"):
            yield Problem("framework-unsuited", "error", seen, known(framework=demand.profile.name))
        else:
            yield Problem("driver-too-old" if found.way_out else "no-kernel-image", "error", seen, facts)


def _system_needs(demand: Demand, machine: Machine) -> Iterator[Problem]:
    built_for, nvcc = demand.build_in_use, toolkit_in_use(machine)
    if demand.profile.name == "pytorch" and built_for not in (None, "cpu") and built_for and nvcc:
        if major(built_for) != major(nvcc.version):
            seen = [f"{_named(demand)} was built with CUDA {built_for}, and nvcc is {nvcc.release}."]
            yield Problem("torch-toolkit-mismatch", "error", seen, known(torch_cuda=built_for))
        return
    toolkit = fitting_toolkit(machine, [demand.framework])
    build = nearest_build(demand, machine, toolkit)
    place = Place(machine, libdevice_root=libdevice_root(machine, toolkit, None))
    if unmet := unmet_need(Choice(demand, build), place, toolkit):
        older = any(major(cudnn.version) == major(build.cudnn or "") for cudnn in machine.cudnn)
        causes: dict[str, str] = {
            "cudnn": "cudnn-version-mismatch" if older else "cudnn-missing",
            **dict.fromkeys(EXTRAS, "cuda-library-missing"),
        }
        cause, facts = causes.get(unmet.first, "framework-unsuited"), known(framework=spell(demand.framework))
        yield Problem(cause, "error", [unmet.sentence], facts, fix_of="framework-unsuited")


def _xla_target(demand: Demand, machine: Machine, evidence: Evidence) -> Iterator[Problem]:
    frameworks, value = [demand.framework], evidence.variables.get("XLA_TARGET")
    variables = environment_for(machine, fitting_toolkit(machine, frameworks), frameworks, {}).variables
    wanted = next((variable.value for variable in variables if variable.name == "XLA_TARGET"), None)
    archive, facts = evidence.project.xla_archive, known(exla=True, xla_target=wanted)
    severity: Severity = "error" if machine.gpus else "note"
    guesses = machine.nvcc_on_path and any(
        build.core and numbers(demand.framework.core or build.core[1]) >= _GUESSES_TARGET_FROM
        for build in demand.builds
    )
    if wanted and value and value != "cpu" and value not in {build.tag for build in demand.builds}:
        seen = [f"XLA_TARGET is {value}, which {demand.label} does not know.", *set_at(evidence, "XLA_TARGET")]
        yield Problem("cpu-only-build", "error", seen, facts, "user")
    elif archive == "cpu":
        seen = [f"{_named(demand)} was last compiled with the archive for the CPU."]
        yield Problem("cpu-only-build", severity, seen, facts, "user" if wanted and value != wanted else None)
    elif wanted and (value == "cpu" or not (value or guesses or archive)):
        seen = [f"XLA_TARGET is {value or 'unset'}, so {demand.label} compiles for the CPU."]
        yield Problem("cpu-only-build", severity, [*seen, *set_at(evidence, "XLA_TARGET")], facts, "user")


def _libdevice(demands: list[Demand], machine: Machine, evidence: Evidence) -> Iterator[Problem]:
    def holds_it(root: str | None) -> bool:
        return f"{root}/{LIBDEVICE_FILE}" in evidence.existing

    users = [d for d in demands if d.profile.name in _ON_XLA and d.framework.build != "cpu"]
    jax = next((demand.framework for demand in users if demand.profile.name == "jax"), None)
    old_jax = jax is not None and jax.version is not None and numbers(jax.version) < _FIXED_PATH_BELOW
    built_in = toolkit_root(jax.build) if old_jax and jax and "." in (jax.build or "") and jax.build else None
    cuda_root, named = evidence.variables.get("CUDA_ROOT") if jax else None, xla_data_dir(evidence.variables)
    searched = list(filter(None, [cuda_root or named, *([built_in] if built_in else XLA_ROOTS)]))
    if any(map(holds_it, searched)) or built_in in evidence.existing or evidence.through_sudo:
        return
    root = machine_facts(machine, evidence).get("libdevice_root")
    if (evidence.project.wheel_libdevice and not cuda_root) or not (root or named or (users and machine.toolkits)):
        return
    seen = [f"libdevice is {f'under {root}' if root else 'in no toolkit here'}, and XLA looks in {listing(searched)}."]
    seen += set_at(evidence, "CUDA_ROOT" if cuda_root else "XLA_FLAGS")
    facts = known(stale_cuda_root=bool(cuda_root), searched=built_in, link=built_in)
    severity: Severity = "error" if users else "warning" if named else "note"
    yield Problem("libdevice-not-found", severity, seen, facts, "user" if root else None)


def _shadowing(demands: list[Demand], machine: Machine, evidence: Evidence) -> Iterator[Problem]:
    wheels = evidence.project.wheel_libraries
    own = [demand for demand in demands if demand.variant.libraries == "own" and demand.framework.build != "cpu"]
    bringers = [demand.label for demand in own] or [wheel.name for wheel in machine.wheels]
    for folder in loader_folders(evidence):
        here = [
            lib.name for lib in evidence.libraries if posixpath.dirname(lib.path) == folder and lib.via == "variable"
        ]
        if "-packages/" in folder or folder.endswith("/stubs"):
            continue
        if hidden := [name for name in here if name in wheels]:
            seen = f"{folder} is in LD_LIBRARY_PATH, and hides the wheels' {listing(hidden, 3)}."
        elif bringers and not wheels and any(name.startswith(("libcudart", "libcublas", "libnvJit")) for name in here):
            seen = f"{folder} is in LD_LIBRARY_PATH, ahead of the libraries that {listing(bringers)} brings."
        else:
            continue
        yield Problem(
            "library-shadowing", "warning", [seen, *blame_folder(evidence, folder)], known(folder=folder), "user"
        )


def _reactant(machine: Machine, evidence: Evidence) -> Iterator[Problem]:
    project, driver = evidence.project, machine.driver
    if not (driver and driver.loaded and machine.gpus):
        return
    if (preference := project.reactant_gpu) is not None:  # It then does not look for a driver.
        if preference.value == "none":
            where = f"{preference.file}, line {preference.line}"
            yield Problem("julia-gpu-artifact-missing", "warning", [f'{where}: gpu = "none"'], known(preference=where))
        return
    for cache in project.julia_caches:
        if not cache.saw_driver:
            seen = [f"{cache.path} was precompiled without a driver. Driver {driver.version} is running now."]
            yield Problem(
                "julia-gpu-artifact-missing", "error", seen, known(cache=cache.path, aside=cache.aside), "user"
            )


def _recipe(machine: Machine, evidence: Evidence) -> Iterator[Problem]:
    toolkit = toolkit_in_use(machine)
    if release := toolkit_table().release(toolkit.version) if toolkit else None:
        oldest = int(min(release.targets, key=numbers).replace(".", ""))
        if dropped := [line for line in evidence.project.architectures if int(line.value) < oldest]:
            seen = [f"{line.file}, line {line.line}, asks for compute_{line.value}." for line in dropped[:3]]
            seen.append(f"CUDA {release.version} starts at compute_{oldest}.")
            # Only a warning: the line may be in a branch for older toolkits.
            yield Problem("arch-dropped-by-toolkit", "warning", seen, known(architecture=dropped[0].value))
    if line := evidence.project.ptx_as_library:
        seen = [f"{line.file}, line {line.line}, makes PTX ({line.value}), and BinDeps expects a library of it."]
        yield Problem("bindeps-unsatisfied", "error", seen, known(julia=True))
