"""Prepares the prompt of one round: which rules and notes it has, and whether it offers another search."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain

from fanfuse.generation import prompt
from fanfuse.generation.answer import Context
from fanfuse.generation.config import AnswerConfig
from fanfuse.generation.directives import contains_search_directive
from fanfuse.generation.packing import Neighbors, count_prompt, pack_chat, pack_prompt
from fanfuse.retrieval.result import Retrieval
from fanfuse.types import Message


@dataclass(frozen=True, slots=True)
class PreparedPrompt:
    context: Context
    messages: list[Message]
    fixed_tokens: int
    """The size without sources, history and example."""
    quoted_text: str
    """What the sources and the conversation say. A directive or citation that is copied from it is text."""
    can_search: bool


def prepare_prompt(
    config: AnswerConfig,
    retrieval: Retrieval,
    history: Sequence[Message],
    neighbors: Neighbors,
    can_search: bool,
) -> PreparedPrompt:
    question, budget = retrieval.question, config.max_context_tokens
    count = config.model.tokenizer.get_counter()
    today = prompt.describe_date(date.today())
    turns = [turn["content"] for turn in history]
    if not retrieval.plan.needs_search:
        instructions = prompt.build_chat_instructions(config.instructions, today)
        context, messages = pack_chat(retrieval, history, instructions, budget, count)
        fixed_tokens = count_prompt([messages[0], prompt.build_turn("user", question)], count)
        return PreparedPrompt(context, messages, fixed_tokens, "\n".join([question, *turns]), False)
    # A passage or an earlier answer with the directive could make the LLM search for what it says.
    passages = [*(hit.passage for hit in retrieval.hits), *filter(None, chain(*neighbors.values()))]
    texts = chain(turns, *((passage.text, *map(str, passage.metadata.values())) for passage in passages))
    can_search = can_search and not any(map(contains_search_directive, texts))
    instructions, notes = prompt.build_instructions(config.instructions, can_search)
    notes.append(today)
    notes += (prompt.describe_unmatched_scope(s.text) for s in retrieval.scopes if s.where is None)
    if any(turn["role"] == "assistant" and "[" in turn["content"] for turn in history):
        notes.append(prompt.HISTORY_NOTE)
    context, messages = pack_prompt(
        retrieval,
        history,
        instructions,
        prompt.EXAMPLE if config.instructions is None else (),  # it would work against another style
        budget,
        count,
        notes=notes,
        formatter=config.formatter,
        document_field=config.fanout.settings["document_field"],
        neighbors=neighbors,
    )
    fixed_messages = prompt.build_messages(instructions, [prompt.build_request([], question, notes)])
    quoted_text = "\n".join([*context.excerpts, question, *turns])
    return PreparedPrompt(context, messages, count_prompt(fixed_messages, count), quoted_text, can_search)
