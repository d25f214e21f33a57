import json
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from fanfuse import models
from fanfuse.cli import components, main
from fanfuse.models import defaults
from tests.support.endpoint import Endpoint, Reply

ROOT = Path(__file__).parents[2]
SHOP = str(ROOT / "examples" / "shop")
QUESTION = "What does express shipping cost, and how long is the warranty?"
LOCAL_PACKAGES = ("torch", "transformers", "sentence_transformers", "huggingface_hub")
CLI_PACKAGES = ("rich", "bm25s", "numpy", "pypdf", "semantic_text_splitter", "platformdirs")


def make_script(answer="It is 12 euros [1].", plan="express shipping price\nwarranty length in years\n"):
    return lambda messages: answer if "Sources:" in messages[-1]["content"] else plan


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FANFUSE_CACHE_DIR", str(tmp_path / ".cache"))


@pytest.fixture
def endpoint():
    with Endpoint(make_script()) as endpoint:
        yield endpoint


@pytest.fixture
def ask(endpoint, capsys):
    def ask(*arguments):
        code = main(["ask", *map(str, arguments), *get_endpoint_arguments(endpoint), "--keyword-only"])
        return code, *capsys.readouterr()

    return ask


def get_endpoint_arguments(endpoint):
    return "--model", "mock", "--base-url", endpoint.url


def start_command(*arguments, without=LOCAL_PACKAGES):
    """The command in a process in which the named packages cannot be imported."""
    code = (
        "import runpy, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"sys.modules.update(dict.fromkeys({without!r})); runpy.run_module('fanfuse', run_name='__main__')"
    )
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_exit(process):
    with process:
        out, err = process.communicate(timeout=600)
    return process.returncode, out, err


def test_shows_the_sub_queries_the_answer_and_its_source(ask):
    code, out, _ = ask("What does the l12b7 cost?", SHOP)
    assert code == 0
    assert "  express shipping price\n" in out
    assert "Answer\nIt is 12 euros [1].\n" in out
    assert f"Status: answered\n\nSources\n  [1] {SHOP}/catalogue.csv, row 2\n" in out
    assert "Ranking" not in out


def test_each_claim_has_its_quote_and_unsupported_values_are_flagged(ask, endpoint, tmp_path):
    (tmp_path / "returns.txt").write_text("We ship on Mondays. You can return a lamp within 30 days.")
    endpoint.script = make_script("You can return a lamp within 45 days. Zebras gallop quickly.")
    _, out, _ = ask("When can I return a lamp?", tmp_path, "--mode", "fast")
    assert out.partition("not proof)\n")[2].splitlines()[:5] == [
        "  You can return a lamp within 45 days.",
        '      [1] "You can return a lamp within 30 days."',
        "      Unsupported (in no source): 45",
        "  Zebras gallop quickly.",
        "      No source matches this sentence.",
    ]
    assert f"the model cited none)\n  [1] {tmp_path}/returns.txt\n" in out


def test_not_found_status_is_shown_without_its_marker(ask, endpoint):
    endpoint.script = make_script("NOT FOUND\nThe sources do not say.")
    code, out, _ = ask(QUESTION, SHOP)
    assert (code, "NOT FOUND" in out) == (0, False)
    assert "Status: not found in the sources\n" in out


def test_second_round_shows_its_searches_before_the_answer(ask, endpoint):
    replies = iter(["SEARCH: bulb flicker dimmer\n", "It is 12 euros [1]."])
    endpoint.script = lambda messages: next(replies)
    _, out, _ = ask(QUESTION, SHOP, "--mode", "fast")
    assert "Further searches\n  bulb flicker dimmer\n" in out.partition("Answer\nIt is 12 euros")[0]


def test_where_keeps_other_passages_out_of_the_prompt(ask, endpoint, tmp_path):
    (tmp_path / "terms.csv").write_text("tenant,warranty\nacme,two years\nglobex,nine years\n")
    assert ask(QUESTION, tmp_path, "--where", "tenant=acme")[0] == 0
    sent = str([request.messages for request in endpoint.requests])
    assert ("two years" in sent, "globex" in sent) == (True, False)


