"""Which columns of two tables name the same things."""

from collections.abc import Iterable, Sequence

from pitjoin.scaffold import names
from pitjoin.scaffold.profiles import Profile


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
    """Identifiers need only share a name, since two samples may have no value in common. Other columns need both.

    A list of airports is also found by a key that names a role, such as `origin_airport_id`.
    """
    subject, their_subject = table.subject(ours), other.subject(theirs)
    is_role = ours == table.own_key and theirs in other.identifiers and their_subject.endswith(subject)
    if not (subject == their_subject or (is_role and table.is_unique(ours))) or ours in table.times:
        return False
    if ours in table.identifiers and theirs in other.identifiers:
        return True
    return bool(table.sample[ours].dropna().isin(other.sample[theirs].dropna().unique()).any())


def likely_entity(table: Profile, others: Sequence[Profile], label: str | None) -> str | None:
    """The key that is named like a customer; or else that repeats, is in most other tables, and has the most values."""

    def likeliness(key: str) -> tuple[bool, bool, bool, int, int]:
        actor = key in table.identifiers and table.subject(key) in _ACTORS
        linked = sum(bool(shared_keys(other, table, [key])) for other in others)
        return actor, not table.is_unique(key), key in table.identifiers, linked, table.distinct[key]

    keys = [key for key in table.keys if key in table.identifiers or 10 < table.distinct[key] < len(table.sample) / 2]
    return max((key for key in keys if key != label), key=likeliness, default=None)


def basket_key(table: Profile, entity: Sequence[str], time: str) -> str | None:
    """The identifier that groups an entity's rows of one moment, as a receipt does its lines."""
    keys = [key for key in table.identifiers if key not in entity and table.sample[key].notna().all()]
    keys = [key for key in keys if 1 < table.distinct[key] < 0.9 * len(table.sample)]
    return min(
        (key for key in keys if table.determines(key, *entity, time)), key=table.distinct.__getitem__, default=None
    )


_ACTORS = {names.subject("", actor) for actor in names.ACTORS}
