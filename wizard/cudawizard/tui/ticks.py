"""Check boxes that tell their state by a symbol as well as by colour."""

from rich.segment import Segment
from rich.style import Style
from textual.binding import Binding
from textual.content import Content
from textual.strip import Strip
from textual.widgets import Checkbox, SelectionList

_BOXES = {True: "[x]", False: "[ ]"}


class Tick(Checkbox):
    BINDINGS = [Binding("space", "toggle_button", "tick")]

    def render(self) -> Content:
        return Content(f"{_BOXES[self.value]} {self.label.plain}").stylize(self.get_visual_style("toggle--label"))


class Ticks(SelectionList[str]):
    BINDINGS = [Binding("space", "select", "tick")]

    def render_line(self, y: int) -> Strip:
        line, index = super().render_line(y), self.scroll_offset.y + y
        if index >= self.option_count:
            return line
        ticked = self.get_option_at_index(index).value in self.selected
        pointed_at = self.has_focus and index == self.highlighted
        style = self.rich_style + Style(bold=ticked, reverse=pointed_at, meta={"option": index})
        return Strip([Segment(_BOXES[ticked], style), *line.crop(len(_BOXES[ticked]))])