def test_long_question_fits_the_default_budget(ask):
    assert ask("warranty " + "0x3f9a " * 3000, SHOP, "--mode", "fast")[0] == 0


def test_explain_shows_the_votes(ask):
    assert "q1 in keyword: rank 1" in ask(QUESTION, SHOP, "--explain")[1]


def test_a_shared_code_shows_each_record(ask):
    shared = ask("What does the K40-C2 cost?", SHOP)[1].partition("share a code")[2]
    assert "Harbour" in shared
    assert "Orchard" in shared


def test_json_option_writes_only_json_to_stdout(ask, tmp_path):
    (tmp_path / "photo.png").touch()
    code, out, err = ask(QUESTION, SHOP, tmp_path, "--json")
    result = json.loads(out)
    assert (code, result["text"], result["citations"][0]["number"]) == (0, "It is 12 euros [1].", 1)
    assert "photo.png" in result["skipped_files"][0]
    assert "photo.png" in err


def test_many_skipped_files_are_grouped_by_cause(ask, tmp_path):
    for number in range(100):
        (tmp_path / f"{number}.png").touch()
    (tmp_path / "manual.pdf").write_text("not a PDF")
    for name in ("terms.odt", "web.rtf", "web2.RTF"):
        (tmp_path / name).touch()
    _, _, err = ask(QUESTION, SHOP, tmp_path)
    assert "manual.pdf: not a readable PDF" in err
    assert "terms.odt: .odt files are not read" in err
    assert re.search(r"web.rtf: .rtf files are not read.* 1 more", err)
    assert re.search(r"0.png: .png files are not read.* 99 more", err)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_markup_and_control_characters_stay_text(ask, endpoint, tmp_path, monkeypatch, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    markup = "[red]lamp :smile: \x1b]0;title\x07\x9b"
    (tmp_path / f"{markup}.txt").write_text(f"{markup}[/]")
    (tmp_path / f"{markup}.png").touch()
    endpoint.script = make_script(f"{markup}[/] [1]", f"{markup} shade")
    code, out, err = ask(markup, tmp_path, "--explain")
    assert code == 0
    assert "[red]lamp :smile: ]0;title[/] [1]" in out
    assert "[red]lamp :smile: ]0;title.txt" in out
    assert "[red]lamp :smile: ]0;title.png" in err
    assert not any(control in out + err for control in ("\x1b]", "\x07", "\x9b"))


def test_unmatched_citation_is_a_warning(ask, endpoint):
    endpoint.script = make_script("It is free [77].")
    _, out, err = ask(QUESTION, SHOP)
    assert "[77]" not in out
    assert "cited none" in out
    assert "[77]" in err


def test_no_hits_prints_a_message_and_exits_with_zero(ask, endpoint):
    code, out, _ = ask("zebra", SHOP, "--mode", "fast")
    assert (code, endpoint.requests) == (0, [])
    assert "No passages were found" in out


def test_planner_failure_is_a_warning(ask, endpoint):
    endpoint.script = make_script(plan=Reply("planner is down", status=400))
    code, out, err = ask(QUESTION, SHOP)
    assert code == 0
    assert "12 euros" in out
    assert "planner is down" in err


@pytest.mark.parametrize(
    ("script", "exit_code", "cause"),
    [
        (make_script(Reply("It is", ending="cut")), 1, "broke off"),
        (Reply("no", status=401), 2, "FANFUSE_API_KEY"),
    ],
)
def test_a_failed_answer_is_an_error(ask, endpoint, script, exit_code, cause):
    endpoint.script = script
    code, _, err = ask(QUESTION, SHOP)
    assert code == exit_code
    assert cause in err


def test_truncated_answer_lists_all_sources(ask, endpoint):
    endpoint.script = make_script(Reply("It is 12 euros [2]. You can", finish_reason="length"))
    code, out, _ = ask(QUESTION, SHOP)
    text, sources = out.split("Sources (all that the model was given)")
    assert (code, "12 euros [2]" in text, f"[2] {SHOP}" in sources) == (1, True, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([" ", SHOP], "question is empty"), ([QUESTION, "no-such-directory"], "no-such-directory")],
)
def test_usage_error_is_one_line(arguments, cause, capsys):
    assert main(["ask", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--top-k 0", "top_k must be"),
        ("--where 'price>3'", "FIELD=VALUE"),
        ("--timeout nan", "timeout must be"),
        ("--max-context-tokens 0", "max_context_tokens must be"),
        ("--base-url http://127.0.0.1/v1", "needs --model"),
        ("--model mock --base-url 127.0.0.1", "http"),
        ("--model mock --base-url ''", "is empty"),
        ("--model gpt-4o", "--base-url"),
        ("--embedder ./no-such-directory", "neither a directory nor"),
        ("--reranker ''", "neither a directory nor"),
    ],
)
def test_a_bad_option_is_refused_before_a_file_is_read(options, cause, monkeypatch, capsys):
    monkeypatch.delattr(components, "open_files")
    assert main(["ask", QUESTION, SHOP, *shlex.split(options)]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("is_local", [False, True])
def test_too_small_a_budget_is_refused_before_files_and_models(is_local, endpoint, monkeypatch, capsys):
    monkeypatch.delattr(components, "open_files")
    monkeypatch.delattr(components, "build_llm")
    model = () if is_local else get_endpoint_arguments(endpoint)
    assert main(["ask", "灯" * 4000, SHOP, "--max-context-tokens", "1000", *model]) == 2
    assert "max_context_tokens" in capsys.readouterr().err
    assert not endpoint.requests


def test_model_without_base_url_sends_no_request(endpoint, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-unused")
    assert main(["ask", QUESTION, SHOP, "--model", "gpt-4o-mini"]) == 2
    assert "--base-url" in capsys.readouterr().err
    assert not endpoint.requests


def test_the_key_comes_from_the_environment(ask, endpoint, monkeypatch):
    monkeypatch.setenv("FANFUSE_API_KEY", "open-sesame")
    ask(QUESTION, SHOP)
    assert endpoint.requests[-1].headers["authorization"] == "Bearer open-sesame"


@pytest.mark.parametrize(
    ("text", "embedder"),
    [
        ("You can return it to the shop.", defaults.EMBEDDER),
        ("Sie koennen die Ware mit der Post an uns senden.", defaults.MULTILINGUAL_EMBEDDER),
        ("三十天内可以退货", defaults.MULTILINGUAL_EMBEDDER),
    ],
)
def test_the_embedder_fits_the_language(endpoint, tmp_path, monkeypatch, text, embedder):
    loaded = []
    fake = lambda name: loaded.append(name) or (lambda texts: [[1.0]] * len(texts))  # noqa: E731
    monkeypatch.setitem(vars(models), "LocalEmbedder", fake)
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert main(["ask", text, str(tmp_path), *get_endpoint_arguments(endpoint)]) == 0
    assert loaded == [embedder]


def test_an_endpoint_needs_no_local_extra(endpoint):
    code, out, err = wait_for_exit(start_command("ask", QUESTION, SHOP, *get_endpoint_arguments(endpoint)))
    assert code == 0
    assert "12 euros" in out
    assert "keyword only" in err


@pytest.mark.parametrize(("missing", "extra"), [(LOCAL_PACKAGES, "local"), (CLI_PACKAGES, "cli")])
def test_a_missing_extra_is_named(missing, extra):
    code, _, err = wait_for_exit(start_command("ask", QUESTION, SHOP, without=missing))
    assert code == 2
    assert f'pip install "fanfuse[{extra}]"' in err


@pytest.mark.parametrize("command", [[], ["ask"], ["search"], ["chat"], ["eval"]])
def test_help_imports_nothing_heavy(command):
    heavy = (*LOCAL_PACKAGES, *CLI_PACKAGES, "openai", "tiktoken")
    code, out, _ = wait_for_exit(start_command(*command, "--help", without=heavy))
    assert code == 0
    assert out.startswith("usage: fanfuse")


def test_ctrl_c_ends_a_hanging_run(endpoint):
    asked = threading.Event()
    endpoint.script = lambda messages: asked.set() or Reply(first_token=math.inf)
    process = start_command("ask", QUESTION, SHOP, *get_endpoint_arguments(endpoint), "--mode", "classic")
    assert asked.wait(300)
    process.send_signal(signal.SIGINT)
    code, _, err = wait_for_exit(process)
    assert (code, err.splitlines()[-1]) == (130, "fanfuse: interrupted")


def test_a_closed_pipe_ends_the_run_quietly(endpoint):
    closed = threading.Event()
    endpoint.script = lambda messages: closed.wait(300) and make_script()(messages)
    with start_command("ask", QUESTION, SHOP, *get_endpoint_arguments(endpoint)) as process:
        process.stdout.close()
        closed.set()
        err = process.stderr.read()
    assert process.returncode == 141
    assert "Error" not in err


@pytest.mark.real
def test_local_models_answer_and_a_second_run_embeds_nothing(endpoint, monkeypatch, capsys):
    from fanfuse.models import LocalEmbedder

    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    arguments = ["ask", "How long is the warranty on bulbs?", SHOP, "--top-k", "1", "--json"]
    assert main([*arguments, "--model", model, "--mode", "fast"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert "years" in result["text"]
    assert {vote["retriever"] for vote in result["sources"][0]["votes"]} >= {"keyword", "vector"}

    monkeypatch.setattr(LocalEmbedder, "__call__", lambda *_: pytest.fail("embedded again"))
    assert main([*arguments, *get_endpoint_arguments(endpoint)]) == 0


@pytest.mark.real
def test_the_commands_in_the_docs_run(endpoint, monkeypatch):
    monkeypatch.chdir(ROOT)
    page = Path("docs", "command-line.md").read_text().replace(f"\\{os.linesep}", "")
    commands = [
        shlex.split(line)[1:]
        for line in page.splitlines()
        if line.startswith(("fanfuse ask ", "fanfuse search "))
    ]
    assert commands
    assert [main([*command, *get_endpoint_arguments(endpoint)]) for command in commands] == [0] * len(
        commands
    )


def test_file_label_distinguishes_similar_pages(ask, endpoint, tmp_path):
    endpoint.script = make_script(plan="Y300 battery life\n")
    for product, hours in (("X200", 5), ("Y300", 9)):
        (tmp_path / product).mkdir()
        (tmp_path / product / "manual.txt").write_text(f"The battery lasts {hours} hours.")
    code, _, _ = ask("How long does the Y300's battery last?", tmp_path, "--top-k", 1)
    prompt = endpoint.requests[-1].messages[-1]["content"]
    assert code == 0
    assert re.search(r'name="Y300/manual".*>\nThe battery lasts 9 hours.', prompt)
    assert str(tmp_path) not in prompt


def test_prompt_omits_the_directory_of_ambiguous_records(ask, endpoint, tmp_path):
    for shop, price in (("north", 5), ("south", 9)):
        (tmp_path / f"{shop}.csv").write_text(f"sku,price\nK40-C2,{price}\n")
    ask("What does the K40-C2 cost?", tmp_path)
    prompt = endpoint.requests[-1].messages[-1]["content"]
    assert re.search(r'"south" note="one of several.* price="9"', prompt)
    assert str(tmp_path) not in prompt


def test_nothing_follows_the_sources_at_exit(endpoint):
    code = (
        "import atexit, os, runpy; atexit.register(os.write, 2, b'nanobind: leaked 1 types!'); "
        "runpy.run_module('fanfuse', run_name='__main__')"
    )
    endpoint.script = make_script("It is 12 euros [1]. It is free [77].")
    arguments = [
        "ask",
        "What does the K40-C2 cost?",
        SHOP,
        "--keyword-only",
        *get_endpoint_arguments(endpoint),
    ]
    output = subprocess.check_output(
        [sys.executable, "-c", code, *arguments], stderr=subprocess.STDOUT, text=True
    )
    assert re.search(r"\nSources\n(  \[\d\] .*\n      .*\n)+\Z", output)
