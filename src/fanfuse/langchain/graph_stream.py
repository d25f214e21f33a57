"""Sends an `Answerer`'s checked text, and not the model's raw tokens, to LangGraph's `messages` stream."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, CallbackManager
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config

NO_STREAM_TAG = "nostream"
"""LangGraph leaves a run with this tag out of its `messages` stream."""


def get_answer_config() -> RunnableConfig | None:
    """Return the config of the model call that writes an answer."""
    config = ensure_config()
    return {"tags": [*config["tags"], NO_STREAM_TAG]} if _list_graph_handlers(config) else None


@contextmanager
def open_graph_stream() -> Iterator[Callable[[str], None]]:
    """Yield a function that emits text as the tokens of a chat model run that only LangGraph sees."""
    config = ensure_config()
    handlers, parent = _list_graph_handlers(config), config["callbacks"]
    if not handlers or not isinstance(parent, BaseCallbackManager):
        yield lambda piece: None
        return
    manager = CallbackManager(
        handlers,
        parent_run_id=parent.parent_run_id,
        tags=[*parent.inheritable_tags, *config["tags"]],
        metadata={**parent.inheritable_metadata, **config["metadata"]},
    )
    [run] = manager.on_chat_model_start({}, [[]], name="fanfuse.answer")
    message_id = f"fanfuse-{run.run_id}"
    pieces = []

    def emit(piece: str) -> None:
        pieces.append(piece)
        run.on_llm_new_token(
            piece, chunk=ChatGenerationChunk(message=AIMessageChunk(content=piece, id=message_id))
        )

    try:
        yield emit
    except BaseException as error:
        run.on_llm_error(error)
        raise
    run.on_llm_end(
        LLMResult(generations=[[ChatGeneration(message=AIMessage("".join(pieces), id=message_id))]])
    )


def _list_graph_handlers(config: RunnableConfig) -> list[BaseCallbackHandler]:
    handlers = getattr(config["callbacks"], "handlers", ())
    return [handler for handler in handlers if type(handler).__module__.startswith("langgraph.")]
