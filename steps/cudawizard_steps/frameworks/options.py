"""Frameworks as options, for a command that is suggested to the user."""

import shlex
from collections.abc import Sequence

from cudawizard_steps.frameworks.names import spell
from cudawizard_steps.model.frameworks import Framework


def for_options(frameworks: Sequence[Framework]) -> str:
    """All of them, with their versions: `env --write` drops the variables of any that is left out."""
    return " ".join(dict.fromkeys(f"--for {shlex.quote(spell(framework))}" for framework in frameworks))
