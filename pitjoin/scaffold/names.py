"""What the name of a table or column suggests, and Python names for them."""

import keyword
import re
import unicodedata


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ACTORS = _set(
    "account borrower buyer card client cust customer device driver employee household member patient person player "
    "shopper student subject subscriber user visitor"
)
"""Who decisions are usually about."""
THINGS = ACTORS | _set("basket item merchant order product seller session shop store")
LAYERS = _set("raw src stg staging dim fct fact tbl table data dataset export")
"""The words in a table's name that say where it is kept, and not what it lists."""
ID_ENDINGS = _set("id key sk uuid guid sku upc ean isbn code cd no nbr num number ref zip zipcode postcode phone pin")
CALENDAR = _set("year quarter month week weekday dow day hour minute")
POSITIONS = _set("lat latitude lon lng longitude index unnamed")
ADDITIVE = _set("amount amt total subtotal sales spend revenue cost paid fee quantity qty units count disc discount")
AMOUNTS = ADDITIVE | _set("price value balance score")
OUTCOMES = _set(
    "label target y outcome result status state fraud churn churned default defaulted refund refunded chargeback "
    "returned cancelled canceled death"
)
"""Columns that are often written long after their row, so that no starter feature reads them from an event."""

TIMES = _set("at on time timestamp ts date datetime day dt ds")
BIRTHS = _set("birth born dob birthdate birthday")
LOADS = _set("loaded load ingested ingest ingestion inserted arrived synced imported etl")
CREATIONS = _set("created create creation recorded received")
UPDATES = _set("updated update modified changed change commit")
LATER_STEPS = _set("last due required shipped ship delivered delivery closed resolved cancelled canceled deleted")
STARTS = _set("from since start started starts begin")
THROUGH = _set("thru through")
UNTIL = THROUGH | _set("to until till")
ENDS = UNTIL | _set("end ended ends expires expiry expiration")
VALIDITY = _set("valid validity effective eff")
COPIES = _set("snapshot snap dump dumped extract extracted export exported asof")
PARTITIONS = _set("dt ds date day partition")
LOGS = _set("log history changes updates events")
LOG_POSITIONS = _set("lsn scn")
SEQUENCES = _set("version revision rev seq row_version record_version commit_version")
OPERATIONS = _set("op operation")


def words(name: str) -> list[str]:
    """
    >>> words("Customer ID"), words("orderDate")
    (['customer', 'id'], ['order', 'date'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.lower())


def has(name: str, some: frozenset[str]) -> bool:
    return not some.isdisjoint(words(name))


def ends_with(name: str, some: frozenset[str]) -> bool:
    return not some.isdisjoint(words(name)[-1:])


def is_identifier(name: str) -> bool:
    """
    >>> [is_identifier(name) for name in ("coupon_upc", "userid", "id_shop", "amount_paid", "num_items")]
    [True, True, True, False, False]
    """
    parts = words(name) or [""]
    joined = re.search("(?<!pa)(?<!b)(?<!val)id$|..(key|code|number)$", parts[-1])
    return parts[-1] in ID_ENDINGS or parts[0] == "id" or bool(joined) or "_".join(parts) in THINGS


def subject(table: str, column: str) -> str:
    """What a key names. A bare `id` belongs to its table.

    >>> subject("raw_customers", "id"), subject("orders", "CustomerID"), subject("orders", "customer")
    ('customer', 'customer', 'customer')
    """
    listed = [word for word in words(table) if word not in LAYERS] or words(table)
    parts = listed if words(column) == ["id"] else words(column) or [column]
    text = re.sub("(?<=..)(id|key)$", "", "".join(parts))
    return re.sub("(?<=..)(ies|es|[esy])$", "", text)


def fresh(name: str, taken: set[str]) -> str:
    """A Python name like `name`, which is new to `taken` and is added to it."""
    stem = "_".join(words(name))
    if not stem.isidentifier() or keyword.iskeyword(stem):
        stem = f"table_{stem}" if f"table_{stem}".isidentifier() else "table"
    chosen = next(each for n in range(1, len(taken) + 2) if (each := stem if n == 1 else f"{stem}_{n}") not in taken)
    taken.add(chosen)
    return chosen
