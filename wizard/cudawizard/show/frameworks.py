"""What is left to do for each framework."""

import shlex
from collections.abc import Sequence

from rich.console import Group, RenderableType

from cudawizard.show.layout import marked, spaced, with_command
from cudawizard.show.style import STRONG, Tone, text
from cudawizard_steps.frameworks.names import spell
from cudawizard_steps.model.frameworks import Advice
from cudawizard_steps.model.plan import TOOLKIT, Plan


def marked_rows(rows: Sequence[tuple[Tone, Sequence[RenderableType | None]]]) -> RenderableType:
    return marked((tone, Group(*filter(None, lines))) for tone, lines in rows)


def sections(parts: Sequence[tuple[str, RenderableType]]) -> RenderableType:
    return spaced(*(Group(text(title, STRONG), body) for title, body in parts))


def advice_sections(advice: Sequence[Advice]) -> list[tuple[str, RenderableType]]:
    parts: list[tuple[str, RenderableType]] = []
    for title in dict.fromkeys(item.framework for item in advice):
        items = [item for item in advice if item.framework == title]
        parts.append((title, marked(("note", with_command(item.text, item.command)) for item in items)))
    return parts


def advice_view(advice: Sequence[Advice]) -> RenderableType:
    return sections(advice_sections(advice))


def warnings_view(warnings: Sequence[str]) -> RenderableType:
    return marked(("warn", warning) for warning in warnings)


def variables_hint(plan: Plan) -> str | None:
    """Variables that were written for one toolkit go on pointing at it."""
    if names := " ".join(f"--for {shlex.quote(spell(framework))}" for framework in plan.request.frameworks):
        return f"Next: `cudawizard env {names} --write`, then `cudawizard verify {names}`."
    if not any(change.component == TOOLKIT and change.before != change.after for change in plan.summary):
        return None
    if plan.kind == "undo":
        return "The active toolkit has changed. `cudawizard doctor` tells whether your variables still fit."
    return "Next: `cudawizard env --write` puts this toolkit on your PATH. Add --project . for a project's variables."
