"""The messages that ask an LLM for a plan.

The instructions and examples come first and do not vary between questions, so providers can cache them.
"""

import re
from collections.abc import Sequence
from datetime import date
from functools import cache
from itertools import cycle

from fanfuse.history import format_transcript
from fanfuse.planning.plan_lines import NO_SEARCH, format_plan_line
from fanfuse.planning.prompt_examples import EXAMPLE_DATE, FOLLOW_UP_EXAMPLES, QUESTION_EXAMPLES, Example
from fanfuse.settings import Settings
from fanfuse.text.sanitization import escape_control_tokens
from fanfuse.types import Message, Prompt

_TASK = "You write search queries for a collection of documents, one per line."
_STANDALONE = "On the first line, rewrite the follow-up as a standalone question, using the conversation."
_WORDING = (
    "Word each query as the passage with the answer would, in the documents' language and terminology, "
    "in about ten words. Keep names and codes."
)
_MINIMAL = "Write one query, or one for each thing or document if several are asked about."
_PARAPHRASES = "Write one query for each thing or document that is asked about, then other wordings."
_SCOPES = (
    'If the user names the document, party, product or publisher to look in, move that name to " | in: NAME" '
    "at the end of the line. If the user limits the date of publication, add "
    '" | after: YYYY-MM-DD | before: YYYY-MM-DD" (inclusive).'
)
_RULES = (
    f"If the message is only a greeting or thanks, write {NO_SEARCH}. "
    "Write at most {count} lines, and no answer or other text."
)
# With `llm_requests` above 1, each further request gets one of these.
_VARIATIONS = ("other words than the question's", "the question's last part", "an expert's terms")
_PLACEHOLDER = re.compile(r"\{(question|query|num_queries|history|description|today)\}")


def build_requests(
    settings: Settings, question: str, history: Sequence[Message], max_request_count: int
) -> list[list[Message]]:
    """Return the messages of each LLM request. A follow-up or a custom prompt takes one request."""
    count, description = settings["num_queries"], settings["description"]
    if settings["prompt"] is not None:
        return [_build_custom_messages(settings["prompt"], question, history, count, description)]
    has_paraphrases = not settings["short_follow_ups"] if history else settings["paraphrases"]
    prefix = _build_prefix(count, bool(history), has_paraphrases, settings["scopes"])
    request = escape_control_tokens(_format_request(description, date.today(), history, question))
    request_count = 1 if history else min(settings["llm_requests"], count, max_request_count)
    openings = ["", *(f"Begin with {variation}.\n" for variation in _VARIATIONS)][:request_count]
    return [[*map(dict, prefix), {"role": "user", "content": opening + request}] for opening in openings]


@cache
def _build_prefix(
    count: int, is_follow_up: bool, has_paraphrases: bool, has_scopes: bool
) -> Sequence[Message]:
    instructions = [
        _TASK,
        f"{_STANDALONE} Then write the queries." if is_follow_up else "",
        _PARAPHRASES if has_paraphrases else _MINIMAL,
        _WORDING,
        _SCOPES if has_scopes else "",
        _RULES.format(count=count),
    ]
    messages = [{"role": "system", "content": "\n".join(filter(None, instructions))}]
    for example in FOLLOW_UP_EXAMPLES if is_follow_up else QUESTION_EXAMPLES:
        turns = zip(cycle(("user", "assistant")), example.history, strict=False)
        history = [{"role": role, "content": content} for role, content in turns]
        request = _format_request(example.description, EXAMPLE_DATE, history, example.question)
        lines = [*_format_lines(example, has_scopes), *(example.paraphrases if has_paraphrases else ())]
        messages.append({"role": "user", "content": request})
        messages.append({"role": "assistant", "content": "\n".join(lines[:count]) or NO_SEARCH})
    return messages


def _format_lines(example: Example, has_scopes: bool) -> list[str]:
    if has_scopes:
        return [format_plan_line(query) for query in example.queries]
    return [f"{query.scope} {query.text}" if query.scope else query.text for query in example.queries]


def _format_request(description: str | None, today: date, history: Sequence[Message], question: str) -> str:
    header = f"Collection: {description}\nToday: {today}" if description else f"Today: {today}"
    if history:
        return f"{header}\nConversation:\n{format_transcript(history)}\n\nFollow-up: {question}"
    return f"{header}\nQuestion: {question}"


def _build_custom_messages(
    prompt: Prompt, question: str, history: Sequence[Message], count: int, description: str | None
) -> list[Message]:
    question = escape_control_tokens(question)
    history = [turn | {"content": escape_control_tokens(turn["content"])} for turn in history]
    if callable(prompt):
        return list(prompt(question, history, count))
    values = {
        "question": question,
        "query": question,
        "num_queries": str(count),
        "history": format_transcript(history),
        "description": description or "",
        "today": str(date.today()),
    }
    # One pass, so braces in the values and all other braces in the template stay text.
    text = _PLACEHOLDER.sub(lambda match: values[match[1]], prompt)
    placeholders = set(_PLACEHOLDER.findall(prompt))
    if not placeholders & {"question", "query"}:
        text = f"{text}\n\nQuestion: {question}"
    if history and "history" not in placeholders:
        text = f"Conversation:\n{values['history']}\n\nThe question is a follow-up. {_STANDALONE}\n\n{text}"
    return [{"role": "user", "content": text}]
