"""A first `features.py` for the user's own tables. It states no timing: that is for the user to say."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pitjoin.findings import unusable
from pitjoin.reports.blocks import Block, Grid, Paragraph
from pitjoin.reports.report import Report
from pitjoin.reports.values import nearby
from pitjoin.scaffold.inference import Guess, fresh, guess
from pitjoin.specs.data import Data

MOST_VALUES = 3
"""How many of a table's columns get a feature."""

_OPENING = '''"""A first spec. Its keys and time columns are guesses from the data: check them.

No table can tell how long its rows take to become readable, so no lag is filled in.
`pitjoin validate` on this file lists what is left to declare.
"""
'''


@dataclass(frozen=True)
class Reading:
    """What `init` made of one table."""

    name: str
    rows: int
    event_time: str | None
    key: str | None


@dataclass(frozen=True, repr=False)
class Starter(Report):
    """The file that `init` wrote. The first of `tables` holds the decisions."""

    path: Path
    tables: tuple[Reading, ...]

    @property
    def title(self) -> str:
        return f"Wrote {nearby(self.path)}, with one decision for each row of `{self.tables[0].name}`"

    def blocks(self) -> Iterator[Block]:
        rows = [
            (table.name, f"{table.rows:,}", table.event_time or "none", table.key or "none") for table in self.tables
        ]
        yield Grid("Guesses to check", ["table", "rows", "event time", "key"], rows)
        yield Paragraph(f"No lag is filled in. `pitjoin validate {nearby(self.path)}` lists what is left to declare.")

    def summary(self) -> dict[str, Any]:
        return {"path": self.path, "tables": self.tables}


def init(*tables: str | os.PathLike[str] | Data, path: str | os.PathLike[str] = "features.py") -> Starter:
    """Writes a commented spec for `tables`. The first that has a time column holds the decisions."""
    path = Path(path).absolute()
    if os.path.lexists(path):
        raise unusable(f"{nearby(path)} is there already", "move it, or choose another name for the new file")
    if path.suffix != ".py" or not path.parent.is_dir():
        raise unusable(f"cannot write {nearby(path)}", "give a name that ends in .py, in a folder that exists")
    sources = [table if isinstance(table, Data) else Data(data=table) for table in tables]
    if not all(isinstance(source.data, str) for source in sources):
        raise unusable("a spec file cannot point to a table in memory", "save the table, and give its path")
    taken = {"os", "pj", "spec"}
    guesses = sorted((guess(source, taken) for source in sources), key=lambda table: not table.times)
    if not guesses or not guesses[0].times:
        raise unusable(
            "none of the tables has a column of dates or times", "give a table with one row for each decision"
        )
    imports = "import os\n\n" * any(map(_has_secrets, guesses)) + "import pitjoin as pj\n"
    text = "\n".join([_OPENING, imports, *(_source(table, path.parent) for table in guesses), *_spec(guesses), ""])
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return Starter(path, tuple(_reading(table, guesses[0]) for table in guesses))


def _key(table: Guess, decisions: Guess) -> tuple[str, str] | None:
    if table is decisions:
        return (table.entity, table.entity) if table.entity else None
    return table.key_to(decisions)


def _reading(table: Guess, decisions: Guess) -> Reading:
    key = _key(table, decisions)
    return Reading(table.name, table.rows, next(iter(table.times), None), key[0] if key else None)


