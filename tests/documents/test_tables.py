import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfuse.documents import read_passages, read_records
from fanfuse.documents.model import Omission, Row
from fanfuse.documents.tables.parser import parse_tables
from tests.documents.support import read_texts, write_file

PARTS = "sku,name,price\nA1,Hook,4\nB2,Pen,5\n"
PART_TEXTS = ["sku: A1\nname: Hook\nprice: 4", "sku: B2\nname: Pen\nprice: 5"]


@pytest.mark.parametrize(
    "content",
    [
        "A1,Hook,4\nB2,Pen,5\n",
        "Hook,2026-01-06\nPen,2026-02-01\n",
        "Hook,2019\nPen,2021\n",
        "Hook,Mica\nPen,Mica\nCord,Mica\n",
    ],
)
def test_table_without_header_keeps_its_first_row_and_is_reported(content):
    skipped = []
    texts = read_texts("a.csv", content, on_skip=skipped.append)
    assert len(texts) == content.count("\n")
    assert texts[0].startswith(f"column 1: {content.split(',')[0]}\ncolumn 2: ")
    assert skipped == [
        "a.csv, row 1: it looks like a record, not a header, so the columns have no names. Add a header row."
    ]


@pytest.mark.parametrize(
    "header", ["region,2024,2025", "region,Q1,Q2", "region,2026-01-01,2026-02-01", "region,10,max"]
)
def test_header_may_hold_numbers_and_dates(header):
    records = read_records(write_file("a.csv", f"{header}\nNorth,4,5\nSouth,6,7\n"))
    assert [list(record.fields) for record in records] == [header.split(",")] * 2


def test_title_is_kept_with_each_row():
    texts = read_texts("a.csv", f"All prices in thousands of USD,,\n{PARTS}")
    assert texts == [f"{text}\nAll prices in thousands of USD" for text in PART_TEXTS]


def test_notes_around_a_table_are_passages_of_their_own():
    texts = read_texts("a.csv", f"Exported,2026-01-06,,\nCustomer:,Acme,,\n{PARTS}\nPrices include VAT.\n")
    assert texts == ["Exported: 2026-01-06\nCustomer: Acme", *PART_TEXTS, "Prices include VAT."]


@pytest.mark.parametrize(
    ("row", "label"), [("Total,,9", "Total"), (",Grand total:,9", "Grand total"), ("合计,-,9", "合计")]
)
def test_totals_row_is_searchable_but_no_record(row, label):
    *_, total = read_passages(write_file("a.csv", f"{PARTS}{row}\n"))
    assert total.text.startswith(f"{label} (") and total.text.endswith("price: 9)")
    assert {"sku", "name", "price", "row"}.isdisjoint(total.metadata)


@pytest.mark.parametrize(
    ("second_table", "expected"),
    [
        ("\nzone,carrier,days\nEU,Post,3\n", "zone: EU\ncarrier: Post\ndays: 3"),
        ("zone,carrier,days\nEU,Post,3\n", "zone: EU\ncarrier: Post\ndays: 3"),
        (",,\nzone,days,\nEU,3,\n", "zone: EU\ndays: 3"),
        ("Shipping\nzone,days\nEU,3\n", "zone: EU\ndays: 3\nShipping"),
        ("\nzone,carrier,days,fee\nEU,Post,3,2\n", "zone: EU\ncarrier: Post\ndays: 3\nfee: 2"),
        ("\nIn yen\nsku,name,price\nC3,Cord,600\n", "sku: C3\nname: Cord\nprice: 600\nIn yen"),
    ],
)
def test_second_table_has_its_own_header(second_table, expected):
    assert read_texts("a.csv", PARTS + second_table) == [*PART_TEXTS, expected]


@pytest.mark.parametrize("row", ["Cord,6", "Cord,n/a", "Cord,on request", "Total care kit,6", "Cord,"])
def test_row_after_an_empty_row_stays_a_record(row):
    records = read_records(write_file("a.csv", f"name,price\nHook,4\nPen,5\n\n{row}\nBulb,7\n"))
    assert [list(record.fields) for record in records] == [["name", "price"]] * 4


