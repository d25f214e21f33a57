import pytest

from fanfuse import Fanout, Passage
from fanfuse.search.title_matching import find_title_mentions, find_titles_in_question
from tests.support.fakes import ScriptedLLM, Store


def list_titles(text, *items):
    passages = [item if isinstance(item, Passage) else Passage(item) for item in items]
    [found] = find_title_mentions([text], range(len(passages)), passages)
    return [name.strip() for name in found.values()]


@pytest.mark.parametrize(
    ("passage", "name"),
    [
        ("Rome\nA city.", "rome"),
        ("Rome (city) lies on the Tiber.", "rome"),
        ("Rome Rome is a city.", "rome"),
        ("Bank of England is a bank.", "bank of england"),
        (Passage("A bank.", metadata={"title": "Bank_of_England"}), "bank of england"),
        ("罗马\n一座城市。", "罗 马"),
    ],
)
def test_title_is_extracted(passage, name):
    assert list_titles("From Rome (古罗马城) to the Bank of England.", passage) == [name]


@pytest.mark.parametrize(
    "passages",
    [
        ["Rome Express\nA film."],
        ["Rome is a city."],
        ["Aging\nOn aging well."],
        ["Rome\nA city.", "Rome\nIts history."],
    ],
)
def test_longer_name_a_topic_and_a_shared_title_are_not_named(passages):
    assert list_titles("Aging in Rome, by express", *passages) == []


def test_name_within_a_longer_one_is_not_named():
    assert list_titles("Who made Rome Express?", "Rome\nA city.", "Rome Express\nA film.") == ["rome express"]


def test_low_ranked_duplicate_title_prevents_a_match():
    passages = [Passage("Rome\nA city."), *[Passage("other")] * 20, Passage("Rome\nA series.")]
    assert find_titles_in_question("Where is Rome?", range(21), passages) == [0]
    assert find_titles_in_question("Where is Rome?", range(22), passages) == []


def test_follow_up_links_from_the_title_in_its_standalone_question():
    film, maker = "Rome Express\nA film by Walter Forde.", "Walter Forde\nBorn in Bradford."
    standalone = "Who directed Rome Express?"
    store = Store("Directing", "Trains", by_query={standalone: ["Trains", film, "Cinemas", maker]})
    history = [{"role": "user", "content": "Tell me about Rome Express."}]
    result = Fanout(store, ScriptedLLM(standalone)).retrieve("Who directed it?", history=history)
    votes = {hit.passage.text: [vote.query for vote in hit.votes] for hit in result.hits}
    assert [text for text in votes if "named in the question" in votes[text]] == [film]
    assert any(query.startswith("named in “Rome Express") for query in votes[maker])


def test_top_passage_does_not_link_to_its_own_document():
    chunks = [f"Price List\nBrass hook {size}" for size in ("small", "medium", "large")]
    hits = Fanout(Store(*chunks), mode="fast", feedback=False).retrieve("small hook").hits
    assert [(hit.passage.text, len(hit.votes)) for hit in hits] == [(chunk, 1) for chunk in chunks]


@pytest.mark.parametrize(
    ("question", "answer", "overview"),
    [
        ("How do I delete my account?", "Leaving\nDelete an account in Settings.", "Account\nSign up here."),
        (
            "Wie lösche ich mein Konto?",
            "Abschied\nEin Konto löschen Sie hier.",
            "Konto\nDas Konto ist gratis.",
        ),
        ("如何注销账户？", "删除数据\n在设置中注销账户。", "账户\n注册是免费的。"),
    ],
)
def test_page_that_is_titled_with_the_topic_does_not_overtake_the_answer(question, answer, overview):
    assert Fanout(Store(answer, overview), mode="fast").retrieve(question).hits[0].passage.text == answer


def test_title_that_two_other_top_passages_use_is_a_topic():
    passages = [Passage(text) for text in ("Account\nSign up.", "Close an account.", "Account passwords.")]
    assert find_titles_in_question("My account is locked", range(2), passages) == [0]
    assert find_titles_in_question("My account is locked", range(3), passages) == []
