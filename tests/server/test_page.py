"""The chat page in a real browser."""

import json

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.corpus import MARKUP, QUESTION, QUOTE, TIMEOUT
from tests.support.endpoint import Reply
from tests.support.programs import require_program

MARKDOWN_ANSWER = f"""💡 **Unused parts** can be returned within 30 days [1]. A fee of 12 euros applies [1].

| Case | Refund |
|---|---|
| Unused | Refunds go to the original card |

`items[1]` {MARKUP} ![pixel](/pixel.png) [script](javascript:alert(1))
"""


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    chromium = require_program("chromium")
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=flags) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def submit_question(page, question):
    expect(page.get_by_role("button", name="Ask")).to_be_visible()
    page.get_by_label("Question").fill(question)
    page.keyboard.press("Enter")
    return page.locator("article").last


@pytest.mark.real
@pytest.mark.parametrize("width", [1200, 360])
def test_answer_renders_safely_and_a_citation_opens_its_quote(url, page, planner, writer, tmp_path, width):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.set_viewport_size({"width": width, "height": 740})
    planner.script = "return period <b>parts</b> | in: Returns policy\nrefund method\n"
    writer.script = MARKDOWN_ANSWER
    page.goto(f"{url}/#retail-key")
    turn = submit_question(page, f"{QUESTION} {MARKUP}")
    expect(turn).to_have_attribute("aria-busy", "false")
    page.screenshot(path=tmp_path / "answer.png")

    expect(turn.locator(".queries .scope")).to_have_text("in Returns policy")
    expect(turn.locator(".answer strong")).to_have_text("Unused parts")
    expect(turn.locator(".answer th")).to_have_text(["Case", "Refund"])
    expect(turn.locator(".answer code")).to_have_text("items[1]")
    expect(turn.locator(".notices")).to_contain_text("Found in no source: 12")
    for selector in (".question", ".answer"):
        expect(turn.locator(selector)).to_contain_text(MARKUP.removesuffix("amp;"))

    turn.get_by_role("button", name="Source 1").first.click()
    passage = page.get_by_role("dialog", name="Returns policy")
    expect(passage.locator("mark")).to_have_text(QUOTE)  # after two emoji, which are two UTF-16 units each
    expect(passage).to_contain_text("returns.pdf · page 3")
    expect(passage).to_contain_text(MARKUP)
    page.screenshot(path=tmp_path / "passage.png")

    expect(page.locator("img, b, [href^=javascript]")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.url == f"{url}/"
    assert [each for each in requested_urls if not each.startswith(url) or "pixel" in each] == []


@pytest.mark.real
def test_login_follow_up_stop_and_failure(url, page, planner, writer):
    page.goto(url)
    page.get_by_label("Key", exact=True).fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That key is not valid.")
    page.get_by_label("Key", exact=True).fill("retail-key")
    with page.expect_event("load"):
        page.keyboard.press("Enter")
    expect(submit_question(page, QUESTION).get_by_role("button", name="Source 1")).to_be_visible()

    writer.script = Reply("**Refunds** take a few days", ending="hang")
    turn = submit_question(page, "And the refund?")
    expect(turn.locator(".queries")).to_contain_text("return period")
    expect(turn.locator(".answer strong")).to_have_text("Refunds")
    assert QUESTION in str(planner.requests[-1].messages)
    page.get_by_role("button", name="Stop").click()
    expect(turn.locator(".notice")).to_have_text("Stopped.")
    assert writer.requests[-1].disconnected.wait(TIMEOUT)

    writer.script = Reply(status=500)
    expect(submit_question(page, "Return unused parts?").locator(".notice")).to_contain_text("did not finish")


def test_markdown_endpoint_emits_no_active_content(url):
    text = f"{MARKUP} <script>1</script> ![a](/b) [c](javascript:1) [d](data:text/html,1) \ud83d"
    response = httpx2.post(
        f"{url}/v1/markdown",
        content=json.dumps({"text": text}),
        headers={"authorization": "Bearer retail-key"},
    )
    html = response.json()["html"]
    assert "&lt;script&gt;" in html
    assert [tag for tag in ("<img", "<script", "<b>", 'href="javascript', 'href="data') if tag in html] == []
    assert "default-src 'none'" in httpx2.get(url).headers["content-security-policy"]
