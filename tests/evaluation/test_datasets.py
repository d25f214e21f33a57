from datetime import date

import pytest

from fanfuse import InputError, Passage, Plan, PlannedQuery
from fanfuse.evaluation import Dataset, Question, read_beir, read_questions, read_rewrites
from fanfuse.evaluation.datasets import dataset
from tests.evaluation.samples import write_beir, write_lines


def test_read_beir_reads_the_test_split_and_unchunked_documents(tmp_path):
    data = read_beir(write_beir(tmp_path))
    assert [(p.id, p.text) for p in data.passages] == [
        ("d1", "Harp\nA brass hoop."),
        ("d2", "A linen shade."),
    ]
    assert data.questions == [
        Question("q1", "brass hoop", {"d1": 2}, "lookup"),
        Question(
            "q2",
            "and in linen?",
            "d2",
            ["follow-up", "lookup"],
            [{"role": "user", "content": "Do you sell shades?"}],
        ),
    ]
    assert read_beir(tmp_path, type_field="turn").questions[1].types == ("2",)


def test_unscorable_questions_add_warnings(tmp_path):
    data = read_beir(write_beir(tmp_path, "q1\td1\t1\nq2\td2\t0\nq9\td1\t1\n"))
    assert [question.id for question in data.questions] == ["q1"]
    assert "q9" in data.warnings[0]
    assert "q2" in data.warnings[1]


@pytest.mark.parametrize(
    ("qrels", "cause"),
    [
        ("q1\td1\t0.5\n", "row 2: The grade '0.5'"),
        ("q1\td1\t1\nq1\td1\t2\n", "two different grades"),
        ("q1\td1\t999999\n", "up to 100"),
        ("", r"test\.tsv: no judgements"),
        ("q8\td1\t1\n", "none of the judged questions"),
    ],
)
def test_invalid_qrels_raise_input_error(tmp_path, qrels, cause):
    with pytest.raises(InputError, match=cause):
        read_beir(write_beir(tmp_path, qrels))


def test_missing_header_or_split_is_an_error(tmp_path):
    write_beir(tmp_path)
    with pytest.raises(InputError, match="Choose a split from: test"):
        read_beir(tmp_path, "dev")
    (tmp_path / "qrels" / "test.tsv").write_text("q1\td1\t1\nq2\td2\t1\n")
    with pytest.raises(InputError, match="header"):
        read_beir(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "id,question,relevant,type\n1,Which ring?,a.md; 7,parts\n",
        'id,question,relevant,type\n1,Which ring?,"a.md, 7",parts\n',
        "\ufeffTitle\r\n\r\nID;Query;Relevant IDs;Category\r\n;;;\r\n1; Which ring? ;a.md|7;Parts\r\n",
        "id,question,source 1,source 2,type\n1,Which ring?,a.md,7,parts\n",
        "id,question,doc_id,grade,type\n1,Which ring?,a.md,1,parts\n1,Which ring?,7,1.0,\n"
        "1,Which ring?,b,0,\n",
        "id,question,relevant,type\n1,Which ring?,\"['a.md', 7]\",parts\n",
        '{"id": 1, "question": "Which ring?", "relevant": ["a.md", 7], "type": ["parts"]}\n',
        '[\n  {"id": 1, "question": "Which ring?",\n   "relevant": ["a.md", 7], "type": "parts"}\n]\n',
        "id,question,relevant,type\n1,\x1b[32mWhich\xa0ring?\x1b[0m,a.md; 7,parts\n",
        '{"_id": "1", "text": "Which ring?", "relevant": {"a.md": 1, "7": 1, "b": 0}, "type": "parts"}\n',
    ],
)
def test_question_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "q.csv").write_text(text)
    assert read_questions(tmp_path / "q.csv").questions == [
        Question("1", "Which ring?", ["a.md", "7"], "parts")
    ]


def test_comma_in_a_known_name_does_not_split_it(tmp_path):
    (tmp_path / "q.csv").write_text('question,relevant\nWhy?,"terms, old.md"\n')
    data = read_questions(tmp_path / "q.csv", [Passage("x", metadata={"source": "docs/terms, old.md"})])
    assert data.questions[0].relevant == {"terms, old.md": 1}


