"""The reader options for rows to score and served logs."""

from collections.abc import Collection
from typing import Any

from pitjoin.specs.data import Data, as_data
from pitjoin.storage.readers.request import ScoringData, Training
from pitjoin.storage.tables import Table


def scoring_options(data: Any, source: Data, trained: Table | None, text: Collection[str] | None = None) -> Data:
    """`data`, laid out in its own way, with its values written as in the decision `source`.

    `trained` is the source's table, if it could be opened. `text` names the columns that stay text; by default, those
    that were text in training.
    """
    given = as_data(data)
    options = {name: getattr(given, name) for name in Data.model_fields if name in given.model_fields_set}
    if given.identity == source.identity:
        options = {name: getattr(source, name) for name in Data.model_fields} | options
    decimal = source.decimal or ("," if trained and trained.fingerprint.get("decimal") == "," else None)
    training = Training(decimal, source.time_format, tuple(text_columns(source, trained) if text is None else text))
    return ScoringData(**options, training=training)


def with_text(data: Any, text: Collection[str]) -> Data:
    given = as_data(data)
    return given.model_copy(update={"text": (*given.text, *text)}) if isinstance(given.data, str) else given


def text_columns(source: Data, trained: Table | None) -> list[str]:
    """The columns that were text in training."""
    return [name for name, type in trained.types.items() if type == "VARCHAR"] if trained else list(source.text)
