"""What the LLM is shown: text as written, labels, order, neighbours and the budget."""

import re
import threading
from datetime import date

import pytest

from fanfuse import Answerer, LLMError, OpenAIChat, Passage
from fanfuse.generation import neighbors
from fanfuse.generation.sources import SourceFormatter
from tests.generation.fakes import ReplayLLM, create_answerer, create_fanout
from tests.support.endpoint import Endpoint, Reply
from tests.support.fakes import Store

PARAGRAPH = (
    "The shade is made of amber mica, and it fits all of the lamps that we sell. Wipe it with a dry cloth "
    "once a week, because water leaves marks on the surface that cannot be removed afterwards. "
)
PARAGRAPHS = [f"Part {number}. {PARAGRAPH * 4}" for number in range(8)]
STEPS = [f"Step {number}: turn screw {number}." for number in range(1, 13)]


def list_steps(llm):
    return list(map(int, re.findall(r"Step (\d+)", llm.last_prompt)))


def test_passages_history_and_question_stay_as_written(ask):
    text = "Check x in [1, 5] or ^[1-9], as [2] says.\n[3] is next:\n\tif a:\n\t\tb()"
    history = [("user", f"First {text}"), ("assistant", f"Second {text}")]
    llm = ReplayLLM("Yes.")
    ask(create_answerer(llm, f"Third {text}"), f"Fourth {text}", history=history)
    assert llm.last_prompt.count(text) == 4


def test_sources_are_labelled_and_the_prompt_has_the_date(ask):
    llm = ReplayLLM("30 euros.")
    old = Passage(
        "It is 25 euros.", metadata={"source": "/home/ann/hr/2019.md", "date": "2019-01-01", "team": "a"}
    )
    new = Passage(
        "It is 30 euros.", metadata={"source": "2026.pdf", "title": "Meals", "page": 4, "pay": 184000}
    )
    ask(create_answerer(llm, old, new, metadata_fields=["team"]), "What is the allowance?")
    assert '<source id="1" name="2019.md" date="2019-01-01" team="a">\nIt is 25 euros.\n' in llm.last_prompt
    assert '<source id="2" title="Meals" name="2026.pdf" page="4">\nIt is 30 euros.\n' in llm.last_prompt
    assert date.today().isoformat() in llm.last_prompt


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"source": r"C:\Users\ann\a.pdf"}, ' name="a.pdf"'),
        ({"source": "file:///home/ann/a.pdf"}, ' name="a.pdf"'),
        ({"source": "ann/docs/a.md"}, ' name="a.md"'),
        ({"file_path": "/home/ann/README"}, ' name="README"'),
        ({"title": "/home/ann/a.docx"}, ' title="a.docx"'),
        ({"title": "/v1/users", "source": "Reuters/AP"}, ' title="/v1/users" name="Reuters/AP"'),
        ({"url": "https://ann:pw@example.com/a?token=1"}, ' name="https://example.com/a"'),
        (
            {"published_at": "2023-12-09T19:46:55+00:00", "page": 0, "page_label": "i"},
            ' page="i" date="2023-12-09"',
        ),
        ({"secret": "x", "date": "2020-01-01", "title": float("nan")}, ""),
        ({"id": 7, "title": 'a">\nb'}, r' title="a\"> b" metadata_id="7"'),
    ],
)
def test_labels_omit_hidden_keys_directories_and_credentials(metadata, expected):
    passage = Passage("Text.", metadata=metadata, hidden_keys=["secret", "date"])
    formatted = SourceFormatter(["secret", "id"]).format_sources({5: passage})
    assert formatted == f'<source id="5"{expected}>\nText.\n</source>\n'


