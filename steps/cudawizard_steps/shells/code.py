"""Shell code that merges into whatever the shell has when it runs, and changes nothing when it runs again.

Every statement ends in a semicolon, so that the code survives an `eval $(...)` without quotes.
"""

import shlex
from collections.abc import Sequence

from cudawizard_steps.model.environment import Environment, Shell, Variable

MERGE, WRAPPER = "_cudawizard_merge", "_cudawizard_set"

# Both are `environment.lists.merge`: VALUE SEPARATOR, then +ENTRY to put first or -PATTERN to drop.
_POSIX_MERGE = r"""_cudawizard_merge() (
  rest=$1$2; sep=$2; out=; shift 2;
  for rule in "$@"; do case $rule in (+*) out=$out$sep${rule#+};; esac; done;
  while [ -n "$rest" ]; do
    entry=${rest%%"$sep"*}; keep=$entry;
    for rule in "$@"; do text=${rule#?}; case $rule in
      (+*) case $rest in ("$text$sep"*) entry=$text; keep=; break;; esac;;
      (*\**) head=${text%%\**}; tail=${text#*\*}; case ${entry%/} in ("$head"*"$tail") keep=;; esac;;
      (*) case ${entry%/} in ("$text") keep=;; esac;;
    esac; done;
    rest=${rest#"$entry$sep"}; out=$out${keep:+$sep$keep};
  done;
  printf %s "${out#"$sep"}";
);"""
_FISH_MERGE = r"""function _cudawizard_merge -a value sep;
  set -l out (string replace -rf -- '^[+]' '' $argv[3..-1]);
  for entry in $out;
    set -l exact (string escape --style=regex -- $entry);
    set value (string replace -ra -- "(?<![^$sep])$exact(?![^$sep])" '' "$value");
  end;
  set -l drop (string replace -rf -- '^-' '' $argv[3..-1] | string escape --style=regex | string replace '\\*' '.*');
  for entry in (string split -n -- $sep "$value");
    string replace -r -- '/$' '' $entry | string match -rq -- "^("(string join -- '|' '(?!)' $drop)")\$";
    or set -a out $entry;
  end;
  if set -q out[1]; string join -- $sep $out; end;
end;"""


def shell_code(environment: Environment, shell: Shell, *, reasons: bool = False) -> str:
    """The code for bash and zsh also runs in any POSIX shell."""
    statements = [statement_for(variable, shell, reason=reasons) for variable in environment.variables]
    return assembled(statements, shell, "\n\n" if reasons else "\n")


def statement_for(variable: Variable, shell: Shell, *, reason: bool = True) -> str:
    code = _fish_statement(variable) if shell == "fish" else _posix_statement(variable)
    return f"# {' '.join(variable.why.split())}\n{code}" if reason else code


def assembled(statements: Sequence[str], shell: Shell, gap: str = "\n\n") -> str:
    """Lists need the helper. They are wrapped in a function, so that they can stand before it, where people read."""
    code = gap.join(statements)
    if MERGE not in code:
        return code and f"{code}\n"
    if shell == "fish":
        return f"function {WRAPPER};\n{code}\nend;{gap}{_FISH_MERGE}\n{WRAPPER}; functions -e {WRAPPER} {MERGE};\n"
    return f"{WRAPPER}() {{\n{code}\n}};{gap}{_POSIX_MERGE}\n{WRAPPER}; unset -f {WRAPPER} {MERGE};\n"


def quote(text: str, shell: Shell) -> str:
    quoted = shlex.quote(text)
    if shell == "fish" and (quoted != text or "%" in text):
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return f"'{text}'" if quoted == text and (text.startswith("=") or ":=" in text) else quoted  # zsh expands =word.


def _rules(variable: Variable, shell: Shell) -> str:
    rules = [*(f"+{entry}" for entry in variable.first), *(f"-{pattern}" for pattern in variable.drop)]
    return " ".join(quote(word, shell) for word in (variable.separator or "", *rules))


def _posix_statement(variable: Variable) -> str:
    name = variable.name
    if variable.separator:
        merged = f'export {name}="$({MERGE} "${{{name}-}}" {_rules(variable, "zsh")})";'
        return merged if variable.first else f'{merged} [ -n "${name}" ] || unset {name};'
    if variable.drop:
        values = "|".join(quote(value, "zsh") for value in variable.drop)
        return f'case "${{{name}-}}" in ({values}) unset {name};; esac;'
    return f"unset {name};" if variable.value is None else f"export {name}={quote(variable.value, 'zsh')};"


def _fish_statement(variable: Variable) -> str:
    name = variable.name
    # Erasing a universal variable would change every other session, and for good. Hiding it does not.
    unset = f"set -e -g {name}; if set -q -U {name}; set -gu {name}; end;"
    if variable.separator:
        merged = f'set -gx {name} ({MERGE} "${name}" {_rules(variable, "fish")});'
        return merged if variable.first else f'{merged} if test -z "${name}"; {unset} end;'
    if variable.drop:
        return f'if contains -- "${name}" {" ".join(quote(value, "fish") for value in variable.drop)}; {unset} end;'
    return unset if variable.value is None else f"set -gx {name} {quote(variable.value, 'fish')};"
