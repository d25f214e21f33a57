import zipfile
from datetime import date, datetime

import docx
import openpyxl
import pptx
import pytest
import xlsxwriter
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from fanfuse import InputError
from fanfuse.documents import read_passages, read_records
from fanfuse.documents.readers import office
from tests.documents.support import read_texts, write_file

NAMESPACES = nsdecls("w") + ' xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'


def format_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def read_docx(document, body_xml="", **options):
    for element in list(parse_xml(f"<w:body {NAMESPACES}>{body_xml}</w:body>")):
        document.element.body.sectPr.addprevious(element)
    document.save("a.docx")
    return read_passages("a.docx", **options)


def fill_table(table, rows):
    for row, values in zip(table.rows, rows, strict=True):
        for cell, value in zip(row.cells, values, strict=True):
            cell.text = value
    return table


def test_docx_table_chunks_repeat_title_heading_and_header():
    document = docx.Document()
    document.core_properties.modified = datetime(2026, 1, 6)
    document.add_heading("Travel policy", 0)
    document.add_heading("Allowances", 2)
    fill_table(
        document.add_table(31, 3), [["City", "Hotel", "Meals"], *([f"City {n}", "", "40"] for n in range(30))]
    )
    passages = read_docx(document, chunk_chars=200)
    assert passages[-1].text.startswith("Travel policy\nAllowances\n| City | Hotel | Meals |\n| City ")
    assert passages[-1].text.endswith("| City 29 |  | 40 |")
    assert {(p.metadata["title"], p.metadata["date"]) for p in passages} == {("Travel policy", "2026-01-06")}


def test_docx_merged_cells_keep_their_columns():
    document = docx.Document()
    table = fill_table(
        document.add_table(3, 3), [["Line", "Net", "Gross"], ["Mica", "4", "5"], ["", "free", ""]]
    )
    table.cell(1, 0).merge(table.cell(2, 0))
    table.cell(2, 1).merge(table.cell(2, 2))
    assert read_docx(document)[0].text.endswith("| Mica | 4 | 5 |\n| Mica | free | free |")


def test_docx_is_read_with_tracked_changes_accepted_and_without_hidden_text():
    changes = f"<w:del><w:r><w:delText>30</w:delText></w:r></w:del><w:ins>{format_run('60')}</w:ins>"
    runs = (
        format_run("Pay in ")
        + changes
        + format_run(" draft", "<w:vanish/>")
        + f"<w:moveFrom>{format_run('old')}</w:moveFrom>"
    )
    runs += f"<w:fldSimple>{format_run(' days')}</w:fldSimple>"
    (passage,) = read_docx(docx.Document(), f"<w:sdt><w:sdtContent><w:p>{runs}</w:p></w:sdtContent></w:sdt>")
    assert passage.text == "Pay in 60 days"


def test_docx_footnotes_text_boxes_and_page_headers_are_read_once():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidential"
    note = f'<w:footnote w:id="7"><w:p>{format_run("Net.")}</w:p></w:footnote>'
    notes = f"<w:footnotes {NAMESPACES}>{note}</w:footnotes>"
    part = Part(PackURI("/word/footnotes.xml"), "application/xml", notes.encode())
    document.part.relate_to(part, docx.opc.constants.RELATIONSHIP_TYPE.FOOTNOTES)
    box = f"<w:drawing><w:txbxContent><w:p>{format_run('Call us')}</w:p></w:txbxContent></w:drawing>"
    copies = f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>"
    shape = f"<mc:AlternateContent>{copies}</mc:AlternateContent>"
    (passage,) = read_docx(
        document, f'<w:p>{format_run("556")}<w:r><w:footnoteReference w:id="7"/>{shape}</w:r></w:p>'
    )
    assert passage.text.split("\n\n") == ["556 (footnote 1)", "Footnote 1: Net.", "Call us", "Confidential"]