@pytest.mark.parametrize(
    "describe",
    [
        lambda index: {"metadata": {"doc_id": "manual", "position": index}},
        lambda index: {"metadata": {"source": "manual.pdf", "page": index, "start_index": 9 - index}},
        lambda index: {"metadata": {"source": "manual.md"}, "id": f"manual.md#{index + 9}"},
        lambda index: {"metadata": {"source": "manual.md"}},
    ],
    ids=["position", "page", "id", "overlap"],
)
def test_chunks_are_grouped_in_document_order_without_overlap(ask, describe):
    texts = [STEPS[:5], STEPS[4:11], STEPS[10:]]
    chunks = [Passage(" ".join(steps), **describe(index)) for index, steps in enumerate(texts)]
    llm = ReplayLLM("Turn screw 12 [3].")
    answer = ask(create_answerer(llm, chunks[0], "Other.", chunks[2], chunks[1]), "How?")
    assert list_steps(llm) == list(range(1, 13))
    assert [hit.passage for hit in answer.sources] == [*chunks, Passage("Other.")]
    assert (answer.citations[0].passage, answer.shortened) == (chunks[2], [])


class ChunkStore(Store):
    chunks = tuple(
        Passage(step, str(index), {"doc_id": "manual", "position": index, "public": index != 4})
        for index, step in enumerate(STEPS)
    )

    def fetch_neighbors(self, passages, **options):
        return [(self.chunks[int(p.id) - 1], self.chunks[int(p.id) + 1]) for p in passages]


@pytest.fixture
def chunk_store(monkeypatch):
    monkeypatch.setattr(neighbors, "TIMEOUT_SECONDS", 30)
    return ChunkStore(ChunkStore.chunks[3], ChunkStore.chunks[1])


@pytest.mark.parametrize(
    ("settings", "arguments", "expected"),
    [
        ({}, {}, [1, 2, 3, 4, 5]),
        ({}, {"where": {"public": True}}, [1, 2, 3, 4]),
        ({"where": {"public": True}}, {}, [1, 2, 3, 4]),
        ({}, {"options": {"filter": {"public": True}}}, [1, 2, 3, 4]),
        ({"reranker": lambda question, passages: passages}, {}, [2, 4]),
    ],
)
def test_neighbors_pass_the_filters_and_never_bypass_a_reranker(
    ask, chunk_store, settings, arguments, expected
):
    llm = ReplayLLM("Yes.")
    answer = ask(Answerer(create_fanout(chunk_store, **settings), llm), "How?", **arguments)
    assert list_steps(llm) == expected
    assert [hit.passage.text for hit in answer.sources] == [STEPS[step - 1] for step in expected]


def test_neighbors_get_only_the_spare_budget(chunk_store):
    llm = ReplayLLM("Yes.")
    chunk_store.fetch_neighbors = lambda passages: [(Passage("Before " * 3000), Passage("After."))] * 2
    answer = Answerer(create_fanout(chunk_store), llm, 1000).answer("How?")
    assert [hit.passage.text for hit in answer.sources] == [STEPS[1], STEPS[3], "After."]


def test_hanging_or_failing_neighbor_lookup_is_skipped():
    release, store = threading.Event(), ChunkStore(ChunkStore.chunks[1])
    for store.fetch_neighbors in (
        lambda passages: release.wait(60),
        lambda passages: 1 / 0,
        lambda passages: [],
    ):
        assert len(Answerer(create_fanout(store), ReplayLLM("Yes.")).answer("How?").sources) == 1
    release.set()


def test_eight_ordinary_passages_fit_for_an_unknown_model(ask):
    answer = ask(create_answerer(ReplayLLM("Yes."), *PARAGRAPHS), "How?")
    assert (len(answer.sources), answer.notes) == (8, [])


@pytest.mark.parametrize("char_count", [6_000, 32_000])
def test_long_question_fits_the_default_budget(ask, char_count):
    log = ("2026-01-06T10:15:02Z ERROR 0x7f3a db.pool[4]: timeout\n" * 700)[:char_count]
    assert len(ask(create_answerer(ReplayLLM("Yes."), *PARAGRAPHS), log).sources) == 8


