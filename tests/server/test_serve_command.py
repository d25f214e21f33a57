"""`fanfuse serve` as a process, and the samples of docs/chatbots.md."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import docx
import openai
import psutil
import pytest

from fanfuse.cli import main
from tests.server.corpus import TIMEOUT
from tests.support.asgi_server import serve_app
from tests.support.endpoint import Endpoint, Reply
from tests.support.samples import ROOT, run_page

ANSWER = "Express shipping costs 14 euros [1]."


@pytest.fixture
def llm(monkeypatch):
    def reply(messages):
        return ANSWER if "<source" in messages[-1]["content"] else "What does express shipping cost?\n"

    monkeypatch.delenv("FANFUSE_SERVER_KEY", raising=False)
    with Endpoint(reply) as endpoint:
        yield endpoint


def build_arguments(llm, path, *options):
    return [
        "serve",
        str(path),
        "--keyword-only",
        "--model=mock",
        f"--base-url={llm.url}",
        "--port=0",
        *options,
    ]


@contextmanager
def run_serve(llm, path, *options, **environment):
    """Yield the process and its printed values, and check that Ctrl-C ends it."""
    command = [sys.executable, "-m", "fanfuse", *build_arguments(llm, path, *options)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            lines = [process.stdout.readline().partition(":") for _ in range(3)]
            yield process, {name: value.strip() for name, _, value in lines}
            process.send_signal(signal.SIGINT)
            assert process.wait(TIMEOUT) == 130
        finally:
            process.kill()


def test_follow_up_about_a_docx_table_is_answered_with_its_quote(llm, tmp_path, monkeypatch):
    document = docx.Document()
    document.add_heading("Shipping")
    table = document.add_table(0, 2)
    for values in [("Service", "Cost"), ("Standard shipping", "4 euros"), ("Express shipping", "14 euros")]:
        for cell, value in zip(table.add_row().cells, values, strict=True):
            cell.text = value
    document.save(tmp_path / "shipping.docx")

    with run_serve(llm, tmp_path) as (process, printed):
        assert printed["Chat page"].endswith(f"/#{printed['API key']}")
        connections = psutil.Process(process.pid).net_connections()
        assert [each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
        monkeypatch.setenv("FANFUSE_URL", printed["Base URL"])
        monkeypatch.setenv("FANFUSE_SERVER_KEY", printed["API key"])
        variables = run_page("docs/chatbots.md", marked_for=__file__)

    completion = variables["completion"]
    assert completion.choices[0].message.content == variables["streamed_text"] == ANSWER
    quote = completion.fanfuse["claims"][0]["evidence"][0]["quote"]
    assert ("Express shipping" in quote, "14 euros" in quote, "Standard" in quote) == (True, True, False)
    assert str(tmp_path) not in completion.to_json()


def test_supplied_key_is_not_printed(llm):
    with run_serve(llm, ROOT / "examples/shop", FANFUSE_SERVER_KEY="my-secret") as (_, printed):
        assert "my-secret" not in str(printed)
        with openai.OpenAI(base_url=printed["Base URL"], api_key="my-secret") as client:
            assert client.models.list().data


def test_ctrl_c_during_a_chat_prints_no_traceback(llm, capfd):
    llm.script = Reply(ending="hang")
    with ExitStack() as stack, run_serve(llm, ROOT / "examples/shop") as (_, printed):
        client = stack.enter_context(openai.OpenAI(base_url=printed["Base URL"], api_key=printed["API key"]))
        messages = [{"role": "user", "content": "Express shipping?"}]
        stack.enter_context(client.chat.completions.create(model="fanfuse", messages=messages, stream=True))
    assert "Traceback" not in capfd.readouterr().err


def test_key_file_filter_is_intersected_with_where(llm, tmp_path):
    rows = [f"Express shipping {tenant} {year},{tenant},{year}" for tenant in "ab" for year in ("old", "new")]
    (tmp_path / "rates.csv").write_text("\n".join(["text,tenant,edition", *rows]))
    (tmp_path / "keys.json").write_text(json.dumps({"key-a": {"tenant": "a"}}))
    options = [f"--keys={tmp_path / 'keys.json'}", "--where=edition=new"]
    with (
        run_serve(llm, tmp_path / "rates.csv", *options) as (_, printed),
        openai.OpenAI(base_url=printed["Base URL"], api_key="key-a") as client,
    ):
        messages = [{"role": "user", "content": "Express shipping?"}]
        (source,) = client.chat.completions.create(model="fanfuse", messages=messages).fanfuse["sources"]
    assert "Express shipping a new" in source["text"]


@pytest.mark.parametrize(
    ("option", "key_file", "expected"),
    [
        ("--port=70000", "", "--port"),
        ("--port={port}", "", "Cannot listen"),
        ("--host=", "", "--host is empty"),
        ("--max-concurrent-requests=0", "", "--max-concurrent-requests"),
        ("--keys={path}", "{", "cannot be read as JSON"),
        ("--keys={path}", "{}", "must hold an object"),
        ("--keys={path}", '{"a": {"tenant": "x"}, "a": null}', "same name twice"),
        ("--keys={path}", '{"a": {"$near": 1}}', "filter of key number 1"),
    ],
)
def test_bad_option_fails_before_files_are_read(llm, tmp_path, capsys, option, key_file, expected):
    (path := tmp_path / "keys.json").write_text(key_file)
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        option = option.format(port=occupied.getsockname()[1], path=path)
        assert main(build_arguments(llm, tmp_path / "missing", option)) == 2
    assert expected in capsys.readouterr().err


def test_key_file_inside_a_served_directory_is_refused(llm, tmp_path, capsys):
    (tmp_path / "keys.json").write_text('{"a": null}')
    assert main(build_arguments(llm, tmp_path, f"--keys={tmp_path / 'keys.json'}")) == 2
    assert "among the served files" in capsys.readouterr().err


def test_documented_application_serves_a_tenant(llm, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", llm.url)
    with (
        serve_app(run_page("docs/chatbots.md")["app"]) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="acme-key") as client,
    ):
        messages = [{"role": "user", "content": "What does express shipping cost?"}]
        details = client.chat.completions.create(model="fanfuse", messages=messages).fanfuse
    assert [source["text"] for source in details["sources"]] == ["Express shipping costs 14 euros."]
