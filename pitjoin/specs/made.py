"""Tables made from tables. Each goes wherever a `Source` does, and is rebuilt as it stood at each decision."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from pitjoin.specs.base import Names, Ranking, Spec, Text
from pitjoin.specs.features import MOST_FEATURES, Derived, Latest, Window
from pitjoin.specs.sources import Source

DEEPEST = 32
MOST_MENTIONS = 20_000
"""Each `Enrich` that looks up its own source doubles them."""


class _Made(Spec):
    name: Text

    @property
    def inputs(self) -> Sequence[TableSpec]:
        """The tables that give it its rows."""
        return ()

    @property
    def looked_up(self) -> Sequence[TableSpec]:
        """The tables that give it only columns."""
        return ()

    @model_validator(mode="after")
    def _can_be_made(self) -> Self:
        if any(map(per_decision, (*self.inputs, *self.looked_up))):
            raise ValueError('only features can read a table made with as_of="decision": make that one last')
        depths: dict[int, int] = {}
        mentions: dict[int, int] = {}
        for table in (*tables_under([*self.inputs, *self.looked_up]), self):
            under = [id(each) for each in _directly_under(table)]
            depths[id(table)] = max((depths[each] + 1 for each in under), default=0)
            mentions[id(table)] = 1 + sum(mentions[each] for each in under)
        if depths[id(self)] > DEEPEST:
            raise ValueError(f"made tables can be nested at most {DEEPEST} deep")
        if mentions[id(self)] > MOST_MENTIONS:
            raise ValueError(
                f"written out in full, as its JSON is, this would name over {MOST_MENTIONS:,} tables: "
                "put more features in fewer `Enrich` steps"
            )
        return self


class Enrich(_Made):
    """The rows of `source`, with a column for each feature: a join, or a look back at earlier rows."""

    kind: Literal["Enrich"] = "Enrich"
    source: AnyTable
    features: Annotated[
        Sequence[Annotated[Latest | Window | Derived, Field(discriminator="kind")]],
        Field(min_length=1, max_length=MOST_FEATURES),
        AfterValidator(tuple),
    ]
    as_of: Literal["event", "decision"] = "event"
    """Whether each value is the one that applied when its row happened, or the one at the decision."""

    @property
    def inputs(self) -> Sequence[TableSpec]:
        return [self.source]

    @property
    def looked_up(self) -> Sequence[TableSpec]:
        return [feature.source for feature in self.features if not isinstance(feature, Derived)]


class Rollup(_Made):
    """`GROUP BY` over the rows of `source` that were known at the decision. A group happens with its earliest row."""

    kind: Literal["Rollup"] = "Rollup"
    source: AnyTable
    by: Mapping[Text, Text] | Names
    """Column names, or `{name: expression}`. A row with NULL in any is left out."""
    columns: Annotated[Mapping[Text, Text], Field(max_length=MOST_FEATURES)] = {}
    """`{name: aggregate expression}`."""
    where: Text | None = None
    tie_break: Ranking | None = None
    """Among groups with the same event time, the greatest of this is the newest."""

    @property
    def inputs(self) -> Sequence[TableSpec]:
        return [self.source]


class Union(_Made):
    """The rows of each source, matched by column name, each with its own clocks. A missing column is NULL."""

    kind: Literal["Union"] = "Union"
    sources: Annotated[Sequence[AnyTable], Field(min_length=1, max_length=100), AfterValidator(tuple)]
    tag: Text | None = None
    """The name of an added column that holds the name of each row's source."""

    @property
    def inputs(self) -> Sequence[TableSpec]:
        return self.sources


def _kind(table: Any) -> str:
    """A `Source` has no `kind`, so that JSON need not give one."""
    if isinstance(table, Mapping):
        return str(table.get("kind", "Source"))
    return str(getattr(table, "kind", "Source")) if isinstance(table, _Made) else "Source"


TableSpec = Source | Enrich | Rollup | Union
AnyTable = Annotated[
    Annotated[Source, Tag("Source")]
    | Annotated[Enrich, Tag("Enrich")]
    | Annotated[Rollup, Tag("Rollup")]
    | Annotated[Union, Tag("Union")],
    Discriminator(_kind),
]


def per_decision(table: TableSpec) -> bool:
    return isinstance(table, Enrich) and table.as_of == "decision"


def row_sources(table: TableSpec) -> list[Source]:
    """The sources that its rows come from."""
    if isinstance(table, Source):
        return [table]
    return list({id(source): source for below in table.inputs for source in row_sources(below)}.values())


def tables_under(tables: Iterable[TableSpec]) -> list[TableSpec]:
    """These tables and all that they are made from, each object once, and after its own inputs."""
    found: dict[int, TableSpec] = {}

    def visit(table: TableSpec) -> None:
        if id(table) not in found:
            for below in _directly_under(table):
                visit(below)
            found[id(table)] = table

    for table in tables:
        visit(table)
    return list(found.values())


def _directly_under(table: Source | _Made) -> list[TableSpec]:
    return [] if isinstance(table, Source) else [*table.inputs, *table.looked_up]