@pytest.mark.parametrize(
    "header", ["Region,Sales,,Costs,\n,Q1,Q2,Q1,Q2", ",Sales,,Costs,\nRegion,Q1,Q2,Q1,Q2"]
)
def test_two_header_rows_are_combined(header):
    (text, _) = read_texts("a.csv", f"{header}\nNorth,1,2,3,4\nSouth,5,6,7,8\n")
    assert text == "Region: North\nSales Q1: 1\nSales Q2: 2\nCosts Q1: 3\nCosts Q2: 4"


def test_unit_row_is_kept_with_each_row():
    texts = read_texts("a.csv", "name,mass,price\n,kg,$\nHook,2,4\nPen,1,5\n")
    assert texts == [
        f"name: {cells}\nmass in kg; price in $"
        for cells in ("Hook\nmass: 2\nprice: 4", "Pen\nmass: 1\nprice: 5")
    ]


def test_doubtful_second_header_is_reported():
    skipped = []
    texts = read_texts("a.csv", "name,price\nHook,4\nPen,5\n\nzone,days\nEurope,3\n", on_skip=skipped.append)
    assert texts[-1] == "zone: Europe\ndays: 3"
    assert [reason.partition(". ")[0] for reason in skipped] == [
        "a.csv, row 5: read as the header of a new table"
    ]


@pytest.mark.parametrize("groups", ["Part,,Euros", "Part,Part,Euros"])
def test_group_labels_above_a_complete_header_are_kept_with_each_row(groups):
    assert read_texts("a.csv", f"{groups}\n{PARTS}") == [
        f"{text}\nPart: sku, name; Euros: price" for text in PART_TEXTS
    ]


def test_question_after_an_empty_row_stays_a_record():
    content = "question,answer\nWho?,Ann\n\nWhy?,Rain\nHow many?,42\n"
    assert [record.get("answer") for record in read_records(write_file("a.csv", content))] == [
        "Ann",
        "Rain",
        "42",
    ]


CELLS = st.sampled_from(["", "", "name{}", "Name{}", "key{}:", "7{}", "A{}", "Total", "2026-01-06"])


@given(st.lists(st.lists(CELLS, max_size=5), max_size=12))
@settings(derandomize=True, deadline=None, max_examples=300)
def test_no_value_is_lost_in_any_layout(layout):
    rows = [[cell.format(f"{y}0{x}") for x, cell in enumerate(row)] for y, row in enumerate(layout)]
    lines = [(number, row) for number, row in enumerate(rows, 1) if any(row)]
    parts = [part for part in parse_tables(lines, "Prices") if not isinstance(part, Omission)]
    output = "".join(
        f"{part.fields if isinstance(part, Row) else part.text}{part.table.caption}" for part in parts
    )
    assert [cell for _, row in lines for cell in row if cell.startswith("7") and cell not in output] == []


@pytest.mark.parametrize("note", ["Report generated,2026-01-06,by,Ann", "Author:,Ann,Team:,Sales"])
def test_note_as_wide_as_the_table_is_no_header(note):
    texts = read_texts("a.csv", f"{note}\nsku,name,price,stock\nA1,Hook,4,2\nB2,Pen,5,3\n")
    assert texts[-2:] == [f"{PART_TEXTS[0]}\nstock: 2", f"{PART_TEXTS[1]}\nstock: 3"]


def test_possible_header_without_an_empty_row_is_reported():
    skipped = []
    read_texts("a.csv", "part,price\nHook,4\nPen,7\nzone,days\nEU,3\nUS,5\n", on_skip=skipped.append)
    assert skipped == [
        "a.csv, row 4: read as a record. If it is the header of a new table, put an empty row above it."
    ]


@pytest.mark.parametrize("label", ["Razem", "Total général", "Итого"])
@pytest.mark.parametrize(("stock", "is_total"), [(6, True), (7, False)])
def test_totals_row_is_recognized_by_its_sums(label, stock, is_total):
    skipped = []
    content = f"part;price;stock\nHook;4,5;1\nPen;7;2\nCord;1;3\n{label};12,5;{stock}\n"
    *_, last = read_texts("a.csv", content, on_skip=skipped.append)
    assert last.startswith(f"{label} (price: 12,5" if is_total else f"part: {label}")
    assert len(skipped) == is_total
