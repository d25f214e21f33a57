"""Maps the argument and prompt variable names of the frameworks' own classes to fanfuse's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fanfuse.errors import ConfigError
from fanfuse.history import format_transcript
from fanfuse.settings import Settings
from fanfuse.types import Message, Prompt

QUESTION_NAMES = ("question", "query", "query_str", "input")
HISTORY_NAMES = ("history", "chat_history")
_VARIABLES = {
    **dict.fromkeys(QUESTION_NAMES, "question"),
    **dict.fromkeys(HISTORY_NAMES, "history"),
    "num_queries": "num_queries",
}


def resolve_aliases(
    arguments: Mapping[str, Any], aliases: Mapping[str, str], unsupported: Mapping[str, str]
) -> dict[str, Any]:
    """Rename the keys in `aliases`. A key in `unsupported` raises `ConfigError` with its value as a hint."""
    resolved: dict[str, Any] = {}
    for name, value in arguments.items():
        if name in unsupported:
            raise ConfigError(f"FanoutRetriever does not take {name}. {unsupported[name]}")
        if name in aliases and aliases[name] in arguments:
            raise ConfigError(f"{name} is another name for {aliases[name]}; give only one of them.")
        resolved[aliases.get(name, name)] = value
    return resolved


def split_call_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split one call's keyword arguments into setting overrides and search options."""
    settings = {name: value for name, value in arguments.items() if name in Settings.__annotations__}
    options = {name: value for name, value in arguments.items() if name not in settings}
    for name, value in (options.pop("options", None) or {}).items():
        if options.get(name) is None:
            options[name] = value
        elif value is not None and options[name] != value:
            raise ConfigError(f"{name!r} is both a keyword argument and a key of options; give only one.")
    return settings, options


def build_text_prompt(variables: Iterable[str], format_template: Callable[..., str]) -> Prompt:
    """Convert a framework's text template by formatting it with fanfuse's placeholders."""
    return format_template(
        **{name: f"{{{canonical}}}" for name, canonical in _resolve_variables(variables).items()}
    )


def build_chat_prompt(
    variables: Iterable[str],
    format_template: Callable[..., list[Message]],
    message_variables: Sequence[str] = (),
) -> Prompt:
    """Convert a framework's chat template. `message_variables` receive the history as messages."""
    canonical_names = _resolve_variables(variables)
    if "question" not in canonical_names.values():
        raise ConfigError("The prompt needs a {question} variable.")

    def build_messages(question: str, history: list[Message], count: int) -> list[Message]:
        values = {"question": question, "history": format_transcript(history), "num_queries": count}
        *leading, request = format_template(
            **{
                name: history if name in message_variables else values[canonical]
                for name, canonical in canonical_names.items()
            }
        )
        return [*leading, *([] if "history" in canonical_names.values() else history), request]

    return build_messages


def _resolve_variables(variables: Iterable[str]) -> dict[str, str]:
    try:
        return {name: _VARIABLES[name] for name in variables}
    except KeyError as error:
        raise ConfigError(
            f"The prompt has the variable {error}, but only question, history and num_queries are filled in."
        ) from None
