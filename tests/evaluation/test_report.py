import pytest
from playwright.sync_api import sync_playwright

from fanfuse import Passage
from fanfuse.evaluation import Question, evaluate
from fanfuse.evaluation.reporting import html
from tests.evaluation.samples import make_retriever
from tests.support.programs import require_program

MARKUP = (
    "</script></td><script>document.title='ran'</script><img src=x onerror=alert(1)>'\" {{ 7 * 7 }} $\\bad$"
)


@pytest.fixture(scope="module")
def evaluation():
    passages = [Passage(f"黄铜灯罩环 {MARKUP}", "a", {"source": MARKUP}), Passage("حلقة \ud800", "b")]
    questions = [
        Question(f"1{MARKUP}", f"灯罩多少钱？{MARKUP}", ["a", MARKUP * 2], ["价格", MARKUP]),
        Question("2", "Which ring?", "b", "lookup"),
    ]
    rewrites = {question.id: [MARKUP] for question in questions}
    return evaluate(questions, {"<b>keyword": make_retriever({}, passages)}, rewrites=rewrites)


@pytest.mark.real
def test_report_is_self_contained_escapes_markup_and_filters(evaluation, tmp_path):
    evaluation.write_report(tmp_path / "out.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "out.html").as_uri())
        assert page.title() != "ran"
        assert page.eval_on_selector_all("img", "all => all.map(img => img.naturalWidth > 0)") == [True, True]
        page.select_option("#type", "价格")
        assert page.locator(".question:visible").count() == 1
        page.click(".question:visible > summary")
        assert f"黄铜灯罩环 {MARKUP}" in page.inner_text(".question:visible .grid")
        page.fill("#words", "no such question")
        assert page.is_visible("#none")
    assert (len(requests), errors) == (1, [])


def test_notebook_gets_markup_as_text(evaluation):
    assert "<b>keyword" not in evaluation._repr_html_()
    assert "&lt;b&gt;keyword" in evaluation._repr_html_()


def test_long_report_shows_only_the_worst_questions(evaluation, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "MAX_REPORT_QUESTIONS", 1)
    evaluation.write_report(tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert page.count('class="question"') == 1
    assert "The 1 worst of 2 questions" in page
    assert [path.name for path in tmp_path.iterdir()] == ["out.html"]
