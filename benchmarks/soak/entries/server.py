"""The HTTP server, on an event loop of its own. Each tenant has a key, and the stores get no filter."""

import json
from contextlib import ExitStack, aclosing, contextmanager
from itertools import islice

import httpx2

from benchmarks.soak.cases import MODES, TENANTS, Case, Outcome
from benchmarks.soak.resources import create_monitored_loop
from benchmarks.soak.stores import current_case
from fanfuse import Answer, Answerer, Fanout, LLMError, SearchError
from fanfuse.server import create_app
from tests.support.asgi_server import serve_app

_ERROR_TYPES = {"llm_failed": LLMError, "search_failed": SearchError}


class Entry:
    stages = 2

    def __init__(self, stores, planner, writer, settings) -> None:
        self._cases, self._retrievals = {}, {}
        cases, retrievals = self._cases, self._retrievals

        class RecordingAnswerer(Answerer):
            """The checks need the whole retrieval, which no response holds."""

            async def aevents(self, *args, **kwargs):
                async with aclosing(super().aevents(*args, **kwargs)) as events:
                    async for event in events:
                        if isinstance(event, Answer) and current_case.get().case_id in cases:
                            retrievals[current_case.get().case_id] = event.retrieval
                        yield event

        keys = {f"{tenant}-key": {"tenant": tenant} for tenant in TENANTS}
        self._apps = {}
        for mode in MODES:
            fanout = Fanout(list(stores), planner, mode=mode, **settings)
            self._apps[mode] = create_app(
                RecordingAnswerer(fanout, writer, timeout=settings["timeout"]), keys
            )
        self._server = ExitStack()  # never closed: its daemon thread ends with the process
        url = self._server.enter_context(serve_app(self, create_monitored_loop))
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        options = {"base_url": url, "limits": limits, "timeout": None, "trust_env": False}
        self._client, self._async_client = httpx2.Client(**options), httpx2.AsyncClient(**options)

    def ask(self, case: Case) -> Outcome:
        with self._register_case(case) as request, self._client.stream(**request) as response:
            if case.fault == "cancel":
                list(islice(response.iter_lines(), 1 + int(case.cancel_after * 20)))
                return Outcome(was_cancelled=True)
            return self._make_outcome(case, response.read())

    async def aask(self, case: Case) -> Outcome:
        with self._register_case(case) as request:
            return self._make_outcome(case, (await self._async_client.request(**request)).content)

    @contextmanager
    def _register_case(self, case: Case):
        messages = [*case.history, {"role": "user", "content": case.question}]
        self._cases[case.case_id] = case
        try:
            yield {
                "method": "POST",
                "url": f"/v1/chat/completions?{case.case_id}",
                "headers": {"authorization": f"Bearer {case.tenant}-key"},
                "json": {"messages": messages, "stream": not case.is_async or case.case_id % 2 == 0},
            }
        finally:
            del self._cases[case.case_id]
            self._retrievals.pop(case.case_id, None)

    async def __call__(self, scope, receive, send) -> None:
        """As an ASGI application, tell the stores the case and pass the request to its mode's server."""
        if case := self._cases.get(int(scope["query_string"])):
            current_case.set(case)
            await self._apps[case.mode](scope, receive, send)
        else:  # already cancelled
            await send({"type": "http.response.start", "status": 410})
            await send({"type": "http.response.body"})

    def _make_outcome(self, case: Case, body: bytes) -> Outcome:
        last_event = body.removesuffix(b"data: [DONE]\n\n").strip().rpartition(b"\n")[2]
        reply = json.loads(last_event.removeprefix(b"data: "))
        if error := reply.get("error"):
            return Outcome(error=_ERROR_TYPES.get(error["code"], RuntimeError)(error["message"]))
        details, retrieval = reply["fanfuse"], self._retrievals[case.case_id]
        if details["degraded"] != bool(retrieval.failures):
            return Outcome(error=RuntimeError("degraded differs from the retrieval's failures"))
        return Outcome(retrieval, frozenset(source["text"].split()[0] for source in details["sources"]))
