import json
import os
import random
import shutil
import stat
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

from fanfuse import InputError, Passage
from fanfuse.documents import read_passages
from fanfuse.index import file_index, fingerprint, manifest, open_index, read_index, storage, updater
from fanfuse.stores import VectorSearch
from fanfuse.stores.analyzer import Analyzer

SHOP = Path(__file__).parents[2] / "examples" / "shop"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FANFUSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "indexes"


@pytest.fixture
def docs(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    for name in "abc":
        (docs / f"{name}.txt").write_text(f"lamp {name * 5}")
    return docs


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that were parsed."""
    names, stream_passages = [], updater.stream_passages

    def record_read(file, **options):
        names.append(file.path.name)
        return stream_passages(file, **options)

    monkeypatch.setattr(updater, "stream_passages", record_read)
    return names


@pytest.fixture
def settled(monkeypatch):
    """Treat new files as old enough for their status to identify their content."""
    monkeypatch.setattr(fingerprint, "_TIMESTAMP_GRANULARITY_NS", -(10**9))


def read_cached_text(cache):
    """Everything in the cache, decompressed."""
    content = b"".join(path.read_bytes() for path in cache.rglob("*") if path.is_file())
    for path in cache.rglob("*.passages"):
        data, offsets = storage.load_arrays(path)
        content += b"".join(map(zlib.decompress, np.split(data, offsets[1:-1])))
    return content.decode(errors="replace")


def assert_equals_fresh_read(paths, queries=("lamp",), **options):
    actual, expected = open_index(paths, **options), read_index(paths, **options)
    assert list(actual.passages) == list(expected.passages)
    assert sorted(actual.skipped) == sorted(expected.skipped)
    assert actual.keyword.language == expected.keyword.language
    for query in queries:
        assert actual.keyword(query, 50) == expected.keyword(query, 50)
    return actual


@pytest.mark.parametrize("segment_chars", [700, 10**6])
def test_first_and_second_open_equal_a_read_in_memory(segment_chars, monkeypatch):
    monkeypatch.setattr(updater, "_SEGMENT_CHARS", segment_chars)
    for _ in range(2):
        index = assert_equals_fresh_read(SHOP, ["l12b7 price", "returning a damaged parcel"])
    expected = read_index(SHOP)
    assert index.passages[-3:] == expected.passages[-3:]
    for where in ({"row": {"$gte": 30}}, {"sku": {"$ne": "L12-B7"}}, {"file_label": "help/returns"}):
        assert (
            index.keyword("lamp return", 50, where=where)
            == expected.keyword("lamp return", 50, where=where)
            != []
        )
    assert len(VectorSearch(index.passages, lambda texts: [[1]] * len(texts))("lamp", 3)) == 3


def test_nested_and_missing_metadata_is_filtered_exactly(docs):
    rows = [{"t": "lamp", "a": {"b": 1}}, {"t": "lamp", "a.b": 1}, {"t": "lamp", "a": [1, 2]}, {"t": "lamp"}]
    (docs / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for where in ({"a.b": 1}, {"a": 2}, {"a": {"$ne": 3}}):
        assert (
            open_index(docs).keyword("lamp", 9, where=where)
            == read_index(docs).keyword("lamp", 9, where=where)
            != []
        )


def test_neighbors_come_from_the_stored_passages(docs):
    (docs / "a.txt").write_text("\n\n".join(f"step{n} " + "word " * 15 for n in range(3)))
    keyword = open_index(docs, chunk_chars=100).keyword
    ((before, after),) = keyword.fetch_neighbors(keyword("step1", 1))
    assert ("step0" in before.text, "step2" in after.text) == (True, True)


def test_only_changed_files_are_read_again(docs, reads):
    open_index(docs)
    reads.clear()
    (docs / "a.txt").touch()
    (docs / "b.txt").write_text("lamp edited")
    (docs / "d.txt").write_text("lamp new")
    assert_equals_fresh_read(docs)
    assert reads == ["b.txt", "d.txt"]


def test_unchanged_files_are_not_hashed_parsed_or_analyzed(docs, settled, monkeypatch):
    (docs / "broken.pdf").write_text("not a PDF")
    first = open_index(docs)
    for owner, name in (
        (fingerprint, "hashlib"),
        (updater, "stream_passages"),
        (Analyzer, "index_passages"),
        (file_index, "detect_language"),
        (file_index, "write_manifest"),
    ):
        monkeypatch.delattr(owner, name)
    second = open_index(docs)
    assert second.keyword("lamp", 9) == first.keyword("lamp", 9)
    assert "broken.pdf" in second.skipped[0]


def test_edit_that_keeps_size_and_mtime_is_detected(docs, settled):
    open_index(docs)
    before = (path := docs / "a.txt").stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("lamp zzzzz")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert open_index(docs).keyword("zzzzz", 1)


def test_edit_within_the_timestamp_granularity_is_detected(docs, monkeypatch):
    statuses, get_status = {path: path.stat() for path in docs.iterdir()}, Path.stat
    monkeypatch.setattr(fingerprint, "_TIMESTAMP_GRANULARITY_NS", 10**12)
    monkeypatch.setattr(
        Path, "stat", lambda path, **options: statuses.get(path) or get_status(path, **options)
    )
    open_index(docs)
    (docs / "a.txt").write_text("lamp zzzzz")
    assert open_index(docs).keyword("zzzzz", 1)


def test_file_that_is_rewritten_while_it_is_read_is_read_again(docs, monkeypatch):
    stream_passages = updater.stream_passages

    def read_truncated(file, **options):
        content, before = file.path.read_text(), file.path.stat().st_ctime_ns
        file.path.write_text(content[:4])
        yield from stream_passages(file, **options)
        while file.path.read_text() != content or file.path.stat().st_ctime_ns == before:
            file.path.write_text(content)

    with monkeypatch.context() as patch:
        patch.setattr(updater, "stream_passages", read_truncated)
        open_index(docs)
    assert_equals_fresh_read(docs)


@pytest.mark.parametrize("change", ["chunk_chars", "reader", "format"])
def test_other_settings_or_versions_read_everything_again(change, docs, reads, monkeypatch):
    open_index(docs)
    if change == "reader":
        monkeypatch.setattr(file_index, "READER_VERSION", -1)
    if change == "format":
        monkeypatch.setattr(manifest, "FORMAT_VERSION", -1)
    open_index(docs, chunk_chars=60 if change == "chunk_chars" else 1000)
    assert len(reads) == 6


def test_analyzer_output_belongs_to_the_format_version():
    """If the checksum changes, stored postings are outdated: increment FORMAT_VERSION with it."""
    text = "The Lamps' war-\nranty: L12-B7, Ｋ４０ c2, 退货期限, 환불은, किताब, snake_case"
    block = Analyzer("english").index_passages(
        [Passage(text, metadata={"title": "NDA", "file_label": "a/b_c"})]
    )
    checksum = zlib.crc32(repr([array.tolist() for postings in block for array in postings]).encode())
    assert (manifest.FORMAT_VERSION, checksum) == (1, 2633779906)


def test_new_file_that_changes_labels_and_language_updates_the_others(docs, tmp_path):
    (other := tmp_path / "other").mkdir()
    assert_equals_fresh_read([docs, other])
    (other / "a.txt").write_text("Die Häuser sind nicht mit der Bahn zu erreichen.")
    assert assert_equals_fresh_read([docs, other], ["Haus", "lamp"]).keyword.language == "german"


def test_random_edits_give_the_same_index_as_a_first_build(docs, cache, monkeypatch):
    monkeypatch.setattr(updater, "_SEGMENT_CHARS", 600)
    rng = random.Random(7)
    for _ in range(60):
        path = docs / f"{rng.randrange(12)}.jsonl"
        rows = [
            json.dumps({"text": "lamp " * rng.randint(1, 9)}) for _ in range(rng.choice([0, 1, 2, 3, 14]))
        ]
        path.write_text("\n".join(rows + ["{broken"] * (rng.random() < 0.15)))
        if rng.random() < 0.25:
            path.unlink()
        assert_equals_fresh_read(docs)
    (directory,) = (path for path in cache.iterdir() if path.is_dir())
    assert len(list(directory.iterdir())) == 1 + 2 * len(
        manifest.read_manifest(directory).list_segment_names()
    )


def test_appended_files_do_not_fragment_the_index(docs, cache):
    for number in range(10):
        (docs / f"log{number}.txt").write_text("lamp")
        open_index(docs)
    assert len(list(cache.rglob("*.passages"))) == 1


def test_deleted_and_replaced_text_leaves_every_index(docs, cache):
    open_index(docs)
    open_index([docs / "a.txt", docs / "c.txt"])
    assert "aaaaa" in read_cached_text(cache)
    (docs / "a.txt").unlink()
    (docs / "b.txt").write_text("lamp redacted")
    assert not open_index(docs).keyword("aaaaa bbbbb", 9)
    text = read_cached_text(cache)
    assert ("aaaaa" in text, "bbbbb" in text, "ccccc" in text) == (False, False, True)


@pytest.mark.parametrize("is_directory_kept", [False, True])
def test_text_is_deleted_when_no_file_is_left(is_directory_kept, docs, cache):
    open_index(docs)
    shutil.rmtree(docs)
    if is_directory_kept:
        docs.mkdir()
    with pytest.raises(InputError):
        open_index(docs)
    assert "lamp" not in read_cached_text(cache)


def test_open_index_outlives_its_files(docs, cache):
    index, expected = open_index(docs), read_passages(docs)
    shutil.rmtree(cache)
    assert list(index.passages) == expected
    assert len(index.keyword("lamp", 9)) == 3


def test_only_the_owner_can_read_the_index(docs, cache):
    cache.mkdir(parents=True, mode=0o755)
    umask = os.umask(0)
    try:
        open_index(docs)
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [cache, *cache.rglob("*")]} == {0o600, 0o700}


@pytest.mark.parametrize("pattern", ["manifest.json", "*.passages", "*.english"])
@pytest.mark.parametrize("damage", ["delete", "truncate", "zero", "flip"])
def test_corrupt_file_is_rebuilt(pattern, damage, docs, cache, caplog):
    open_index(docs)
    (path,) = cache.rglob(pattern)
    data = bytearray(path.read_bytes())
    data[120] ^= 0x80
    path.write_bytes({"truncate": data[:100], "flip": data}.get(damage, bytes(len(data))))
    if damage == "delete":
        path.unlink()
    assert_equals_fresh_read(docs)
    assert not caplog.records


def test_unusable_cache_logs_a_warning_and_reads_in_memory(docs, cache, caplog):
    cache.parent.write_text("a file, not a directory")
    assert len(open_index(docs).keyword("lamp", 9)) == 3
    assert "FANFUSE_CACHE_DIR" in caplog.text


def test_cache_inside_the_indexed_directory_is_not_indexed(docs, monkeypatch):
    monkeypatch.setenv("FANFUSE_CACHE_DIR", str(docs / "cache"))
    open_index(docs)
    assert len(open_index(docs).passages) == 3


def test_memory_grows_by_less_than_five_times_the_file_size(tmp_path, monkeypatch):
    monkeypatch.setattr(updater, "_SEGMENT_CHARS", 30_000)
    rng, sizes, peaks = random.Random(1), [], []
    for row_count in (1, 999, 2499):
        rows = (
            f"K{n}-B7,{' '.join(f'word{rng.randrange(999)}' for _ in range(12))},{n}"
            for n in range(row_count)
        )
        (path := tmp_path / f"{row_count}.csv").write_text("\n".join(["sku,description,price", *rows]))
        tracemalloc.start()
        assert len(open_index(path).passages) == row_count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        sizes.append(path.stat().st_size)
    assert peaks[2] - peaks[1] < 5 * (sizes[2] - sizes[1])
