"""Two calm palettes. Views use the terminal's colour names, which are mapped onto these."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

# The backgrounds are grey enough that a terminal of 256 colours gets greys, and not black and navy.
DARK = Theme(
    name="cudawizard-dark",
    primary="#8fbf5a",
    secondary="#6fb7c9",
    accent="#6fb7c9",
    success="#8fbf5a",
    warning="#e0b565",
    error="#e5807a",
    foreground="#dde2e6",
    background="#16191c",
    surface="#1e2327",
    panel="#292f35",
    dark=True,
)
LIGHT = Theme(
    name="cudawizard-light",
    primary="#41741a",
    secondary="#15677d",
    accent="#15677d",
    success="#41741a",
    warning="#8a5a00",
    error="#b3312a",
    foreground="#20262b",
    background="#f9f9f8",
    surface="#ececea",
    panel="#dee0da",
    dark=False,
)


def terminal_colours(theme: Theme) -> TerminalTheme:
    def rgb(colour: str | None) -> tuple[int, int, int]:
        return Color.parse(colour or "black").rgb

    named = (theme.background, theme.error, theme.success, theme.warning, theme.accent, theme.error, theme.accent)
    return TerminalTheme(rgb(theme.background), rgb(theme.foreground), [*map(rgb, named), rgb(theme.foreground)])
