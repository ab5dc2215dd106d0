"""A plan file is untrusted data. It is only ever compared with a plan made afresh, and it grants nothing."""

import msgspec
from msgspec.structs import replace

from cudawizard_steps.errors import BadInput, Refusal
from cudawizard_steps.model.actions import ChangePackages, DownloadPackages, InstallPackageFile, WriteFile, moves
from cudawizard_steps.model.machine import Machine
from cudawizard_steps.model.plan import Plan, Step
from cudawizard_steps.model.request import KEEP, Request
from cudawizard_steps.model.saved import MAKE_AGAIN, damaged, open_saved
from cudawizard_steps.model.snapshot import MASKED_BASIS, MASKED_MARK
from cudawizard_steps.model.words import without_credentials
from cudawizard_steps.plan.basis import basis_of, differences
from cudawizard_steps.plan.options import validated

_AGAIN = MAKE_AGAIN["plan"]


def parse_plan(text: str, name: str) -> Plan:
    try:
        plan = msgspec.convert(open_saved(text, name, "plan"), Plan)
    except msgspec.ValidationError as error:
        raise damaged("plan", name, error) from error
    if plan.kind != "install" or plan.as_user or any("\0" in path for path in plan.request.local_repos):
        raise BadInput("bad-plan", f"{name} is not a plan to install something.", hint=_AGAIN)
    if not plan.checked:
        raise Refusal(
            "unchecked-plan", f"{name} was made without the repository, so apt never checked it.", hint=_AGAIN
        )
    return replace(plan, request=validated(plan.request))


def ungranted(planned: Request, granted: Request) -> list[str]:
    """The options that the plan relies on and its user has not given, as they would be typed."""
    wanted = [
        (planned.repo not in (None, granted.repo), f"--repo {without_credentials(planned.repo or '')}"),
        (
            planned.repo_fingerprint not in (None, granted.repo_fingerprint),
            f"--repo-fingerprint {planned.repo_fingerprint}",
        ),
        (planned.driver not in (KEEP, granted.driver), f"--driver {planned.driver}"),
        (planned.override_holds and not granted.override_holds, "--override-holds"),
        *((path not in granted.local_repos, f"--local-repo {path}") for path in planned.local_repos),
    ]
    return [option for missing, option in wanted if missing]


def require_same_machine(plan: Plan, machine: Machine) -> None:
    then, now = plan.basis, basis_of(machine)
    if MASKED_BASIS in then:  # Made from a snapshot. The steps are still compared, and they show what the files cause.
        then, now = ({k: v for k, v in b.items() if not k.startswith(("file ", MASKED_BASIS))} for b in (then, now))
    if changed := differences(then, now):
        more = [f"and {len(changed) - 12} more"] if len(changed) > 12 else []
        message = "The plan is stale: the machine has changed since it was made."
        raise Refusal("stale-plan", message, hint=_AGAIN, evidence="\n".join(changed[:12] + more))


def require_same_steps(plan: Plan, fresh: Plan) -> None:
    if len(plan.steps) == len(fresh.steps):
        plan = replace(plan, steps=tuple(map(_unmasked, plan.steps, fresh.steps)))
    if list(map(_essence, plan.steps)) == list(map(_essence, fresh.steps)):
        return
    then, now = ({c.name: c.after or "removed" for c in p.package_changes} for p in (plan, fresh))
    lines = [
        f"{name}: planned {then.get(name, 'untouched')}, now {now.get(name, 'untouched')}"
        for name in sorted(then.keys() | now.keys())
        if then.get(name) != now.get(name)
    ]
    for label, these, others in (("only in the file", plan, fresh), ("only now", fresh, plan)):
        known = list(map(_essence, others.steps))
        lines += [f"{label}: {step.title}" for step in these.steps if _essence(step) not in known]
    message = "The plan is stale or was edited: planning again gives other steps."
    raise Refusal("stale-plan", message, hint=_AGAIN, evidence="\n".join(lines[:12]))


def _unmasked(saved: Step, fresh: Step) -> Step:
    """An edit of a file that a snapshot masked is known only by the comments that say what it disables, and why."""
    then, now = saved.action, fresh.action
    if not (isinstance(then, WriteFile) and isinstance(now, WriteFile) and MASKED_MARK in (then.previous or "")):
        return saved
    remarks = [[line for line in a.content.split("\n") if "by cudawizard" in line] for a in (then, now)]
    return fresh if remarks[0] == remarks[1] and now.previous is not None else saved


def _essence(step: Step) -> object:
    """What a step does, without the wording and sizes that may differ between releases."""
    action = step.action
    if isinstance(action, DownloadPackages | ChangePackages):
        return replace(action, transaction=()), moves(action.transaction)
    return replace(action, disk_bytes=0) if isinstance(action, InstallPackageFile) else action
