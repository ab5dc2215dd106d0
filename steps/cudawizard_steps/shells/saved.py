"""Reads back the files that `shells.code` wrote, also in an earlier release."""

import re
from typing import NamedTuple

from cudawizard_steps.model.environment import Shell, Variable
from cudawizard_steps.shells.code import MERGE, WRAPPER, quote

_SCAFFOLDING = re.compile(
    rf"""\A\#\ Written\ by\ [^\n]*
       | ^(?:function\ )?{MERGE}\b.*?^(?:\)|end);$
       | ^(?:function\ )?{WRAPPER}\b[^\n]*
       | ^(?:\}}|end);\n+(?=(?:function\ )?{MERGE}\b)
       | ^(?:unset\ -f|functions\ -e)\ {MERGE};$""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_NAME = re.compile(r"""^(?:export |unset |case "\$\{|set -gx |set -e -g |if contains -- "\$)(\w+)""", re.MULTILINE)


class Statement(NamedTuple):
    """A paragraph of the file: a reason, and the code for one variable."""

    text: str

    @property
    def name(self) -> str | None:
        """None for something that the user has added."""
        found = _NAME.search(self.text)
        return found[1] if found else None

    @property
    def gives_a_value(self) -> bool:
        if MERGE in self.text:
            return re.search(rf"""{MERGE} "[^"]*" (?::|' ') '?\+""", self.text) is not None
        return re.search(r"^(export|set -gx) ", self.text, re.MULTILINE) is not None

    def yields_to(self, variable: Variable, shell: Shell) -> bool:
        """Two statements about a list can both hold, as when each takes another folder out."""
        if self.name != variable.name:
            return False
        if variable.separator is None or MERGE not in self.text:
            return True
        takes_it_out = any(quote(f"-{entry}", shell) in self.text for entry in variable.first)
        has_one_winner = bool(variable.drop) or variable.name == "PATH"  # We put only a toolkit's programs there.
        return takes_it_out or (self.gives_a_value and has_one_winner)


def statements_in(code: str | None) -> list[Statement]:
    paragraphs = _SCAFFOLDING.sub("\n", code or "").split("\n\n")
    return [Statement(text) for paragraph in paragraphs if (text := paragraph.strip("\n"))]
