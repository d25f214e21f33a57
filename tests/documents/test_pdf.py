import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from pypdf import PdfWriter
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    NameObject,
    NumberObject,
    TextStringObject,
)

from fanfuse import InputError
from fanfuse.documents import read_passages
from tests.documents.support import read_texts

IMAGE = "q 99 0 0 99 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"


def to_pdf_object(value):
    match value:
        case dict():
            return DictionaryObject(
                {NameObject(f"/{key}"): to_pdf_object(item) for key, item in value.items()}
            )
        case list():
            return ArrayObject(map(to_pdf_object, value))
        case int():
            return NumberObject(value)
        case str():
            return NameObject(value) if value.startswith("/") else TextStringObject(value)
    return value


def draw_text(x, y, text):
    return f"BT /F 10 Tf {x} {y} Td ({text}) Tj ET "


def write_pdf(*pages, fields=(), password=None, metadata=None, rotation=0):
    writer = PdfWriter()
    for content in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        stream.set_data(content.encode())
        page.replace_contents(stream)
        font = {"Type": "/Font", "Subtype": "/Type1", "BaseFont": "/Helvetica"}
        page.update(to_pdf_object({"Rotate": rotation, "Resources": {"Font": {"F": font}}}))
    widgets = [writer.add_annotation(0, to_pdf_object({"Subtype": "/Widget", **field})) for field in fields]
    if widgets:
        writer.root_object.update(
            to_pdf_object({"AcroForm": {"Fields": [w.indirect_reference for w in widgets]}})
        )
    writer.add_metadata(metadata or {})
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write("a.PDF")
    return "a.PDF"


def test_pages_are_numbered_and_scanned_ones_are_reported():
    skipped = []
    passages = read_passages(
        write_pdf(draw_text(50, 700, "One"), IMAGE, draw_text(50, 700, "Three")), on_skip=skipped.append
    )
    assert [(p.text, p.metadata["page"], p.metadata["position"]) for p in passages] == [
        ("One", 1, 0),
        ("Three", 3, 1),
    ]
    assert skipped == ["a.PDF, page 2: only pictures. A scan needs OCR."]


@pytest.mark.parametrize(("declared", "expected"), [("Globex NDA", "Globex NDA"), ("untitled", "a")])
def test_title_and_date(declared, expected):
    path = write_pdf(
        draw_text(50, 700, "NDA with Globex"),
        metadata={"/Title": declared, "/CreationDate": "D:20260106120000Z"},
    )
    (passage,) = read_passages(path)
    assert (passage.metadata["title"], passage.metadata["date"]) == (expected, "2026-01-06")


@pytest.mark.parametrize(
    ("transform", "rotation"),
    [("", 0), ("0 1 -1 0 800 0 cm ", 90), ("0 1 -1 0 800 0 cm ", 0), ("0 -1 1 0 -200 700 cm ", 270)],
)
def test_empty_table_cells_keep_their_columns(transform, rotation):
    rows = [["Part name", "Net", "Tax", "Gross"], ["Brass hook", "", "1", "5"], ["Pen", "3", "", ""]]
    cells = (
        draw_text(50 + 90 * x, 680 - 16 * y, cell) for y, row in enumerate(rows) for x, cell in enumerate(row)
    )
    path = write_pdf(
        transform + draw_text(50, 700, "Prices") + "".join(cells) + draw_text(50, 620, "In euros."),
        rotation=rotation,
    )
    (passage,) = read_passages(path)
    assert passage.text.splitlines() == [
        "Prices",
        "| Part name | Net | Tax | Gross |",
        "|---|---|---|---|",
        "| Brass hook |  | 1 | 5 |",
        "| Pen | 3 |  |  |",
        "",
        "In euros.",
    ]


def test_table_from_matplotlib_keeps_its_columns():
    figure = Figure()
    figure.add_subplot().table(
        [["Größe", "", "5"], ["Pen", "3", ""]], colLabels=["Part", "Net", "Gross"], loc="center"
    )
    figure.axes[0].axis("off")
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig("a.pdf")
    assert read_passages("a.pdf")[0].text.endswith("| Größe |  | 5 |\n| Pen | 3 |  |")