def test_docx_clause_numbers_are_computed():
    document = docx.Document()
    levels = "".join(
        f'<w:lvl w:ilvl="{level}"><w:numFmt w:val="{number_format}"/><w:lvlText w:val="{label}"/></w:lvl>'
        for level, (number_format, label) in enumerate(
            [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerRoman", "(%3)")]
        )
    )
    restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride>'
    definitions = f'<w:abstractNum w:abstractNumId="90">{levels}</w:abstractNum>' + "".join(
        f'<w:num w:numId="{list_id}"><w:abstractNumId w:val="90"/>{override}</w:num>'
        for list_id, override in [(90, ""), (91, restart)]
    )
    document.part.numbering_part.element.extend(parse_xml(f"<w:a {NAMESPACES}>{definitions}</w:a>"))
    document.add_paragraph("x", "List Bullet")
    body = "".join(
        f'<w:p><w:pPr><w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{list_id}"/></w:numPr></w:pPr>'
        f"{format_run('x')}</w:p>"
        for list_id, level in [(90, 0), (90, 1), (0, 0), (90, 0), (90, 1), (90, 2), (90, 2), (91, 0)]
    )
    labels = [line.strip(" x") for line in read_docx(document, body)[0].text.split("\n\n")]
    assert labels == ["-", "1.", "1.1", "", "2.", "2.1", "(i)", "(ii)", "1."]


def test_pptx_slides_keep_tables_charts_groups_and_notes():
    presentation, skipped = pptx.Presentation(), []
    slides = [presentation.slides.add_slide(presentation.slide_layouts[5]) for _ in range(3)]
    for slide, title in zip(slides, ["Review", "Draft", "Sales"], strict=True):
        slide.shapes.title.text = title
    slides[1].element.set("show", "0")
    shapes = slides[2].shapes
    shapes.add_group_shape().shapes.add_textbox(0, 300, 9, 9).text = "Grouped"
    table = fill_table(
        shapes.add_table(3, 2, 0, 100, 9, 9).table, [["Line", "Units"], ["Mica", "4"], ["", "5"]]
    )
    table.cell(1, 0).merge(table.cell(2, 0))
    chart = CategoryChartData()
    chart.categories = ["North", "South"]
    chart.add_series("Revenue", [None, 7])
    shapes.add_chart(XL_CHART_TYPE.PIE, 0, 200, 9, 9, chart)
    slides[2].notes_slide.notes_text_frame.text = "Mention returns."
    presentation.save("a.pptx")
    _, passage = read_passages("a.pptx", on_skip=skipped.append)
    assert passage.text.split("\n\n") == [
        "# Sales",
        "| Line | Units |\n|---|---|\n| Mica | 4 |\n| Mica | 5 |",
        "|  | Revenue |\n|---|---|\n| North |  |\n| South | 7 |",
        "Grouped",
        "Speaker notes: Mention returns.",
    ]
    assert {"title": "Review", "page": 3, "position": 1}.items() <= passage.metadata.items()
    assert skipped == ["a.pptx, slide 2: hidden. Unhide it to have it read."]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (12, "General", "12"),
        (0.1 + 0.2, "General", "0.3"),
        (4006381333931, "General", "4006381333931"),
        (0.155, "0%", "15.5%"),
        (123, "00000", "00123"),
        (-4.5, '_("$"* #,##0.00_);_("$"* (#,##0.00)', "-$4.50"),
        (4.5, "#,##0.00 [$€-407]", "4.50 €"),
        (1500, '#,##0,"k"', "1500"),
        (date(2026, 1, 6), "dd/mm/yy", "2026-01-06"),
        (1.5, "[h]:mm", "36:00:00"),
        (True, "General", "TRUE"),
    ],
)
def test_xlsx_value_keeps_the_meaning_of_its_format(value, number_format, expected):
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "value")
        sheet.write("A2", value, workbook.add_format({"num_format": number_format}))
    assert [record.fields for record in read_records("a.xlsx")] == [{"value": expected}]


