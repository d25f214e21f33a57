import inspect
import re
from pkgutil import resolve_name

import pytest

from fanfuse.settings import Settings
from tests.support.endpoint import Endpoint
from tests.support.samples import ROOT, list_samples, run_page

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]


def write_reply(messages):
    is_plan = "search queries" in messages[0]["content"]
    return (
        "L12-B7 price\nreturn period\nbrass socket cost\nrefund policy" if is_plan else "It is in stock [1]."
    )


@pytest.mark.parametrize("page", [page for page in PAGES if any(not test for test, _ in list_samples(page))])
def test_samples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    with Endpoint(write_reply) as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        run_page(page)


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_marked_samples_have_a_test(page):
    for test_file in {test_file for test_file, _ in list_samples(page) if test_file}:
        assert page in (ROOT / test_file).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_and_anchors_resolve(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", (ROOT / page).read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)", text):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"


def test_tutorial_prints_the_output_that_it_shows(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    run_page("docs/tutorial.md")
    blocks = re.findall(
        r"```text\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), re.DOTALL
    )
    assert capsys.readouterr().out.split() == "".join(blocks).split()


@pytest.mark.real  # importing fanfuse.models loads PyTorch
def test_reference_signatures_name_the_actual_parameters():
    block = re.search(
        r"```text\n(.*?)```", (ROOT / "docs/reference.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    for line in filter(None, block.replace("\n    ", " ").splitlines()):
        if line.startswith("# "):
            module = line.removeprefix("# ")
            continue
        name, _, parameters = line.partition("(")
        documented = inspect.signature(eval(f"lambda {parameters[:-1]}: None"))
        actual = inspect.signature(resolve_name(f"{module}:{name}"))
        assert list(documented.parameters) == [key for key in actual.parameters if key != "self"], line


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if page not in readme] == []


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    assert [
        name for name in Settings.__annotations__ if not re.search(rf"^\|[^|]*`{name}`", page, re.M)
    ] == []
