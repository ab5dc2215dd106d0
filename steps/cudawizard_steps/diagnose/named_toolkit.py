"""The toolkit whose nvcc a log names, which need not be the one on PATH. Its programs are never run."""

from cudawizard_steps.diagnose.checks.toolkits import missing_files
from cudawizard_steps.diagnose.confirming import Answer
from cudawizard_steps.diagnose.facts import Facts
from cudawizard_steps.diagnose.probes.toolkits import probe_files, toolkit_in_use
from cudawizard_steps.host.base import Host
from cudawizard_steps.model.diagnosis import Evidence
from cudawizard_steps.model.layout import ACTIVE_LINK
from cudawizard_steps.model.machine import Machine, Toolkit

# What the toolkit in use says of these is beside the point when the build ran another.
OF_ONE_TOOLKIT = (
    *("cuda-link-library-missing", "cuda-headers-missing", "toolkit-cannot-build", "host-compiler-unsupported"),
    *("glibc-header-clash", "arch-dropped-by-toolkit", "toolkit-too-old-for-arch"),
)


def other_root(log: Facts, machine: Machine, host: Host | None) -> str | None:
    """The root of the log's nvcc, unless that is the one in use."""
    if (root := log.get("named_root")) is None:
        return None
    in_use, nvcc = toolkit_in_use(machine), f"{root}/bin/nvcc"
    usual = [in_use and in_use.nvcc, machine.nvcc_on_path, in_use and in_use.active and f"{ACTIVE_LINK}/bin/nvcc"]
    if host:
        nvcc, usual = host.resolve(nvcc), [host.resolve(path) for path in usual if path]
    return None if nvcc in usual else root


def ask_named(cause: str, root: str, machine: Machine, evidence: Evidence, host: Host | None) -> Answer:
    """Only a missing file is confirmed: for the rest, its nvcc would have to be asked."""
    if host is None:
        return Answer(None)
    if not host.exists(f"{root}/bin/nvcc"):
        return Answer(False, f"The log's nvcc is that of {root}, which is not here.")
    nvcc = host.resolve(f"{root}/bin/nvcc")
    toolkit = next((each for each in machine.toolkits if each.nvcc and host.resolve(each.nvcc) == nvcc), None)
    if not (toolkit or host.exists(f"{root}/bin/nvcc.profile")):  # A wrapper, whose toolkit lies elsewhere.
        return Answer(None)
    toolkit = toolkit or Toolkit("", root, "conda" if host.exists(f"{root}/conda-meta") else "unmanaged")
    problems = missing_files(toolkit, probe_files(host, toolkit), evidence, "error")
    if problem := next((problem for problem in problems if problem.id == cause), None):
        return Answer(True, " ".join(problem.evidence), problem.facts)
    return Answer(None)
