"""Size limits, and the validation of a question against them."""

from fanfuse.errors import InputError

MAX_QUESTION_CHARS = 32_000
MAX_HISTORY_MESSAGES = 10_000
MAX_HISTORY_CHARS = 10_000_000
MAX_REPLY_CHARS = 200_000
MAX_QUERY_CHARS = 4_000
MAX_CONTEXT_TOKENS = 100_000_000
MAX_FILTER_DEPTH = 16
MAX_FILTER_CONDITIONS = 1_000
MAX_FILTER_VALUES = 100_000


def validate_question(question: object) -> str:
    if not isinstance(question, str):
        raise InputError(f"The question must be a str, not {type(question).__name__}.")
    if len(question) > MAX_QUESTION_CHARS:
        raise InputError(
            f"The question has {len(question):,} characters; the limit is {MAX_QUESTION_CHARS:,}."
        )
    if not question.strip():
        raise InputError("The question is empty.")
    return question.strip()
