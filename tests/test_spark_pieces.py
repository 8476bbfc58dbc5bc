"""The Spark engine's own work, with a few rows to a task. A stand-in delivers the parcels, so no Java is started."""

import random
from functools import cache
from types import SimpleNamespace

import pyarrow as pa
import pytest
from cases import CASES, feature_set
from spark_cases import assert_as_on_one_machine, tiny_tasks
from strategies import Draw

cloudpickle = pytest.importorskip("pyspark.cloudpickle", reason='needs PySpark: pip install ".[spark]"')

from pitjoin.engines.spark.tasks import PARCELS, TaskError, failure_in  # noqa: E402

SESSION = SimpleNamespace(version="4.1.0", createDataFrame=None)


class StandIn:
    """A frame is a function that gives its partitions. Like Spark, it pickles the work and jumbles a shuffle."""

    jobs = largest = 0

    def __init__(self, session, workshop):
        self.session, self.workshop, self.kept = session, workshop, []

    def blank(self, pieces):
        return lambda: [[pa.record_batch([[n], [""], [0], [b""]], schema=PARCELS)] for n in range(pieces)]

    def sent(self, parcels, pieces):
        return self.shuffled([lambda: [parcels.to_batches()]], pieces)

    def mapped(self, frame, work):
        work = cloudpickle.loads(cloudpickle.dumps(work))
        return lambda: [list(self.workshop.run(work, partition)) for partition in frame()]

    def shuffled(self, frames, pieces):
        def partitions():
            parcels = [parcel for frame in frames for partition in frame() for parcel in partition]
            random.Random(0).shuffle(parcels)
            assert all(parcel["piece"][0].as_py() < pieces for parcel in parcels)
            dealt = [[parcel for parcel in parcels if parcel["piece"][0].as_py() == n] for n in range(pieces)]
            StandIn.largest = max(StandIn.largest, *(sum(parcel.nbytes for parcel in own) for own in dealt))
            return dealt

        return partitions

    def keep(self, frame):
        return cache(frame)

    def release(self):
        pass

    def collect(self, frames):
        StandIn.jobs += 1
        try:
            return pa.Table.from_batches([parcel for frame in frames for own in frame() for parcel in own], PARCELS)
        except TaskError as error:
            raise failure_in(f"TaskError: {error}") from None


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setattr("pitjoin.builds.cluster.Cluster", StandIn)
    StandIn.jobs = StandIn.largest = 0


@pytest.mark.parametrize("name", CASES)
def test_a_case_is_the_same_in_pieces(name, tmp_path, monkeypatch):
    tiny_tasks(monkeypatch, rows=3, room=2000)
    assert_as_on_one_machine(feature_set(CASES[name], tmp_path), SESSION)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_case_is_the_same_in_pieces(seed, tmp_path, monkeypatch):
    tiny_tasks(monkeypatch, rows=8, room=4000)
    spec = feature_set(Draw(random.Random(seed)).case, tmp_path if seed % 2 else None)
    assert_as_on_one_machine(spec, SESSION)
