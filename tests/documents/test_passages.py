import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from fanfuse import Fanout, InputError, Passage
from fanfuse.documents import SourceFile, file_io, list_files, read_passages, stream_passages
from tests.documents.support import read_texts, write_file

SHOP = Path(__file__).parents[2] / "examples" / "shop"


def read_metadata(name, content):
    return [passage.metadata for passage in read_passages(write_file(name, content))]


def test_row_is_a_passage_with_its_columns():
    (passage,) = read_passages(write_file("parts.csv", "sku,name,note,source\nA1,Hook,,Oak mill\n"))
    columns = {"sku": "A1", "name": "Hook", "source_column": "Oak mill"}
    metadata = {"source": "parts.csv", "file_label": "parts", "title": "Hook", "row": 2, "position": 0}
    metadata |= {"doc_id": passage.metadata["doc_id"], **columns}
    assert passage == Passage("sku: A1\nname: Hook\nsource: Oak mill", "parts.csv:2", metadata)


def test_columns_with_reserved_names_are_kept():
    content = "title,date,position,source,source_column\nAudit,6 Jan 2026,Manager,Press,Radio\n"
    expected = {"title": "Audit", "date": "2026-01-06", "position": 0, "source": "a.csv"}
    expected |= {"title_column": "Audit", "date_column": "6 Jan 2026", "position_column": "Manager"}
    expected |= {"source_column_column": "Press", "source_column": "Radio"}
    assert expected.items() <= read_metadata("a.csv", content)[0].items()


def test_each_row_is_a_document_unless_a_doc_id_column_groups_them():
    assert len({metadata["doc_id"] for metadata in read_metadata("a.csv", "a,b\nx,1\ny,2\n")}) == 2
    grouped = read_metadata("a.csv", "doc_id,text\nnda,One\nmsa,Two\nnda,Three\n")
    assert [(item["doc_id"], item["position"]) for item in grouped] == [("nda", 0), ("msa", 0), ("nda", 1)]


@pytest.mark.parametrize(
    "cells",
    [
        ("2026-02-01", "2026-01-13T10:00:00Z"),
        ("01/02/2026", "13/01/2026"),
        ("2/1/26", "1/13/26 10:00 AM"),
        ("01.02.2026", "13.01.2026"),
        ("1-Feb-2026", "January 13th 2026"),
        ("2026/2/1", "2026年1月13日"),
    ],
)
def test_date_column_gives_iso_dates(cells):
    rows = read_metadata("a.csv", "event,Date\nAudit,{}\nLaunch,{}\n".format(*cells))
    assert [(row["date"], row["Date"]) for row in rows] == [
        ("2026-02-01", cells[0]),
        ("2026-01-13", cells[1]),
    ]


def test_ambiguous_date_is_reported_and_not_guessed():
    skipped = []
    path = write_file("a.csv", "event,date\nAudit,01/02/2026\nLaunch,03/04/2026\n")
    assert not any("date" in passage.metadata for passage in read_passages(path, on_skip=skipped.append))
    (reason,) = skipped
    assert "row 2: '01/02/2026' is ambiguous" in reason


def test_date_comes_from_the_file_name_and_never_from_its_modification_time():
    assert read_metadata("2025-03-04 minutes.txt", "Agreed.")[0]["date"] == "2025-03-04"
    assert "date" not in read_metadata("minutes.txt", "Agreed.")[0]


def test_doc_id_is_stable_distinct_and_opaque(tmp_path):
    north, south = (
        write_file(f"{shop}/prices.txt", "It is five euros. " * 200) for shop in ("north", "south")
    )
    passages = read_passages(north)
    (doc_id,) = {passage.metadata["doc_id"] for passage in passages + read_passages(tmp_path / "north")}
    assert doc_id.isalnum()
    assert doc_id != read_passages(south)[0].metadata["doc_id"]
    assert [passage.metadata["position"] for passage in passages] == [0, 1, 2, 3]


def test_chunks_of_a_long_row_identify_the_row():
    sentences = [f"Fact number {n} is true." for n in range(100)]
    path = write_file("a.jsonl", json.dumps({"sku": "A1", "text": " ".join(sentences)}))
    passages = read_passages(path, chunk_chars=200)
    assert all(passage.text.startswith("sku: A1\n") and len(passage.text) <= 241 for passage in passages)
    assert "text" not in passages[0].metadata
    assert all(p.metadata == passages[0].metadata | {"position": index} for index, p in enumerate(passages))
    assert all(any(sentence in passage.text for passage in passages) for sentence in sentences)
    assert len({passage.id for passage in passages}) == len(passages)


@pytest.mark.parametrize("id_fields", [[], ["sku"]])
def test_shop_records_are_pinned_by_their_codes(id_fields):
    passages = read_passages(SHOP)[::-1]
    fanout = Fanout(lambda query, k: passages, mode="fast", window=len(passages), id_fields=id_fields)
    pinned = [hit.passage.metadata["sku"] for hit in fanout.retrieve("Is l12b7 in stock?").hits if hit.pinned]
    assert pinned == ["L12-B7"]


def test_streamed_passages_equal_the_list():
    streamed = [passage for file in list_files(SHOP) for passage in stream_passages(file)]
    assert streamed == read_passages(SHOP)


