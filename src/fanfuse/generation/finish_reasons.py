"""Classifies how an LLM request ended: complete, truncated, or rejected for the prompt's length."""

import re

from fanfuse.errors import LLMError

# The Responses API reports the status "completed" in place of a finish reason.
_SUCCESS_REASONS = frozenset(
    {"stop", "end_turn", "stop_sequence", "stop_criteria_met", "eos", "eos_token", "endoftext"}
    | {"complete", "completed", "finish", "finished", "normal"}
)
_AT_TOKEN_LIMIT = " at the token limit; raise max_tokens or the server's context size"
_CAUSES = {
    "length": _AT_TOKEN_LIMIT,
    "max_tokens": _AT_TOKEN_LIMIT,
    "model_length": " at the model's context size",
    "model_context_window_exceeded": " at the model's context size",
    "content_filter": " by the content filter",
    "incomplete": " at the token limit or by the content filter",
    "in_progress": " by the end of its stream",
}
_PROMPT_TOO_LONG = re.compile(
    r"context[ _]?(?:length|size|window|overflow|limit)|(?:prompt|input|request) (?:is )?too (?:long|large)"
    r"|too many (?:input )?tokens|maximum (?:number of tokens|(?:model|prompt|input) length)"
    r"|tokens.{0,40}must be <=",
    re.IGNORECASE,
)
_TOKEN_COUNT = re.compile(r"(?<![\d,])(\d[\d,]{2,12}) (?:tokens|maximum)")
_RETRY_MARGIN = 0.75  # leaves tokens for the reply
_MAX_CAUSE_DEPTH = 5


def get_truncation_error(finish_reason: object) -> LLMError | None:
    """Return an error unless `finish_reason` is a known success or was not reported (None or "").

    `finish_reason` is a string in any letter case, or an enum member.
    """
    if finish_reason is None or finish_reason == "":
        return None
    name = str(getattr(finish_reason, "name", finish_reason))
    reason = name.rpartition(".")[2].lower()
    if reason in _SUCCESS_REASONS:
        return None
    return LLMError(f"The LLM's reply was cut short{_CAUSES.get(reason, '')} (finish_reason {name!r}).")


def is_prompt_too_long(error: BaseException | None) -> bool:
    """Whether the type or message of `error`, or of a cause, says that the prompt exceeds the context."""
    for _ in range(_MAX_CAUSE_DEPTH):
        if error is None or "(finish_reason " in str(error):
            return False
        if _PROMPT_TOO_LONG.search(f"{type(error).__name__} {str(error)[:4000]}"):
            return True
        error = error.__cause__
    return False


def get_retry_fraction(error: BaseException) -> float:
    """Return the share of a rejected prompt that fits, if `error` states its size and the limit, or 1."""
    counts = [int(count.replace(",", "")) for count in _TOKEN_COUNT.findall(str(error))[:2]]
    return _RETRY_MARGIN * min(counts) / max(counts) if len(counts) == 2 and min(counts) else 1.0