@pytest.mark.parametrize(
    ("message", "max_fraction"),
    [
        ("prompt is too long", 0.6),
        ("request (4000 tokens) exceeds the available context size (2048 tokens)", 0.4),
    ],
)
def test_prompt_that_is_too_long_is_packed_smaller_once(ask, message, max_fraction):
    llm = ReplayLLM(RuntimeError(message), "Yes.")
    answer = ask(create_answerer(llm, *PARAGRAPHS), "How?")
    assert len(str(llm.prompts[1])) < max_fraction * len(str(llm.prompts[0]))
    assert (answer.text, answer.usage.requests) == ("Yes.", 2)
    assert "rejected a prompt" in answer.notes[-1]


@pytest.mark.parametrize(("message", "request_count"), [("prompt is too long", 2), ("overloaded", 1)])
def test_only_a_length_error_is_retried_and_only_once(ask, message, request_count):
    llm = ReplayLLM(RuntimeError(message))
    with pytest.raises(LLMError, match=message):
        ask(create_answerer(llm, *PARAGRAPHS), "How?")
    assert len(llm.prompts) == request_count


def test_http_400_for_context_length_is_retried(ask):
    message = "This model's maximum context length is 1024 tokens."
    with Endpoint([Reply(message, status=400), "Yes."]) as endpoint:
        assert ask(create_answerer(OpenAIChat("mock", endpoint.url), *PARAGRAPHS), "How?").left_out


def test_document_field_and_date_field_settings_apply():
    chunks = [
        Passage(STEPS[index], metadata={"manual": "a", "position": index, "issued": "2024-03-05T10:00:00"})
        for index in (1, 0)
    ]
    llm = ReplayLLM("Yes.")
    Answerer(create_fanout(Store(*chunks), document_field="manual", date_field="issued"), llm).answer("How?")
    assert list_steps(llm) == [1, 2]
    assert llm.last_prompt.count('date="2024-03-05"') == 2


@pytest.mark.parametrize(
    ("metadata", "label"),
    [
        ({"title": r"Microsoft Word - C:\Users\ann\My Files\offer.doc"}, "Microsoft Word - offer.doc"),
        ({"title": "/home/ann/My Notes"}, "My Notes"),
        ({"title": "Scan of /srv/hr/offer.pdf, signed"}, "Scan of offer.pdf, signed"),
        ({"title": "https://ann:hunter2@example.com/a?token=1"}, "https://example.com/a"),
        ({"source": ["/srv/hr/a.pdf", "/srv/hr/b.pdf"]}, "a.pdf, b.pdf"),
        ({"source": {"path": "/srv/hr/a.pdf"}}, "{'path': 'a.pdf'}"),
        ({"source": "sqlite:////srv/hr/pay.db"}, "pay.db"),
        ({"title": "GET /api/v1/users"}, "GET /api/v1/users"),
        ({"title": "TCP/IP and/or Node.js"}, "TCP/IP and/or Node.js"),
    ],
)
def test_labels_show_no_local_directory(metadata, label):
    assert f'="{label}">' in SourceFormatter().format_sources({1: Passage("Text.", metadata=metadata)})


@pytest.mark.parametrize("line_break", ["\r", "\r\n", "\f", "\v", "\x85"])
def test_line_break_does_not_join_numbers(line_break):
    llm = ReplayLLM("Yes.")
    create_answerer(llm, f"Sizes: 10{line_break}20").answer("Which sizes?")
    assert "Sizes: 10\n20" in llm.last_prompt


@pytest.mark.parametrize(("position", "expected_count"), [(1, 1), (8, 2)])
def test_repeated_sentence_is_overlap_only_in_adjacent_chunks(position, expected_count):
    llm = ReplayLLM("Yes.")
    first = Passage("Plan A. VAT is included.", metadata={"source": "a.md", "position": 0})
    second = Passage("VAT is included. Plan B costs 4.", metadata={"source": "a.md", "position": position})
    create_answerer(llm, first, second).answer("What does plan B cost?")
    assert llm.last_prompt.count("VAT is included.") == expected_count
