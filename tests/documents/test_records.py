import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fanfuse import InputError
from fanfuse.documents import read_records

ROWS = [{"sku": "A1", "name": "Größe, L", "price": "4,50"}, {"sku": "B2", "name": "Hook", "price": ""}]
CLEAN = 'sku,name,price\nA1,"Größe, L","4,50"\nB2,Hook,\n'
SEMICOLONS = "sku;name;price\nA1;Größe, L;4,50\nB2;Hook;\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="parts.csv"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_records(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        SEMICOLONS.replace(";", " | "),
        f"sep=;\n{SEMICOLONS}",
        f"Price list\nExported,2024\n\n{CLEAN}",
        f"Price list;;\n;;\n{SEMICOLONS};;\n",
        f"```csv\n{CLEAN}```\n",
        f"{CLEAN}sku,name,price\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("Hook,", "Hook"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\r\n"),
        f"Exported,2026-01-06,,\n{CLEAN}",
        f"Exported,2026-01-06\n{CLEAN}",
        f",Price list,\n{CLEAN}",
        f'{CLEAN}Total,,"4,50"\n',
        f"{CLEAN}\nPrices include VAT.\n",
    ],
)
def test_table_reads_the_same_however_it_was_saved(read, content):
    assert [record.fields for record in read(content)] == ROWS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (
            "question\nWhy?\nHow; and when?\nWho?\n",
            [{"question": q} for q in ("Why?", "How; and when?", "Who?")],
        ),
        ("a,a\n1,2\n", [{"a": "1", "a (2)": "2"}]),
        (
            ",a,b\n0,1,2\n1,3,4\n",
            [{"column 1": "0", "a": "1", "b": "2"}, {"column 1": "1", "a": "3", "b": "4"}],
        ),
        (",a\n0,x\n1,y\n", [{"column 1": "0", "a": "x"}, {"column 1": "1", "a": "y"}]),
        (
            "a,b,\n1,2,x\n3,4,y\n",
            [{"a": "1", "b": "2", "column 3": "x"}, {"a": "3", "b": "4", "column 3": "y"}],
        ),
        ("q,ids\nWhy?,1;2;3\nHow?,4;5;6\n", [{"q": "Why?", "ids": "1;2;3"}, {"q": "How?", "ids": "4;5;6"}]),
        (f"a,b\n1,{'x' * 200_000}\n", [{"a": "1", "b": "x" * 200_000}]),
    ],
    ids=range(7),
)
def test_no_cell_is_lost(read, content, rows):
    assert [record.fields for record in read(content)] == rows


def test_note_of_several_cells_above_a_wide_table_is_not_its_header(read):
    note = "Account;DE02;Current;;;;\n;;;;;;\n"
    (record, _) = read(f"{note}a;b;c;d;e;f;g\n1;2;3;4;5;6;7\n2;3;4;5;6;7;8\n")
    assert record.fields == dict(zip("abcdefg", "1234567", strict=True))


def test_rows_are_numbered_as_in_a_spreadsheet(read):
    assert [record.row for record in read('Title\n\na,b\n1,"two\nlines"\n\n3,4\n')] == [4, 6]


def test_json_lines_keep_their_types_and_line_numbers(read):
    records = read('{"a": 1}\n\n{"a": ["x\u2028y"]}\n', "a.jsonl")
    assert [(record.row, record.fields) for record in records] == [(1, {"a": 1}), (3, {"a": ["x\u2028y"]})]


@pytest.mark.parametrize(
    "rows",
    [
        'A1\t"Nook\t4\nB2\tHook\t5\nC3\tRuler 12"\t6',
        'A1\t"Nook\t4\n\nTools\nC3\tRuler\t12"',
        'A1\tNook\t"\nB2\tHook\t"',
        'A1\t"Nook\t12"',
        'A1\tNook\t"4\n\tHook\t12"',
    ],
    ids=["inch mark", "another column", "ditto marks", "one row", "empty cell"],
)
def test_stray_quote_between_tabs_merges_no_rows(read, rows):
    with pytest.raises(InputError, match="row 3 has a cell that opens with a quote"):
        read(f"sku\tname\tsize\nZ9\tPen\t1\n{rows}\n", "a.tsv")


def test_single_column_may_hold_tabs(read):
    assert read('text\n"S\t10\nL\t20"\nHook\n')[0].get("text") == "S\t10\nL\t20"


@pytest.mark.parametrize(
    "cell",
    ["two\nlines", "a\ttab", "if lit:\n\tdim()", "Sizes\nS\t10\t12", "Do:\n1.\tUnplug\n•\tWait\nTime:\t5 s"],
)
def test_quoted_cell_between_tabs_may_hold_lines_and_tabs(read, cell):
    first, second = read(f'sku\tnote\nA1\t"{cell}"\nB2\tHook\n', "a.tsv")
    assert (first.get("note"), second.get("note")) == (cell, "Hook")


def test_get_ignores_case_and_punctuation_and_skips_empty_cells(read):
    (record,) = read("Question ID,_id,text\nq1,,why\n")
    assert (record.get("id", "question_id"), record.get("type")) == ("q1", None)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "a,b\n1,2\n3,4,5\n", "row 3 has 3 cells, but the header has 2"),
        ("a.csv", "a,b\n1,4,50\n2,5,20\n3,6,90\n", "row 2 has 3 cells, but the header has 2"),
        ("a.csv", 'a,b\n1,"2\n3,4\n', "row 2 has a stray or unclosed quote"),
        ("a.csv", "A1,Hook,4\nB2,Pen,5\n", "row 1: it looks like a record, not a header"),
        ("a.csv", "a," * 20_000, "limit of 16,384 columns"),
        ("a.jsonl", '{"a": 1}\n{"a": \n', "line 2 is not JSON"),
        ("a.json", '[\n{"a": 1},\n]', "line [23] is not JSON"),
        ("a.json", '[{"a": 1}, 2]', "item 2 is not a JSON object"),
        ("a.jsonl", "[1]\n", "line 1 is not a JSON object"),
        ("a.jsonl", '{"a":' + "[" * 40 + "]" * 40 + "}", "limit of 32 levels"),
        ("a.jsonl", '{"a":' + "[" * 100_000, "too deeply nested"),
    ],
    ids=range(11),
)
def test_ambiguous_or_invalid_input_raises_with_the_cause(read, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read(content, name)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_cell_may_start_with_a_quotation(read, separator):
    content = 'sku|note\nA1|"Free returns" applies\nB2|"Hook" \nC3|"a ""b"" c"\n'.replace("|", separator)
    assert [record.get("note") for record in read(content)] == ['"Free returns" applies', "Hook", 'a "b" c']


@given(
    st.lists(
        st.lists(st.text(' ab,;"\n|é', max_size=8).map("x{}y".format), min_size=3, max_size=3), min_size=1
    ),
    st.sampled_from(",;\t"),
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True, deadline=None)
def test_rows_from_a_csv_writer_are_read_back(read, rows, separator):
    csv.writer(content := io.StringIO(), delimiter=separator).writerows([["one", "two", "three"], *rows])
    assert [list(record.fields.values()) for record in read(content.getvalue())] == rows
