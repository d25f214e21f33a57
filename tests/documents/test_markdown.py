import base64
import random
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fanfuse.documents import read_passages
from tests.documents.support import read_texts


def test_chunks_break_at_headings():
    Path("a.md").write_text(f"# Care\n\n## Brass\n\n{'Polish it. ' * 7}\n\n## Glass\n\n{'Wash it. ' * 7}")
    assert read_passages("a.md", chunk_chars=120)[-1].text.startswith("Care\n## Glass\n\nWash it.")


@pytest.mark.parametrize(
    "top",
    [
        "# Plans",
        "Plans\n=====",
        "[![build](badge.svg)](ci)\n\n# Plans",
        '---\ntitle: "Plans"\nsidebar: 3\n---',
        "---\ntitle: Plans\n---\n\n# Plans",
    ],
)
def test_chunk_repeats_its_enclosing_headings(top):
    filler = "Größe zählt. " * 7
    code = "```sh\n# a comment\nrun\n```"
    plans = (
        f"## {name}\n\n{filler}\n\n{code}\n\n### Limits\n\n{filler}\n\n{users} users. {filler}"
        for name, users in [("Basic", 5), ("Pro", 50)]
    )
    Path("a.md").write_text("\n\n".join([top, *plans]), "utf-8")
    texts = [passage.text for passage in read_passages("a.md", chunk_chars=120)]
    assert [text.partition(" users")[0] for text in texts if "users" in text] == [
        "Plans\nBasic\nLimits\n5",
        "Plans\nPro\nLimits\n50",
    ]
    assert any(text.startswith("Plans\nPro\n### Limits") for text in texts)


def test_code_fence_in_list_item_hides_no_heading():
    Path("a.md").write_text(f"# Basic\n\n1. ```sh\n   run\n   ```\n\n# Pro\n\n{'It is blue. ' * 20}")
    assert read_passages("a.md", chunk_chars=120)[-1].text.startswith("Pro\n")


def test_each_chunk_starts_with_front_matter_title():
    Path("a.md").write_text(f"---\ntitle: Plans\n---\n\n{'It is blue. ' * 20}")
    assert {passage.text.splitlines()[0] for passage in read_passages("a.md", chunk_chars=120)} == {"Plans"}


def test_top_heading_ends_at_the_next_one():
    Path("a.md").write_text(f"# X200\n\n{'It is red. ' * 7}\n\n# Y300\n\n{'It is blue. ' * 20}")
    blue = [passage.text for passage in read_passages("a.md", chunk_chars=120) if "blue" in passage.text]
    assert {text.splitlines()[0] for text in blue} == {"# Y300", "Y300"}


def test_each_table_chunk_has_the_header_once():
    header = "| SKU | Net | Gross |"
    rows = "".join(f"| A{n} | {n}.10 | {n}.50 |\n" for n in range(200))
    Path("a.md").write_text(f"# Prices\n\n{header}\n|---|--:|--:|\n{rows}\n{'All in euros. ' * 10}")
    *table, after = read_passages("a.md", chunk_chars=150)
    assert {passage.text.count(header) for passage in table} == {1}
    assert after.text.startswith("Prices\nAll in euros.")


@pytest.mark.parametrize("markup", ["![Diagram]({})", '<img alt="Diagram" src="{}">', "[Diagram]: <{}>"])
def test_embedded_image_data_is_removed(markup):
    uri = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(45_000)).decode()
    expected = f"# Wiring\n\n{markup.format('')}\n\nBrown is live."
    assert read_texts("a.md", f"# Wiring\n\n{markup.format(uri)}\n\nBrown is live.") == [expected]


def test_long_table_header_is_repeated_whole_and_rows_stay_whole():
    header = "| " + " | ".join(f"Measured quantity number {n}" for n in range(10)) + " |"
    rows = [f"| **A{n}** |" + " `1.5` |" * 9 for n in range(100)]
    texts = read_texts("a.md", "\n".join([header, "|---" * 10 + "|", *rows]))
    assert len(header) > 263
    assert all(text.startswith(header) for text in texts)
    assert [line for text in texts for line in text.splitlines() if "**A" in line] == rows


@pytest.mark.parametrize("separator", ["", "\n", "\n\n"])
def test_each_chunk_of_an_html_table_has_its_header(separator):
    rows = separator.join(f"<tr><td>A{n}</td><td>{n}.50</td></tr>" for n in range(200))
    table = f"<div><table><tr><th>SKU</th><th>Price</th></tr>{separator}{rows}</table></div>"
    texts = read_texts("a.md", f"# Prices\n\n{table}\n\nAll in euros.")
    assert all("| SKU | Price |" in text for text in texts if "| A" in text)
    assert sum(text.count("| A") for text in texts) == 200
    assert texts[-1].endswith("All in euros.")


def test_html_table_in_a_code_block_stays_as_written():
    source = "```html\n<table><tr><td>a</td><td>b</td></tr></table>\n```"
    assert read_texts("a.md", source) == [source]


@pytest.mark.parametrize(
    ("source", "title", "date"),
    [
        ("---\ntitle: 'Plans: 2026'\ndate: 2026-01-06 10:00\n---\n# Basic", "Plans: 2026", "2026-01-06"),
        ("# Plans\n\n## Basic", "Plans", None),
        ("# Basic\n\n# Pro", "a", None),
    ],
)
def test_title_and_date(source, title, date):
    Path("a.md").write_text(source)
    (passage,) = read_passages("a.md")
    assert (passage.metadata["title"], passage.metadata.get("date")) == (title, date)


MARKUP = [
    "\n",
    "\n\n",
    "# ",
    "> ",
    "- ",
    "```",
    "|",
    "|-|-|",
    "===",
    "<table>",
    "<tr><td>",
    "<td>",
    "</table>",
    "    ",
]


@given(st.lists(st.sampled_from(MARKUP), max_size=40), st.sampled_from(["a.md", "a.html", "a.py"]))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True, deadline=None)
def test_no_word_is_lost_in_any_markup(markup, name):
    source = "".join(f"w{index}x{piece}{markup[-index]}" for index, piece in enumerate(markup)) + "end"
    output = "".join(read_texts(name, source))
    assert [index for index in range(len(markup)) if f"w{index}x" not in output] == []


def test_wrapped_base64_is_removed_with_its_last_line():
    data = f"{'QUJD' * 19}\n" * 3 + "QUJDRA=="
    assert read_texts("a.md", f"![Logo](data:image/png;base64,{data})\nText") == ["![Logo]()\nText"]
