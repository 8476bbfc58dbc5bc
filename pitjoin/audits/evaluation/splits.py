"""`TimeSplit`: folds in time, as scikit-learn takes them."""

from typing import ClassVar

from sklearn.model_selection import BaseCrossValidator

from pitjoin.audits.evaluation.folds import TimeFolds


class TimeSplit(TimeFolds, BaseCrossValidator):  # type: ignore[misc]
    """A scikit-learn splitter that tests on later decisions, and trains on those whose label was known by then.

    `table` is a `Built`, or anything that a source's `data` takes. Without a manifest, name its `time`, its `label`
    if some are blank, and either the column `known_at` or the span `known_after`. Of several labels, it waits for
    the one named by `label`, or else for all.

    The test folds are the last `n_splits` stretches of `test_size` of the rows each, or start at the times `at`.
    Training ends `gap` before each. With `group`, no entity is on both sides of a fold. Days and months are those of
    `timezone`, by default the decision source's.
    """

    __metadata_request__split: ClassVar = {"groups": True}
