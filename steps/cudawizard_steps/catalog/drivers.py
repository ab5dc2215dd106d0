"""The package sets that make up a driver."""

from functools import cache
from typing import Literal

from cudawizard_steps.catalog.loading import load_table
from cudawizard_steps.model.record import Record


class DriverSet(Record):
    origin: Literal["distro", "nvidia"]
    flavour: Literal["open", "proprietary"]
    desktop: tuple[str, ...]
    headless: tuple[str, ...]
    signed: str | None = None
    last_branch: int = 999


class DriverTable(Record):
    open_by_default_from: int
    signing_keys: dict[str, str]
    components: dict[str, tuple[str, ...]]
    sets: tuple[DriverSet, ...]


@cache
def driver_table() -> DriverTable:
    return load_table("drivers", DriverTable)
