"""The lineage of a spec's tables, from the descriptions that a manifest also keeps."""

from collections.abc import Iterable, Mapping
from typing import Any

from pitjoin.reports.blocks import Box, Diagram

Description = Mapping[str, Any]


def lineage(columns: Iterable[Description], tables: Iterable[Description]) -> Diagram:
    """A box for each source and made table, and one for the columns that read each of them."""
    made = {table["name"]: table for table in tables}
    readers = _readers(list(columns), made)
    below = [name for table in made.values() for name in (*table["rows_from"], *table["looks_up"])]
    sources = [name for name in dict.fromkeys((*below, *(name for name, _ in readers))) if name not in made]
    place = {name: index for index, name in enumerate((*sources, *made))}
    boxes = [Box(name, "Source") for name in sources]
    for name, table in made.items():
        boxes.append(Box(name, table["kind"], *([place[n] for n in table[way]] for way in ("rows_from", "looks_up"))))
    for (table_name, role), names in readers.items():
        boxes.append(Box(names[0], role if len(names) == 1 else f"and {len(names) - 1:,} more", [place[table_name]]))
    return Diagram("What is made from what", boxes)


def _readers(columns: list[Description], made: Mapping[str, Description]) -> dict[tuple[str, str], list[str]]:
    """The columns that read each table directly, by the table's name and their role."""
    sources = {column["name"]: column["sources"] for column in columns}
    readers: dict[tuple[str, str], list[str]] = {}
    for column in columns:
        inherited = {source for name in column["builds_on"] for source in sources.get(name, ())}
        nearest = next((name for name in column["builds_on"] if name in made), None)
        for table in [nearest] if nearest else [name for name in column["sources"] if name not in inherited]:
            role = "label" if column["role"] == "label" else "feature"
            readers.setdefault((table, role), []).append(column["name"])
    return readers