def test_default_id_is_a_hash_of_text_and_history(tmp_path):
    (tmp_path / "a.csv").write_text(
        "question,relevant,history\nprice?,a,About the harp\nprice?,b,About the ring\n"
    )
    (tmp_path / "b.csv").write_text("question,relevant,history\nnew,c,\nprice?,b,About the ring\n")
    harp, ring = read_questions(tmp_path / "a.csv").questions
    assert harp.history == [{"role": "user", "content": "About the harp"}]
    assert harp.id != ring.id == read_questions(tmp_path / "b.csv").questions[1].id


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no question has"),
        ("question,notes\nWhy?,Because\n", "The first row has: question, notes"),
        ("query,doc_id,useful\nWhy?,a,1\nWhy?,b,0\n", "'useful' may say which documents are relevant"),
        ("query,doc_id,label\nWhy?,a,TRUE\nWhy?,b,\n", "row 3: 'label' is empty"),
        ("query,doc_id,label\nWhy?,a,1\nWhy?,b,0\nWhy?,c,maybe\n", "row 4: The grade 'maybe'"),
        ("query,doc_id,label\nWhy?,a,1\nWhy?,a,0\n", "both relevant and not relevant"),
        ("query,doc_id,label,grade\nWhy?,a,0,1\n", "'label', 'grade' disagree"),
        ("query,doc_id,answerable\nWhy?,a,perhaps\n", "'answerable' must be true or false"),
        ("prompt,relevant\nWhy?,a\n", "row 2: 'question' is missing"),
        ("id,question,relevant\n1,Why?,a\n1,How?,b\n", "row 3: An earlier, different question"),
        ('question,relevant,history\nWhy?,a,"[{""role"": "\n', "not valid JSON"),
        (f"question,relevant\n{'x' * 32_001},a\n", "the limit is 32,000"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_question_file_raises_input_error(tmp_path, text, cause):
    (tmp_path / "q.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_questions(tmp_path / "q.csv")


def test_there_are_limits_on_questions_and_types(monkeypatch):
    questions = [Question(str(n), "Why?", "a", f"type {n}") for n in range(201)]
    with pytest.raises(InputError, match="201 types"):
        Dataset(questions)
    monkeypatch.setattr(dataset, "MAX_QUESTIONS", 2)
    with pytest.raises(InputError, match="more questions than the limit"):
        Dataset(questions[:3])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"_id": "1", "queries": "one text"}, "list of texts"),
        ({"_id": "1", "queries": ["x" * 4001]}, "the limit is 4,000"),
        ({"_id": "1", "question": "How?", "queries": ["a"]}, "has been edited"),
        ({"_id": "1", "queries": [{"query": "a", "scop": "b"}]}, "may have scope, after, before"),
        ({"_id": "1", "queries": [{"query": "a", "after": "01/02/2024"}]}, "YYYY-MM-DD"),
        ({"_id": "1", "queries": ["a | after: 2025-01-01 | before: 2024-01-01"]}, "'after' first"),
        ({"_id": "1"}, "'queries' is missing"),
    ],
)
def test_invalid_rewrites_raise_input_error(tmp_path, line, cause):
    with pytest.raises(InputError, match=cause):
        read_rewrites(write_lines(tmp_path / "r.jsonl", line), [Question("1", "Why?", "a")])


def read_text(tmp_path, text):
    (tmp_path / "q.csv").write_text(text)
    return read_questions(tmp_path / "q.csv").questions


@pytest.mark.parametrize(
    ("column", "positive", "negative"),
    [
        ("label", "1", "0"),
        ("label", "1.0", "-1"),
        ("Human Label", "Relevant", "not_relevant"),
        ("is_relevant", "TRUE", "FALSE"),
        ("isRelevant", "yes", "No"),
        ("Relevant?", "Y", "N"),
        ("relevant", "1", "0"),
        ("relevance_score", "1", "0"),
        ("judgment", "true", "false"),
        ("irrelevant", "0", "1"),
        ("is_negative", "false", "true"),
    ],
)
def test_negative_label_is_not_relevant(tmp_path, column, positive, negative):
    text = f"query,doc_id,bm25_score,{column}\nWhy?,a,7.1,{positive}\nWhy?,b,3.5,{negative}\n"
    assert [question.relevant for question in read_text(tmp_path, text)] == [{"a": 1}]


def test_json_boolean_is_a_grade(tmp_path):
    rows = ({"query": "Why?", "doc_id": name, "is_relevant": name == "a"} for name in "ab")
    assert read_questions(write_lines(tmp_path / "q.jsonl", *rows)).questions[0].relevant == {"a": 1}


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("label", "billing", "returns"),
        ("reviewed", "0", "1"),
        ("relevant_page", "0", "150"),
        ("negative", "7", "12"),
    ],
)
def test_other_column_is_not_a_grade(tmp_path, column, first, second):
    questions = read_text(tmp_path, f"query,doc_id,{column}\nWhy?,a,{first}\nHow?,b,{second}\n")
    assert [question.relevant for question in questions] == [{"a": 1}, {"b": 1}]


@pytest.mark.parametrize(
    "placeholder", ["N/A", "n.a.", "#N/A", "NaN", "None", "NULL", "-", "—", "<NA>", "(none)", "[]"]
)
def test_placeholder_cell_is_empty(tmp_path, placeholder):
    text = f"id,question,relevant,history,type,answer,grade\n1,Why?,a{f',{placeholder}' * 4}\n"
    assert read_text(tmp_path, text) == [Question("1", "Why?", "a")]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("answerable", "no"),
        ("is_impossible", "TRUE"),
        ("type", "Unanswerable"),
        ("expected_answer", "NOT FOUND"),
    ],
)
def test_unanswerable_question_is_kept_without_qrels(tmp_path, column, value):
    first, second = read_text(tmp_path, f"question,relevant,{column}\nWhy?,a,\nHow?,b,{value}\n")
    assert (first.is_answerable, second.is_answerable, second.relevant, second.answers) == (
        True,
        False,
        {},
        (),
    )


def test_reference_answer_is_one_text_or_a_list_of_alternatives(tmp_path):
    questions = read_text(tmp_path, 'question,answer\nWhy?,"Heat; then dust, too"\nHow?,"[""a"", 7]"\n')
    assert [question.answers for question in questions] == [("Heat; then dust, too",), ("a", "7")]


def test_rewrites_file_holds_scopes_dates_and_needs_search(tmp_path):
    path = write_lines(
        tmp_path / "r.jsonl",
        {"_id": "line", "queries": ["term | in: Globex NDA | after: 2026-10-01"]},
        {"_id": "object", "queries": [{"query": "term", "scope": "Globex NDA", "after": "2026-10-01"}]},
        {"_id": "follow-up", "queries": ["price"], "standalone": "What does it cost?"},
        {"_id": "thanks", "needs_search": False},
    )
    scoped = Plan([PlannedQuery("term", "Globex NDA", date(2026, 10, 1))])
    assert list(read_rewrites(path).values()) == [
        scoped,
        scoped,
        Plan(["price"], "What does it cost?"),
        Plan(needs_search=False),
    ]