def test_large_table_takes_under_five_times_its_size():
    description = "Brass ring that holds the shade on an E14 socket. It has an inner diameter of"
    rows = (f"L{n}-B7,Mica socket ring {n},Mica,socket,{n}.50,{description} {n} mm.\n" for n in range(31_000))
    path = write_file("a.csv", "sku,name,line,category,price,description\n" + "".join(rows))
    first = next(stream_passages(SourceFile(path, "a")))
    tracemalloc.start()
    try:
        passages = read_passages(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 * path.stat().st_size
    assert (len(passages), passages[0], passages[-1].metadata["sku"]) == (31_000, first, "L30999-B7")
    assert type(pickle.loads(pickle.dumps(passages[0])).metadata) is dict


def test_no_library_is_imported_for_an_absent_format():
    script = "import sys, fanfuse.documents as d; d.read_passages('a.txt'); print(*sys.modules)"
    write_file("a.txt", "Lamps glow.")
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    libraries = {"docx", "pptx", "openpyxl", "lxml", "yaml", "pypdfium2", "markdown_it", "pathspec"}
    assert libraries.isdisjoint(modules)


@pytest.mark.parametrize(
    ("name", "create", "cause"),
    [
        ("empty.txt", Path.touch, "no text"),
        ("empty.html", Path.touch, "no text"),
        ("header.csv", lambda path: path.write_text("a,b\n"), "no text or rows"),
        ("binary.txt", lambda path: path.write_bytes(b"abcd\0\1\2"), "binary"),
        ("program", lambda path: path.write_bytes(b"\x7fELF" + bytes(range(256))), "binary"),
        ("half.jsonl", lambda path: path.write_text('{"a": "b"}\n{"a'), "line 2"),
        ("letter.odt", lambda path: path.write_bytes(b"PK"), ".odt files are not read"),
        ("huge.txt", lambda path: path.touch() or os.truncate(path, file_io.MAX_FILE_BYTES + 1), "limit"),
        ("long.csv", lambda path: path.write_text("1\n" * (file_io.MAX_LINES + 1)), "4,000,001 lines"),
        ("pipe.txt", os.mkfifo, "not a regular file"),
        ("loop", lambda path: path.symlink_to("."), "symbolic link"),
        ("outside.txt", lambda path: path.symlink_to(__file__), "symbolic link"),
    ],
)
def test_unreadable_file_is_reported_and_skipped(name, create, cause):
    write_file("docs/good.txt", "Lamps glow.")
    create(Path("docs", name))
    skipped = []
    assert [passage.text for passage in read_passages("docs", on_skip=skipped.append)] == ["Lamps glow."]
    (reason,) = skipped
    assert reason.startswith(f"docs/{name}: ")
    assert cause in reason


@pytest.mark.parametrize("name", ["letter.rtf", "letter.DOC"])
def test_unsupported_format_is_not_read_as_text_even_when_named(name):
    with pytest.raises(InputError, match=f"{name}: .* files are not read"):
        read_texts(name, "Lamps")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Café crème costs £4 – “Größe L”", "cp1252"),
        ("naïve", "cp1252"),
        ("sku,name,price\nA0,Lamp,0\nB,20°C,4\nB,µm,4", "cp1252"),
        ("a,b\nNiño,½ kg", "cp1252"),
        ("Возврат товара возможен в течение тридцати дней.", "koi8-r"),
        ("返品は三十日以内に可能です。送料はお客様の負担です。", "euc-jp"),
        ("黃銅燈座的價格是四元", "big5"),
        ("Λάμπα γραφείου", "cp1253"),
        ("مصباح مكتب", "cp1256"),
        ("Müller, 4 €", "cp1252"),
        ("Настольная лампа стоит четыре рубля", "cp1251"),
        ("黄铜灯座的价格是四元", "gbk"),
        ("ランプの価格は四円です", "cp932"),
        ("Lamps glow. " * 30_000 + "Größe", "utf-8"),
    ],
    ids=range(14),
)
def test_text_is_decoded(text, encoding):
    assert read_texts("README", text.encode(encoding), chunk_chars=400_000) == [text]


@pytest.mark.parametrize(
    ("name", "clean"),
    [
        ("a.md", f"# Lamp care\n\n## Brass\n\n{'Polish it. ' * 7}\n\n## Glass\n\n{'Wash it. ' * 7}"),
        ("a.csv", "part name,line\nBrass hook,Mica\n"),
    ],
    ids=["markdown", "table"],
)
def test_no_break_spaces_and_color_codes_change_nothing(name, clean):
    Path(name).write_text(clean)
    expected = read_passages(name, chunk_chars=120)
    Path(name).write_text(clean.replace(" ", "\xa0").replace("Brass", "\x1b[1;32mBrass\x1b[0m"), "utf-8")
    assert read_passages(name, chunk_chars=120) == expected


def test_soft_hyphen_does_not_split_a_word():
    Path("a.txt").write_text("Rück\xadgabe\xad\nfrist", "utf-8")
    assert read_passages("a.txt")[0].text == "Rückgabefrist"


def test_soft_hyphen_beside_a_number_is_a_hyphen():
    Path("a.txt").write_text("3\xad5 days at \xad20 C", "utf-8")
    assert read_passages("a.txt")[0].text == "3-5 days at -20 C"


def test_lone_surrogate_is_replaced():
    Path("a.jsonl").write_text('{"text": "cut \\ud83d"}')
    assert read_passages("a.jsonl")[0].text == "text: cut ?"
