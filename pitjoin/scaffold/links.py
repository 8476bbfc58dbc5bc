"""Which columns of two tables name the same things."""

from collections.abc import Iterable, Sequence

from pitjoin.scaffold import names
from pitjoin.scaffold.profiles import Profile
from pitjoin.scaffold.shapes import MOSTLY

_ACTORS = {names.subject("", actor) for actor in names.ACTORS}
_FEW = 10
"""A column with no more values than this is a category, and may share them with another by chance."""


def shared_keys(table: Profile, other: Profile, among: Iterable[str]) -> dict[str, str]:
    """`{column of table: column of other}`, for the columns `among` those of `other`; the finest key comes first."""
    pairs = [(ours, theirs) for theirs in among for ours in table.sample.columns if _match(table, ours, other, theirs)]
    pairs.sort(key=lambda pair: min(table.distinct[pair[0]], other.distinct[pair[1]]), reverse=True)
    pairs.sort(key=lambda pair: table.subject(pair[0]) != other.subject(pair[1]))
    first: dict[str, str] = {}
    for ours, theirs in pairs:
        first.setdefault(ours, theirs)
    return first


def _match(table: Profile, ours: str, other: Profile, theirs: str) -> bool:
    """Columns match if they share a name and a value. Text identifiers that share most values need no more.

    Identifiers of one name are excused the value if a sample or a type could hide it. A list of airports is also found
    by a key that names a role, such as `origin_airport_id`.
    """
    subject, their_subject = table.subject(ours), other.subject(theirs)
    is_role = ours == table.own_key and theirs in other.identifiers and their_subject.endswith(subject)
    are_identifiers = ours in table.identifiers and theirs in other.identifiers
    are_text = table.families[ours] == other.families[theirs] == "text"
    if not (subject == their_subject or (is_role and table.is_unique(ours))):
        are_telling = are_identifiers and are_text and table.distinct[ours] > _FEW
        return are_telling and _overlap(table, ours, other, theirs) >= MOSTLY
    are_whole = all(each.rows == len(each.sample) for each in (table, other))
    if are_identifiers and not (are_text and are_whole):
        return True
    return ours not in table.times and _overlap(table, ours, other, theirs) > 0


def _overlap(table: Profile, ours: str, other: Profile, theirs: str) -> float:
    """The share of the values of `ours` that `theirs` has too."""
    return float(table.sample[ours].dropna().drop_duplicates().isin(other.sample[theirs].dropna().unique()).mean())


def lists_entities(table: Profile, entity: Sequence[str]) -> bool:
    """Whether it has one row for each customer, or whatever else the decisions are about, and is named after them."""
    key = table.own_key
    if key is None or not table.is_unique(key):
        return False
    return list(map(table.find, entity)) == [key] or table.subject(key) in _ACTORS


def likely_entity(table: Profile, others: Sequence[Profile], label: str | None) -> str | None:
    """The key that is named like a customer; or else that repeats, is in most other tables, and has the most values."""

    def likeliness(key: str) -> tuple[bool, bool, bool, int, int]:
        actor = key in table.identifiers and table.subject(key) in _ACTORS
        linked = sum(bool(shared_keys(other, table, [key])) for other in others)
        return actor, not table.is_unique(key), key in table.identifiers, linked, table.distinct[key]

    keys = [key for key in table.keys if key in table.identifiers or _FEW < table.distinct[key] < len(table.sample) / 2]
    return max((key for key in keys if key != label), key=likeliness, default=None)


def basket_key(table: Profile, entity: Sequence[str], time: str) -> str | None:
    """The identifier that groups an entity's rows of one moment, as a receipt does its lines."""
    keys = [key for key in table.identifiers if key not in entity and table.sample[key].notna().all()]
    keys = [key for key in keys if 1 < table.distinct[key] < 0.9 * len(table.sample)]
    return min(
        (key for key in keys if table.determines(key, *entity, time)), key=table.distinct.__getitem__, default=None
    )
