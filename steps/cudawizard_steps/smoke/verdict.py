"""Adds the frameworks' own smoke tests to a verification."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from cudawizard_steps.catalog.frameworks import profile_named
from cudawizard_steps.frameworks.resolve import needs_system_cuda
from cudawizard_steps.host.base import Host
from cudawizard_steps.model.frameworks import Framework
from cudawizard_steps.model.machine import Machine
from cudawizard_steps.model.verification import Check, Verdict, Verification
from cudawizard_steps.smoke.run import smoke_checks
from cudawizard_steps.verify.build import COMPILE
from cudawizard_steps.verify.driver import LIBRARY, START


def with_frameworks(
    verification: Verification,
    host: Host,
    machine: Machine,
    frameworks: Sequence[Framework],
    project: str | None,
    on_check: Callable[[Check], None] | None = None,
) -> Verification:
    if not frameworks:
        return verification
    toolkit = next((toolkit for toolkit in machine.toolkits if toolkit.path == verification.toolkit_path), None)
    smoke = smoke_checks(host, machine, toolkit, frameworks, project, on_check)
    self_contained = toolkit is None and _needs_no_toolkit(frameworks)
    verdict: Verdict = verification.verdict
    if verdict == "fail" or any(check.status == "failed" for check in smoke):
        verdict = "fail"
    elif not all(check.worked for check in smoke):
        verdict = "incomplete"
    elif self_contained:
        verdict = "pass"  # It has just computed on the GPU, with no toolkit to miss.
    checks = verification.checks
    if self_contained:
        checks = tuple(filter(None, (_without_toolkit(check, frameworks) for check in checks)))
    return replace(verification, verdict=verdict, checks=(*checks, *smoke))


def as_reported(on_check: Callable[[Check], None], frameworks: Sequence[Framework]) -> Callable[[Check], None]:
    """For a machine without a toolkit: passes on only the checks that `with_frameworks` will keep."""

    def follow(check: Check) -> None:
        if kept := _without_toolkit(check, frameworks):
            on_check(kept)

    return follow if _needs_no_toolkit(frameworks) else on_check


def _needs_no_toolkit(frameworks: Sequence[Framework]) -> bool:
    return bool(frameworks) and not needs_system_cuda(frameworks)


def _without_toolkit(check: Check, frameworks: Sequence[Framework]) -> Check | None:
    """Where no toolkit is installed and none is needed, one row says so for all the rungs that would test it."""
    if check.id == COMPILE.id:
        titles = " and ".join(dict.fromkeys(profile_named(framework.name).title for framework in frameworks))
        return replace(check, title="Toolkit", evidence=f"None is installed, or needed for {titles}.", next_step="")
    return check if check.id in (LIBRARY.id, START.id) or check.id.startswith("smoke-") else None