def _python(value: object) -> str:
    """A literal on one line, so that it is as safe in a comment as in code."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_python, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_python(key)}: {_python(item)}" for key, item in value.items()) + "}"
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text


def _call(kind: str, name: str, source: str, fields: dict[str, object]) -> str:
    arguments = [f"name={_python(name)}", source and f"source={source}", *_assigned(fields)]
    return f"pj.{kind}({', '.join(filter(None, arguments))}),"


def _assigned(fields: dict[str, object]) -> list[str]:
    return [f"{name}={_python(value)}" for name, value in fields.items()]


def _has_secrets(table: Guess) -> bool:
    return table.data.is_url and table.data.shown != table.data.data


def _place(table: Guess, folder: Path) -> str:
    if _has_secrets(table):
        return f'os.environ["{table.name.upper()}_URL"],  # set this: a URL may hold a password, so it is not kept here'
    if table.data.is_url:
        return f"{_python(table.data.data)},"
    path = Path(table.data.data).expanduser().absolute()
    ways = [str(path), *([os.path.relpath(path, folder.resolve())] if path.anchor == folder.anchor else [])]
    return f"{_python(Path(min(ways, key=len)).as_posix())},"


def _source(table: Guess, folder: Path) -> str:
    options = table.data.model_dump(include=set(Data.model_fields) - {"data"}, exclude_defaults=True)
    fields = [
        f"name={_python(table.name)},",
        f"data={_place(table, folder)}",
        *(f"{each}," for each in _assigned(options)),
    ]
    lines = [f"{table.name} = pj.Source(", *(f"    {line}" for line in (*fields, *_timing(table))), ")"]
    if not table.times:
        note = "This table has no time column. Use it only if its rows never change, and say why in `static`."
        lines = [f"# {line}" for line in (note, *lines)]
    return "\n".join([*lines, ""])


def _timing(table: Guess) -> Iterator[str]:
    if not table.times:
        yield "static=...,"
        return
    first, *others = table.times
    yield f"event_time={_python(first)},  # when the thing that a row records happened"
    yield '# lag=...,  # how long after that the row can be read, such as "0s", "15m" or "1d"'
    if table.span and table.is_versioned:
        yield f"valid_to={_python(table.span[1])},  # when a row stops being true"
    elif table.span:
        yield f"# valid_to={_python(table.span[1])},  # if a row stops being true then, as a price or a contract does"
    others = [name for name in others if name not in (table.span or ())[1:]]
    if others:
        yield "# There are other times here, so some columns may be filled in after their row is. Say when:"
        yield f'# columns={{"some_column": pj.Written(at={_python(others[0])})}},  # times: {_python(others)}'
    elif table.span and not table.is_versioned:
        yield "# If a row is rather something that finishes, like a trip, give `columns` for what is written only then."
    yield f"# with_row={_python(table.identifiers)},  # list every column that is known as soon as its row is"


def _spec(tables: Sequence[Guess]) -> Iterator[str]:
    decisions = tables[0]
    label = next(iter(decisions.flags), "some_column")
    taken = {"decision_time", "label", *(name.lower() for name in decisions.identifiers)}
    yield "spec = pj.FeatureSet("
    yield f"    name={_python(decisions.name)},"
    yield "    decisions=pj.Decisions("
    yield f"        source={decisions.name},  # one output row for each of its rows, as of its event time"
    yield '        horizon="1d",  # your choice: a feature with a longer lag than this is rejected'
    yield f"        keep={_python(decisions.identifiers[:3])},  # identifiers to copy to the output"
    yield "    ),"
    yield f"    allowed_sources={_python([table.name for table in tables if table.times])},"
    yield "    features=["
    for table in tables:
        yield from (f"        {line}" for line in _features(table, decisions, taken))
    if own := [name for name in decisions.measures if name != label][:MOST_VALUES]:
        yield "        # Fields of the decision row itself. Each needs a place in its source's `with_row` or `columns`:"
        yield from (f"        # {_call('Column', fresh(name, taken), '', {'value': name})}" for name in own)
    yield "    ],"
    yield "    # What to predict, and how long after the decision that is settled:"
    yield f'    # label=pj.Label(name="label", value={_python(label)}, known_after=...),'
    yield ")"


def _features(table: Guess, decisions: Guess, taken: set[str]) -> Iterator[str]:
    key = _key(table, decisions)
    by: object = [] if key is None else key[0] if key[0] == key[1] else dict([key])
    values = [name for name in table.measures if name not in (key or ())][:MOST_VALUES]

    def feature(kind: str, name: str, fields: dict[str, object]) -> str:
        return _call(kind, fresh(f"{table.name} {name}", taken), table.name, {"by": by, **fields})

    if key is None:
        yield f"# No key was found for `{table.name}`; by=[] reads the whole table."
    if not table.times:
        yield from (f"# {feature('Latest', value, {'value': value})}" for value in values)
        return
    yield feature("Window", "rows", {"aggregate": "count", "window": ["7d", "30d"]})
    # A value that is filled in later would leak if it were read on its row's clock.
    doubtful = table is decisions or len(table.times) > 1
    if values and doubtful:
        yield f"# These are safe only once `{table.name}` says when each value is written:"
    if values and table is not decisions and table.is_unique(*(key or ())[:1], table.times[0]):
        yield "# " * doubtful + feature("Latest", f"latest {values[0]}", {"value": values[0]})
    for value in values:
        yield "# " * doubtful + feature(
            "Window", f"{value} mean", {"value": value, "aggregate": "mean", "window": "30d"}
        )
