"""Finds the passages whose title, or the proper name that they begin with, occurs in a text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from fanfuse.text.terms import MAX_ANALYZED_CHARS
from fanfuse.text.tokenization import UNSPACED, tokenize
from fanfuse.types import Passage

type _Titles = dict[int, str]
"""The title as a phrase, by candidate id."""

_MAX_RANK = 10
_MAX_TITLE_CHARS = 120
# In an unspaced script, each letter and each mark counts as a word.
_WORD = re.compile(rf"[^\W_{UNSPACED}]+|[^\W_]|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")
_TITLE_END = re.compile(r"[\n(（]")
_VERBS = ("is", "was", "are", "has", "ist", "war", "hat", "est")
_IDENTIFIER = re.compile(r"\b(?:[^\W_]++(?:(?:_+|\.|::)[^\W_]++)++|[a-z]{2,}+[A-Z]\w*+)")
_SUBJECT_END = re.compile(r"[(,]")


def find_titles_in_question(question: str, order: Sequence[int], passages: Sequence[Passage]) -> list[int]:
    """Return the high-ranking candidates whose title is in `question`, best first."""
    top = order[:_MAX_RANK]
    if not _match_titles([question], top, passages)[0]:  # lower ranks only matter for the uniqueness test
        return []
    [named] = find_title_mentions([question], order, passages)
    phrases = {
        candidate_id: to_phrase(passages[candidate_id].text[:MAX_ANALYZED_CHARS]) for candidate_id in top
    }

    def is_topic(candidate_id: int) -> bool:
        """A title that other top passages mention, such as "Account", is a topic and not a name."""
        mentioning_ids = [
            other for other in top if other != candidate_id and named[candidate_id] in phrases[other]
        ]
        is_outranked = any(
            other not in named and top.index(other) < top.index(candidate_id) for other in mentioning_ids
        )
        return is_outranked or len(mentioning_ids) > 1

    return [candidate_id for candidate_id in top if candidate_id in named and not is_topic(candidate_id)]


def find_exact_title(question: str, passages: Sequence[Passage]) -> set[int]:
    """Return the candidates whose title or first line is the whole question, or an identifier in it."""
    names = {
        question.strip(" ?.\"'`").lower(),
        *map(str.lower, _IDENTIFIER.findall(question[:MAX_ANALYZED_CHARS])),
    } - {""}
    titles = (
        passage.metadata.get("title")
        or (passage.text[:_MAX_TITLE_CHARS].rpartition("\n")[0].partition("\n")[0])
        for passage in passages
    )
    return {
        id_
        for id_, title in enumerate(titles)
        if isinstance(title, str) and title.strip(" #*`").lower() in names
    }


def find_title_mentions(
    texts: Sequence[str], candidate_ids: Iterable[int], passages: Sequence[Passage]
) -> list[_Titles]:
    """For each text, return the candidates whose title it contains, in the given order."""
    return [_filter_unique_titles(matches) for matches in _match_titles(texts, candidate_ids, passages)]


def to_phrase(text: str) -> str:
    """Lower-case words between single spaces, so that `in` matches whole words."""
    matches = tokenize(text.replace("_", " ")) if text.isascii() else _WORD.findall(text.lower())
    return f" {' '.join(matches)} "


def _filter_unique_titles(matches: _Titles) -> _Titles:
    """A title must identify one passage: not the chunks of one article, nor "Rome" within "Rome Express"."""
    title_counts = Counter(matches.values())
    return {
        candidate_id: name
        for candidate_id, name in matches.items()
        if title_counts[name] == 1 and not any(name != other and name in other for other in title_counts)
    }


def _match_titles(
    texts: Sequence[str], candidate_ids: Iterable[int], passages: Sequence[Passage]
) -> list[_Titles]:
    phrases = [to_phrase(text) for text in texts]
    matches: list[_Titles] = [{} for _ in texts]
    names: dict[str, tuple[str, list[str], str]] = {}  # the chunks of one article share a head
    for candidate_id, head in _prefilter_heads("".join(phrases), candidate_ids, passages):
        if head not in names:
            capitals = _extract_leading_name(head)
            names[head] = to_phrase(_extract_title(head)), capitals, to_phrase(" ".join(capitals))
        title, capitals, subject = names[head]
        for text, phrase, named in zip(texts, phrases, matches, strict=True):
            # A title that its own passage also writes in lower case is a topic, such as "Aging", not a name.
            if (
                title.strip()
                and title in phrase
                and title[:-1] not in passages[candidate_id].text[:MAX_ANALYZED_CHARS]
            ):
                named[candidate_id] = title
            elif capitals and subject in phrase and capitals[0] in text and capitals[-1] in text:
                named[candidate_id] = subject
    return matches


def _prefilter_heads(
    phrase: str, candidate_ids: Iterable[int], passages: Sequence[Passage]
) -> Iterator[tuple[int, str]]:
    """Yield the title or start of each passage whose first words are in `phrase`, as a prefilter."""
    tokens = set(phrase.split())
    for candidate_id in candidate_ids:
        passage = passages[candidate_id]
        title = passage.metadata.get("title")
        head = (f"{title}\n" if isinstance(title, str) and title.strip() else passage.text)[:_MAX_TITLE_CHARS]
        if (first := _WORD.search(head)) and first[0].lower() in tokens:
            second = _WORD.search(head, first.end())
            if (
                not second
                or second[0] == first[0]
                or _TITLE_END.search(head, 0, second.start())
                or (second[0].lower() in tokens and f" {first[0]} {second[0]} ".lower() in phrase)
            ):
                yield candidate_id, head


def _extract_title(head: str) -> str:
    """The words before a line break or a bracket, or before the text starts over: "Rome Rome is"."""
    start, *rest = _TITLE_END.split(head, maxsplit=1)
    matches = _WORD.findall(start)
    for index, word in enumerate(matches[1:], 1):
        if word == matches[0] and (len(word) > 3 or matches[index + 1 : index + 2] == matches[1:2]):
            return " ".join(matches[:index])
    return " ".join(matches) if rest else ""


def _extract_leading_name(head: str) -> list[str]:
    """The capitalised words that a passage without a title line opens with: "Bank of England is"."""
    if "\n" in head:
        return []
    matches = _WORD.findall(_SUBJECT_END.split(head, maxsplit=1)[0])
    end = 0
    for index, word in enumerate(matches):
        if word[0].isupper():
            end = index + 1
        elif not end or len(word) > 3 or word in _VERBS or index > end + 1:  # a name may hold "of" or "de la"
            break
    return matches[:end] if end > 1 else []
