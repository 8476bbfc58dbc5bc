"""Many small Parquet files are read with their footers, but only while their rows fit in memory."""

import pyarrow as pa
import pyarrow.parquet as pq

from pitjoin.storage.readers.parquet.opening import MANY_FILES
from pitjoin.storage.runtime.database import Database
from pitjoin.storage.tables import open_table


def test_a_small_file_of_repeated_text_is_not_unpacked_whole(tmp_path, monkeypatch):
    def watched(self, *arguments, **options):
        for batch in batches(self, *arguments, **options):
            sizes.append(batch.nbytes)
            yield batch

    notes = pa.DictionaryArray.from_arrays([*range(3000), *[3000] * 47_000], [*map(str, range(3000)), "x" * 4000])
    for number in range(MANY_FILES):
        pq.write_table(pa.table({"note": ["short"]}), tmp_path / f"a{number}.parquet", store_schema=False)
    pq.write_table(pa.table({"note": notes}), tmp_path / "b.parquet", store_schema=False)
    sizes, batches = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", watched)
    with Database("400MB", threads=1) as database:  # or the large file could be met first, and no other be read
        table = open_table(database, tmp_path, "notes")
        assert database.value(f"SELECT count(*) FROM {table.sql}") == 50_000 + MANY_FILES
    assert 0 < sum(sizes) < 1e6
