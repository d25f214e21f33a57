"""Hides a plan's tokens from callback handlers, and ends the runs that are stopped early."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, CallbackManager
from langchain_core.callbacks.manager import ahandle_event
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import LangChainTracer

from fanfuse.langchain.graph_stream import NO_STREAM_TAG

_STOP_SIGNALS = (GeneratorExit, asyncio.CancelledError)


def hide_plan_tokens() -> None:
    """Make the LLM calls of this job traced, but not streamed to the user.

    It changes the job's own context: a bound model would merge an explicit config with the inherited one.
    """
    inherited = var_child_runnable_config.get() or {}
    callbacks = inherited.get("callbacks")
    manager = (
        callbacks if isinstance(callbacks, BaseCallbackManager) else CallbackManager.configure(callbacks)
    )
    if manager.handlers:
        manager = manager.copy()
        views = dict(zip(map(id, manager.handlers), create_planner_views(manager.handlers), strict=True))
        manager.handlers = list(views.values())
        manager.inheritable_handlers = [views.get(id(h), h) for h in manager.inheritable_handlers]
    tags = [*inherited.get("tags", ()), NO_STREAM_TAG]
    var_child_runnable_config.set({**inherited, "callbacks": manager, "tags": tags})


def create_planner_views(handlers: list[BaseCallbackHandler]) -> list[BaseCallbackHandler]:
    # LangChain adds these handlers to every run that lacks them, so a view would receive each event twice.
    ambient_types = tuple(map(type, CallbackManager.configure().handlers))

    def create_view(handler: BaseCallbackHandler) -> Any:
        if type(handler) is LangChainTracer:
            return _PlannerTracerView(handler)
        return handler if isinstance(handler, ambient_types) else _PlannerView(handler)

    return list(map(create_view, handlers))


class _PlannerView:
    """A proxy for a handler that drops tokens, and reports a stream that was closed early as a normal end."""

    def __init__(self, handler: BaseCallbackHandler) -> None:
        self._handler = handler

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_handler"), name)

    def on_llm_new_token(self, *args: Any, **kwargs: Any) -> None:
        pass

    on_stream_event = on_llm_new_token

    def tap_output_iter(self, run_id: UUID, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter

    @property
    def on_llm_error(self) -> Callable[..., Any]:
        return _route_stop_to_end(self._handler.on_llm_error, self._handler.on_llm_end, _get_partial_reply)

    @property
    def on_chain_error(self) -> Callable[..., Any]:
        return _route_stop_to_end(self._handler.on_chain_error, self._handler.on_chain_end, lambda kwargs: {})


class _PlannerTracerView(_PlannerView, LangChainTracer):  # type: ignore[misc]
    """A view that LangChain recognises as the LangSmith tracer, so that it does not add a second one."""

    def copy_with_metadata_defaults(self, **kwargs: Any) -> LangChainTracer:
        return _PlannerTracerView(cast(LangChainTracer, self._handler).copy_with_metadata_defaults(**kwargs))


def _get_partial_reply(kwargs: dict[str, Any]) -> LLMResult:
    response = kwargs.pop("response", None)
    return LLMResult(
        generations=[generation for generation in response.generations if generation] if response else []
    )


def _route_stop_to_end(
    on_error: Callable[..., Any], on_end: Callable[..., Any], output: Callable[[dict[str, Any]], Any]
) -> Callable[..., Any]:
    def handle_error(error: BaseException, **kwargs: Any) -> Any:
        if isinstance(error, _STOP_SIGNALS):
            result = output(kwargs)
            return on_end(result, **kwargs)
        return on_error(error, **kwargs)

    async def ahandle_error(error: BaseException, **kwargs: Any) -> None:
        if inspect.isawaitable(outcome := handle_error(error, **kwargs)):
            await outcome

    return ahandle_error if any(map(inspect.iscoroutinefunction, (on_error, on_end))) else handle_error


class _OpenRunTracker(BaseCallbackHandler):
    run_inline = True

    def __init__(self) -> None:
        self.runs: dict[UUID, tuple[str, UUID | None]] = {}

    def on_retriever_start(
        self, *args: Any, run_id: UUID, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        self.runs[run_id] = ("retriever", parent_run_id)

    def on_llm_start(self, *args: Any, run_id: UUID, parent_run_id: UUID | None = None, **_: Any) -> None:
        self.runs[run_id] = ("llm", parent_run_id)

    def on_llm_end(self, *args: Any, run_id: UUID, **_: Any) -> None:
        self.runs.pop(run_id, None)

    on_chat_model_start = on_llm_start
    on_llm_error = on_retriever_end = on_retriever_error = on_llm_end


@asynccontextmanager
async def close_cancelled_runs(config: RunnableConfig | None) -> AsyncIterator[RunnableConfig | None]:
    """Yield a config under which a cancellation ends the runs in progress. LangChain leaves them open."""
    manager = (config or {}).get("callbacks") or (var_child_runnable_config.get() or {}).get("callbacks")
    if not isinstance(manager, BaseCallbackManager) or not manager.handlers:
        yield config
        return
    open_runs, tracked = _OpenRunTracker(), manager.copy()
    tracked.add_handler(open_runs)
    try:
        yield {**(config or {}), "callbacks": tracked}
    except asyncio.CancelledError as error:
        for run_id, (kind, parent_run_id) in reversed(open_runs.runs.copy().items()):
            await ahandle_event(
                manager.handlers,
                f"on_{kind}_error",
                f"ignore_{kind}",
                error,
                run_id=run_id,
                parent_run_id=parent_run_id,
            )
        raise
