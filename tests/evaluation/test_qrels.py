import pytest

from fanfuse import Hit, InputError, Passage
from fanfuse.evaluation import Dataset, Question, evaluate
from fanfuse.evaluation.datasets.qrels import QrelsMatcher
from tests.evaluation.samples import make_passage, make_retriever


def make_chunk(source, number, **metadata):
    location = f":{metadata['row']}" if "row" in metadata else ""
    return Passage(
        f"{source}{location} part {number}", f"{source}{location}#{number}", {"source": source, **metadata}
    )


def get_ranks(passages, relevant, **arguments):
    ranking = QrelsMatcher(passages, **arguments).build_ranking(
        [Hit(p, 0, []) for p in passages], Question("1", "Why?", relevant)
    )
    return [ranking.index(name) + 1 for name in relevant]


def test_each_document_counts_once_when_sources_are_judged():
    chunks = [
        make_chunk("docs/x.md", 1),
        make_chunk("docs/x.md", 2),
        make_chunk("docs/a.md", 1),
        make_chunk("docs/a.md", 2),
    ]
    assert get_ranks([*chunks, make_chunk("docs/b.md", 1)], ["a.md", "docs\\b.md"]) == [2, 3]
    assert get_ranks(chunks, ["docs/a.md#2"]) == [4]


def test_irrelevant_document_counts_once_for_every_qrel_kind():
    irrelevant = [Passage("part 1", "x.md", {"source": "x.md"}), make_chunk("x.md", 2), make_chunk("x.md", 3)]
    passages = [*irrelevant, make_chunk("parts.csv", 1, row=2, sku="S2"), make_chunk("a.md", 1)]
    assert get_ranks(passages, ["S2"], id_fields=["sku"]) == get_ranks(passages, ["parts.csv:2"]) == [2]
    assert get_ranks(passages, ["S2", "a.md"], id_fields=["sku"]) == [2, 3]


def test_first_chunk_can_be_named_without_the_later_ones():
    chunks = [make_chunk("a.md", 2), Passage("part 1", "a.md", {"source": "a.md"})]
    assert (get_ranks(chunks, ["a.md"]), get_ranks(chunks, ["a.md#1"])) == ([1], [2])


def test_rows_of_one_table_are_separate_documents():
    rows = [make_chunk("shop/parts.csv", 1, row=row, sku=f"S{row}") for row in (2, 3)]
    assert get_ranks([*rows, make_chunk("shop/a.md", 1)], ["a.md"]) == [3]
    assert get_ranks(rows, ["parts.csv:3"]) == get_ranks(rows, ["S3"], id_fields=["sku"]) == [2]


def test_full_path_does_not_match_a_suffix_of_another():
    assert get_ranks([make_chunk("old/index.md", 1), make_chunk("index.md", 1)], ["index.md"]) == [2]


def test_ambiguous_path_suffix_raises_input_error():
    passages = [make_chunk("a/index.md", 1), make_chunk("b/index.md", 1)]
    with pytest.raises(InputError, match=r"fits a/index\.md, b/index\.md"):
        evaluate(Dataset([Question("1", "Why?", "index.md")], passages), make_retriever({}))


def test_id_that_two_tables_use_is_an_error():
    passages = [make_chunk(source, 1, row=3, id="2") for source in ("faq.csv", "products.csv")]
    with pytest.raises(InputError, match=r"'2' fits faq\.csv:3, products\.csv:3"):
        evaluate(Dataset([Question("1", "Why?", "2")], passages), make_retriever({}))


def test_two_names_for_one_passage_are_an_error_within_a_question():
    passages = [make_chunk("shop/parts.csv", 1, row=2)]
    names = ["parts.csv:2", "parts.csv"]
    with pytest.raises(InputError, match=r"'parts\.csv:2' and 'parts\.csv' \(question 1\) fit the same"):
        evaluate(Dataset([Question("1", "Why?", names)], passages), make_retriever({}, passages))
    apart = Dataset([Question(name, "Why?", name) for name in names], passages)
    assert evaluate(apart, make_retriever({}, passages)).causes == {}


def test_unknown_document_is_reported_and_not_scored():
    questions = [Question("1", "Why?", ["a", "typo"]), Question("2", "How?", "gone")]
    result = evaluate(Dataset(questions, [make_passage("a")]), make_retriever({}, ["a"]))
    assert "'typo' (question 1), 'gone' (question 2)" in result.warnings[0]
    assert "left out: 2" in result.warnings[1]
    assert result.groups[0].count == 1
    assert result.groups[0].systems["fast"].scores["recall"] == 1


def test_unretrieved_qrel_warns_when_passages_are_unknown():
    result = evaluate([Question("1", "Why?", ["a", "typo"])], make_retriever({}, ["a"]))
    assert "'typo'" in result.warnings[0]


@pytest.mark.parametrize("passages", [[], [make_passage("a")]])
def test_judgements_that_match_nothing_are_an_error(passages):
    with pytest.raises(InputError, match=r"'S1'.*'a'.*id_fields"):
        evaluate(Dataset([Question("1", "Why?", "S1")], passages), make_retriever({}, ["a"]))
