import pytest

from fanfuse import InputError
from fanfuse.documents import read_passages
from tests.documents.support import read_texts, write_file


def test_page_keeps_its_structure_title_and_date():
    page = """<?xml version="1.0" encoding="utf-8"?><html><head><title>Care &amp; repair</title>
    <meta property="article:published_time" content="2026-01-06T10:00:00Z"><style>p {}</style></head>
    <body><nav>Home</nav><script>track()</script><!-- draft --><p hidden>Old</p>
    <p style="display: none">Old</p>
    <h2>Brass<a href="#b">¶</a></h2><p>Polish <b>gen</b>tly,
    twice.<br>Sold: 556<sup>2</sup></p><ol start="3"><li><p>Unplug</p><ul><li>Wait</ul><li>Wipe</ol>
    <pre>if lit:\n    dim()</pre><div role="tabpanel" hidden>Second tab</div></body></html>"""
    (passage,) = read_passages(write_file("a.html", page))
    assert passage.text.split("\n\n") == [
        "Care & repair\n## Brass",
        "Polish gently, twice.\nSold: 556^2",
        "3. Unplug",
        "  - Wait",
        "4. Wipe",
        "```\nif lit:\n    dim()\n```",
        "Second tab",
    ]
    assert (passage.metadata["title"], passage.metadata["date"]) == ("Care & repair", "2026-01-06")


def test_merged_and_empty_cells_keep_their_columns():
    table = """<table><caption>In euros</caption>
    <tr><th rowspan=2>Line<th colspan=2>Price<tr><th>Net<th>Gross
    <tr><td rowspan=2>Mica<td><td>5<tr><td>a|b<td>6</table>"""
    (text,) = read_texts("a.html", table)
    assert text.splitlines() == [
        "In euros",
        "| Line | Price | Price |",
        "| Line | Net | Gross |",
        "|---|---|---|",
        "| Mica |  | 5 |",
        "| Mica | a\\|b | 6 |",
    ]


def test_layout_table_is_read_as_blocks():
    page = "<table><tr><td>Menu<td><h1>Prices</h1><table><tr><td>a<td>b<tr><td>1<td>2</table></table>"
    assert read_texts("a.htm", page) == ["Menu\n\n# Prices\n\n| a | b |\n|---|---|\n| 1 | 2 |"]


@pytest.mark.parametrize(
    "page",
    [
        "<p>Top</p>" + "<div>" * 5000 + "Deep",
        "<table><tr><td>a<td colspan=1000 rowspan=9999>b" + "<tr>" * 9999,
    ],
    ids=["nesting", "merged cells"],
)
def test_page_past_a_limit_is_refused(page):
    with pytest.raises(InputError, match="limit"):
        read_texts("a.html", page)


def test_content_without_a_body_tag_is_read():
    assert read_texts("a.html", "<title>Care</title><main>Polish it.</main>") == ["Care\nPolish it."]


@pytest.mark.parametrize("old_price", ["<s>45</s>", '<span style="text-decoration: line-through">45</span>'])
def test_crossed_out_text_is_marked(old_price):
    assert read_texts("a.html", f"<p>Price: {old_price} 40 euros</p>") == ["Price: ~~45~~ 40 euros"]