def test_xlsx_sheets_keep_titles_merged_cells_and_formula_values():
    skipped = []
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        sheet = workbook.add_worksheet("Prices")
        for cells, text in [("B2:D2", "In euros"), ("B3:B4", "Line"), ("C3:D3", "Price"), ("B5:B6", "Mica")]:
            sheet.merge_range(cells, text)
        for cell, values in [("C4", ["Net", "Gross"]), ("C5", [4, 5]), ("C6", [6])]:
            sheet.write_row(cell, values)
        sheet.write_formula("D6", "=C6+1", None, 7)
        workbook.add_worksheet("Remarks").write("A1", "Valid until June.")
        workbook.add_worksheet("Salaries").hide()
    passages = read_passages("a.xlsx", on_skip=skipped.append)
    assert [(passage.id, passage.metadata["sheet"], passage.text) for passage in passages] == [
        ("a.xlsx:Prices:5", "Prices", "Line: Mica\nPrice Net: 4\nPrice Gross: 5\nIn euros\nSheet: Prices"),
        ("a.xlsx:Prices:6", "Prices", "Line: Mica\nPrice Net: 6\nPrice Gross: 7\nIn euros\nSheet: Prices"),
        ("a.xlsx:Remarks:1", "Remarks", "Valid until June.\nSheet: Remarks"),
    ]
    assert skipped == ["a.xlsx, sheet 'Salaries': hidden. Unhide it to have it read."]


def test_xlsx_formula_without_a_stored_value_is_reported():
    workbook, skipped = openpyxl.Workbook(), []
    for row in (["name", "price"], ["Hook", "=1+1"]):
        workbook.active.append(row)
    workbook.save("a.xlsx")
    assert read_passages("a.xlsx", on_skip=skipped.append)[0].text == "name: Hook"
    assert "formulas with no stored value" in skipped[0]


@pytest.mark.parametrize("name", ["a.docx", "a.xlsx", "a.pptx"])
def test_damaged_encrypted_or_oversized_archive_raises_with_the_cause(name, monkeypatch):
    with pytest.raises(InputError, match=f"{name}: not a readable"):
        read_texts(name, b"PK")
    with pytest.raises(InputError, match="needs a password"):
        read_texts(name, b"\xd0\xcf\x11\xe0")
    monkeypatch.setattr(office, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("part", bytes(2**21))
    with pytest.raises(InputError, match="unpacks to 2,097,152 bytes, over the limit of 1 MiB"):
        read_passages(name)


def test_directory_of_mixed_formats_is_read_without_a_skip():
    document, presentation, workbook = docx.Document(), pptx.Presentation(), openpyxl.Workbook()
    document.add_paragraph("lamp")
    presentation.slides.add_slide(presentation.slide_layouts[0]).shapes.title.text = "lamp"
    workbook.active.append(["lamp"])
    for file, name in [(document, "a.docx"), (presentation, "a.pptx"), (workbook, "a.xlsx")]:
        file.save(name)
    for name in ("README", "Makefile", "a.html", "a.json", "a.yaml", "a.py", "a.ts", "a.sql", "a.toml"):
        write_file(name, '"lamp"')
    passages = read_passages(".", on_skip=pytest.fail)
    assert ["lamp" in passage.text for passage in passages] == [True] * 12
    assert [passage.id for passage in passages if "date" in passage.metadata] == ["a.xlsx:Sheet:1"]
    assert all({"source", "title", "doc_id", "position"} <= passage.metadata.keys() for passage in passages)


def test_crossed_out_docx_text_is_marked():
    document = docx.Document()
    paragraph = document.add_paragraph("Notice: ")
    paragraph.add_run("30 ").font.strike = True
    paragraph.add_run("60 days").font.strike = False
    document.save("a.docx")
    assert read_passages("a.docx")[0].text == "Notice: ~~30~~ 60 days"
