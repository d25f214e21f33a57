import json

import pytest

from fanfuse.cli import components, main
from tests.support.endpoint import Endpoint
from tests.support.samples import ROOT

SHOP = str(ROOT / "examples" / "shop")


@pytest.fixture
def search(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("FANFUSE_CACHE_DIR", str(tmp_path / ".cache"))

    def run_search(*arguments):
        return main(["search", *map(str, arguments), "--keyword-only"]), *capsys.readouterr()

    return run_search


def test_passages_are_listed_without_an_llm(search, monkeypatch):
    monkeypatch.delattr(components, "build_llm")
    exit_code, out, _ = search("l12b7", SHOP, "--top-k", 1)
    assert exit_code == 0
    assert f"Passages\n  [1] {SHOP}/catalogue.csv, row 2\n      sku: L12-B7\n" in out


@pytest.mark.parametrize("options", [[], ["--in-memory"]])
def test_repeated_where_options_are_intersected(search, options, tmp_path):
    where = ["--where", "file_label=catalogue", "--where", '{"row": {"$lt": 4}}']
    _, out, _ = search("sku return", SHOP, "--json", *where, *options)
    assert sorted(hit["passage"]["metadata"]["row"] for hit in json.loads(out)["hits"]) == [2, 3]
    assert (tmp_path / ".cache").exists() == (not options)


@pytest.mark.parametrize(("where", "hint"), [("skuu=L12-B7", "Try: sku"), ("sku=none", "compared exactly")])
def test_where_that_matches_nothing_is_explained(search, where, hint):
    exit_code, out, err = search("lamp", SHOP, "--where", where)
    assert exit_code == 0
    assert out.endswith("No passages were found.\n")
    assert hint in err


def test_model_plans_with_the_description_and_scopes_are_shown(search, tmp_path):
    for company in ("Globex", "Initech"):
        (tmp_path / f"{company}.md").write_text(f"# {company} NDA\n\nThe term is two years.")
    with Endpoint(lambda messages: "term | in: Globex NDA\nterm years | in: Umbrella\n") as endpoint:
        model = ["--model", "mock", "--base-url", endpoint.url]
        question = "How long is the term of the Globex NDA, and of Umbrella's?"
        _, out, _ = search(question, tmp_path, "--description", "our contracts", *model)
    scopes = out.partition("Scopes\n")[2].partition("\n\n")[0].splitlines()
    assert "our contracts" in str(endpoint.requests[0].messages)
    assert scopes[0].startswith("  Globex NDA: {")
    assert scopes[1] == "  Umbrella: nothing in these files matches"


def test_markup_and_control_characters_stay_text(search, tmp_path, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    (tmp_path / "a.txt").write_text("[red]lamp :smile: \x1b]0;title\x07\x9b[/]\nPassages")
    _, out, _ = search("lamp", tmp_path)
    assert "      [red]lamp :smile: " in out
    assert "\n      Passages\n" in out
    assert not any(control in out for control in ("\x1b]", "\x07", "\x9b"))