def test_borders_separate_tight_cells_and_join_wrapped_ones():
    borders = "".join(f"{x} 660 m {x} 712 l S " for x in (48, 72, 122, 142, 162))
    borders += "".join(f"48 {y} m 162 {y} l S " for y in (660, 696, 712))
    cells = [(50, 700, "Item"), (74, 700, "Details"), (124, 700, "Net"), (143, 700, "Tax")]
    cells += [(50, 684, "Pen"), (74, 684, "Writes in"), (74, 672, "blue"), (154, 672, "1")]
    (passage,) = read_passages(write_pdf(borders + "".join(draw_text(*cell) for cell in cells)))
    assert (
        passage.text == "| Item | Details | Net | Tax |\n|---|---|---|---|\n| Pen | Writes in blue |  | 1 |"
    )


@pytest.mark.parametrize("text", ["שלום עולם", "Größe"])
def test_text_is_in_reading_order(text):
    figure = Figure()
    figure.text(0.1, 0.5, text)
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig("a.pdf")
    assert read_passages("a.pdf")[0].text == text


@pytest.mark.parametrize("raise_mark", ["4 Ts", "72.3 4 Td"])
def test_footnote_mark_is_not_a_digit_of_the_number(raise_mark):
    content = f"BT /F 10 Tf 50 700 Td (Sold 83,190,556) Tj /F 6 Tf {raise_mark} (2) Tj ET"
    assert read_passages(write_pdf(content))[0].text == "Sold 83,190,556^2"


def test_columns_of_prose_are_read_one_after_the_other():
    lines = [(50, 700, "Left one"), (50, 688, "left two."), (320, 700, "Right one"), (320, 688, "right two.")]
    (passage,) = read_passages(write_pdf("".join(draw_text(*line) for line in lines)))
    assert passage.text == "Left one\nleft two.\nRight one\nright two."


def test_form_values_follow_their_labels():
    labels = draw_text(50, 700, "Name:") + draw_text(50, 670, "Insured:") + draw_text(50, 640, "PIN:")
    fields = [
        {"FT": "/Tx", "T": "f1", "V": "Größe GmbH", "Rect": [120, 696, 300, 712]},
        {
            "FT": "/Btn",
            "T": "f2",
            "V": "/Yes",
            "AS": "/Yes",
            "AP": {"N": {"Yes": {}}},
            "Rect": [120, 668, 130, 678],
        },
        {"FT": "/Tx", "T": "f3", "V": "1234", "Ff": 1 << 13, "Rect": [120, 636, 300, 652]},
        {"FT": "/Tx", "T": "f4", "TU": "Remarks", "V": "Urgent", "Rect": [50, 560, 300, 620]},
    ]
    (passage,) = read_passages(write_pdf(labels, fields=fields))
    assert passage.text == "Name: Größe GmbH\nInsured: ☒\nPIN:\nRemarks: Urgent"


def test_pdf_with_an_empty_password_is_read():
    assert read_passages(write_pdf(draw_text(50, 700, "Hidden"), password=""))[0].text == "Hidden"


@pytest.mark.parametrize(
    ("read", "cause"),
    [
        (lambda: read_texts("a.pdf", b"%PDF-1.4 oops"), "not a readable PDF"),
        (lambda: read_passages(write_pdf(IMAGE)), "OCR"),
        (
            lambda: read_passages(write_pdf(draw_text(50, 700, "Hidden"), password="secret")),
            "needs a password",
        ),
    ],
)
def test_unreadable_pdf_raises_with_the_cause(read, cause):
    with pytest.raises(InputError, match=cause):
        read()


@pytest.mark.parametrize(("row", "is_header"), [("Zone,Days,Fee", True), ("Cord,soon,3", False)])
def test_aligned_second_table_gets_its_own_header(row, is_header):
    lines = ["Part,Price,Stock", "Hook,4,7", "Pen,5,9", "Shipping", row, "EU,3,5"]
    content = "".join(
        draw_text(50 + 100 * column, 700 - 20 * index, cell)
        for index, line in enumerate(lines)
        for column, cell in enumerate(line.split(","))
    )
    (passage,) = read_passages(write_pdf(content))
    assert ("\nShipping\n| Zone | Days | Fee |\n|---|---|---|\n| EU |" in passage.text) == is_header
    assert passage.text.count("|---|---|---|") == 1 + is_header
