"""The public entry point of retrieval."""

import math
import time
from collections.abc import AsyncGenerator, Generator, Mapping
from copy import copy
from typing import Any, Self, Unpack, cast

from fanfuse.errors import ConfigError
from fanfuse.filters import Where, intersect_filters
from fanfuse.history import History, validate_history
from fanfuse.limits import validate_question
from fanfuse.planning.cache import PlanCache
from fanfuse.planning.plan import Plan
from fanfuse.retrieval.pipeline import Pipeline
from fanfuse.retrieval.result import Retrieval
from fanfuse.runtime import tracing
from fanfuse.runtime.drivers import Wait, adrive, aget_last_event, drive, get_last_event, run_job
from fanfuse.runtime.frameworks import as_callable
from fanfuse.runtime.job import Job, JobEvent
from fanfuse.runtime.runner import Runner
from fanfuse.search.retrievers import name_retrievers
from fanfuse.settings import MODES, Settings, check_retriever_names, resolve_settings
from fanfuse.types import LLM, Query, Retriever, Route

type Options = Mapping[str, Any] | None


class Fanout:
    """Rewrites a question, searches every query in every retriever, and fuses the lists.

    `retrievers` is one retriever, a list or a name-to-retriever mapping. Retrievers, the LLM and the
    reranker may be callables or LangChain or LlamaIndex objects. One instance serves any number of
    threads and tasks.
    """

    def __init__(self, retrievers: Any, llm: LLM | Any = None, **settings: Unpack[Settings]) -> None:
        self.retrievers: Mapping[str, Retriever] = name_retrievers(retrievers)
        self.llm: LLM | None = None if llm is None else as_callable(llm, "llm")
        self._cache = PlanCache()
        self._configure(settings)

    def __repr__(self) -> str:
        return f"Fanout({list(self.retrievers)}, mode={self.settings['mode']!r})"

    def with_settings(self, **changes: Unpack[Settings]) -> Self:
        """Return a copy with other settings that shares the plan cache. `where` is intersected."""
        changed = copy(self)
        where = intersect_filters(self.settings["where"], changes.get("where"))
        changed._configure(self._explicit_settings | changes | {"where": where})
        return changed

    def retrieve(
        self,
        question: str,
        *,
        history: History = None,
        options: Options = None,
        where: Where = None,
        plan: Plan | None = None,
    ) -> Retrieval:
        """Find the passages for a question. `options` reach every search, or the call fails."""
        result: Retrieval = get_last_event(
            self.events(question, history=history, options=options, where=where, plan=plan)
        )
        return result

    async def aretrieve(
        self,
        question: str,
        *,
        history: History = None,
        options: Options = None,
        where: Where = None,
        plan: Plan | None = None,
    ) -> Retrieval:
        result: Retrieval = await aget_last_event(
            self.aevents(question, history=history, options=options, where=where, plan=plan)
        )
        return result

    def events(
        self,
        question: str,
        *,
        history: History = None,
        options: Options = None,
        where: Where = None,
        plan: Plan | None = None,
    ) -> Generator[Query | Retrieval]:
        """Yield each query as its search starts, then the result. Closing the generator cancels the work."""
        return drive(lambda runner: self.flow(runner, question, history, options, where, plan=plan))

    def aevents(
        self,
        question: str,
        *,
        history: History = None,
        options: Options = None,
        where: Where = None,
        plan: Plan | None = None,
    ) -> AsyncGenerator[Query | Retrieval]:
        return adrive(lambda runner: self.flow(runner, question, history, options, where, plan=plan))

    def flow(
        self,
        runner: Runner,
        question: str,
        history: History,
        options: Options,
        where: Where = None,
        *,
        plan: Plan | None = None,
        deadline: float | None = None,
    ) -> Generator[Wait | Query | Retrieval, list[JobEvent], Retrieval]:
        """Run a retrieval inside a larger flow, until `deadline` at the latest. This is not public."""
        start_time = time.monotonic()
        question = validate_question(question)
        turns = validate_history(history, question)
        if not isinstance(options, Mapping | None):
            raise ConfigError(f"options must be a dict, not {type(options).__name__}.")
        where = intersect_filters(self.settings["where"], where)
        fanout = self if plan is None else self.with_settings(plan=plan)
        timeout = self.settings["timeout"]
        if deadline is not None:
            timeout = min(deadline - start_time, math.inf if timeout is None else timeout)
        with tracing.start_flow_span(runner, "retrieve") as attributes:
            route_deadline = None if timeout is None else start_time + timeout
            settings, retrievers = yield from fanout._route(runner, question, route_deadline)
            pipeline = Pipeline(
                runner,
                retrievers,
                self.llm,
                self._cache,
                settings | {"where": where, "timeout": timeout},
                question,
                turns,
                options or {},
                start_time,
            )
            result = yield from pipeline.run()
            attributes.update(
                mode=result.mode,
                hits=len(result.hits),
                searches=result.searches,
                failures=len(result.failures),
                skipped_llm=result.skipped_llm is not None,
                input_tokens=result.usage.input_tokens,
                output_tokens=result.usage.output_tokens,
            )
        yield result
        return result

    def _configure(self, given: Settings) -> None:
        if given.get("reranker") is not None:
            given = given | {"reranker": as_callable(given["reranker"], "reranker")}
        given = self._explicit_settings = given | {"where": intersect_filters(given.get("where"))}
        self.settings = resolve_settings(given, list(self.retrievers))
        """The settings in force, with the mode's defaults filled in."""
        if not isinstance(plan := self.settings["plan"], Plan | None):
            raise ConfigError(f"plan must be a fanfuse.Plan, not {type(plan).__name__}.")
        if self.llm is None and plan is None and self.settings["num_queries"]:
            raise ConfigError(f'Mode {self.settings["mode"]!r} needs an llm. Pass one, or use mode="fast".')

    def _route(
        self, runner: Runner, question: str, deadline: float | None
    ) -> Generator[Wait, list[JobEvent], tuple[Settings, Mapping[str, Retriever]]]:
        if (router := self.settings["router"]) is None:
            return self.settings, self.retrievers
        event = yield from run_job(runner, Job("route", router, (question,), deadline=deadline))
        if event.error is not None:  # no fallback: a route may be what keeps a question away from a store
            event.error.add_note("It came from the router.")
            raise event.error
        choice: Any = event.value
        route = Route(choice) if choice in (None, *MODES) else choice
        if not isinstance(route, Route):
            raise ConfigError(f"A router must return a Route, a mode or None, not {route!r}.")
        names = list(self.retrievers) if route.retrievers is None else route.retrievers
        if isinstance(names, str) or not names:
            raise ConfigError("A Route's retrievers must be a list of at least one name.")
        check_retriever_names(names, list(self.retrievers), "The route")
        if not any(cast(Mapping[str, float], self.settings["weights"])[name] for name in names):
            raise ConfigError("The route names only retrievers whose weight is 0.")
        settings = self.settings if route.mode is None else self.with_settings(mode=route.mode).settings
        return settings, {name: retriever for name, retriever in self.retrievers.items() if name in names}
