"""BM25 keyword search in an OpenSearch index that you already have."""

import math
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fanfuse.errors import ConfigError, SearchError, require_extra
from fanfuse.filters import Filter, Where, intersect_filters
from fanfuse.runtime.job import get_current_job, running_job
from fanfuse.runtime.redaction import redact_secrets
from fanfuse.stores.opensearch_filters import translate_filter
from fanfuse.stores.opensearch_mapping import IndexFields, read_source_values
from fanfuse.text.sanitization import make_excerpt
from fanfuse.types import Failure, Passage

with require_extra("opensearch"):
    from opensearchpy import ConnectionTimeout, OpenSearch, TransportError

# The client keeps one connection by default, and opens and drops another for each concurrent search.
_POOL_SIZE = 64
_POST_FILTER_DEPTH = 500
_MAPPING_TTL_SECONDS = 30.0
# Shards time out before the client does, so that their partial results still arrive.
_SHARD_TIMEOUT_RATIO = 0.7
_SETTINGS_BY_STATUS = {401: "the credentials", 403: "the user's permissions", 404: "the index name or URL"}


class OpenSearchKeyword:
    """A BM25 retriever over an index, alias or pattern. `client` is an `OpenSearch` client or a URL.

    `text_field` holds a passage's text. `search_fields` are matched, each with an optional boost as in
    "title^2". `metadata_field` names the object that holds the metadata; without it, every other field does.
    """

    name = "opensearch"

    def __init__(
        self,
        client: OpenSearch | str,
        index: str,
        *,
        text_field: str = "text",
        search_fields: Sequence[str] | None = None,
        metadata_field: str | None = None,
    ) -> None:
        if not isinstance(client, OpenSearch | str):
            raise ConfigError(
                f"client must be an opensearchpy.OpenSearch or a URL, not {type(client).__name__}. "
                "The blocking client serves async calls too."
            )
        if not isinstance(index, str) or not index.strip():  # the client would search every index
            raise ConfigError(f"index must be the name of an index, not {index!r}.")
        if isinstance(search_fields, str):
            raise ConfigError(f"search_fields must be a list, such as [{search_fields!r}].")
        self.client = OpenSearch(client, pool_maxsize=_POOL_SIZE) if isinstance(client, str) else client
        self.index = index
        self._text_field = text_field
        self._search_fields = list(search_fields or [text_field])
        self._metadata_field = metadata_field
        self._metadata_prefix = f"{metadata_field}." if metadata_field else ""
        self._mapping: tuple[IndexFields, float] | None = None

    def __repr__(self) -> str:
        return f"OpenSearchKeyword(index={self.index!r})"  # the client's repr shows a URL's password

    def __call__(
        self, query: str, k: int, *, where: Where = None, filter: Mapping[str, Any] | None = None
    ) -> list[Passage]:
        """The best `k` passages that pass the filters and share a word with the query."""
        return self.search_many([query], k, where=where, filter=filter)[0]

    def search_many(
        self, queries: Sequence[str], k: int, *, where: Where = None, filter: Mapping[str, Any] | None = None
    ) -> list[list[Passage]]:
        """One list for each query, from one request."""
        # The core post-filters a filter that it passed itself, and reports any loss of recall.
        is_checked = where is None or where is get_current_job().kwargs.get("where")
        where, expected = intersect_filters(where), self._parse_native_filter(filter)
        fields = self._get_fields()
        clauses = [
            {"terms": {fields.require_exact_field(name, values): values}} for name, values in expected.items()
        ]
        size = k
        if where is not None:
            clause, is_exact = translate_filter(where, fields, self._metadata_prefix)
            clauses.append(clause)
            size = k if is_exact or is_checked else max(k, _POST_FILTER_DEPTH)
        body = {
            "size": size,
            "track_total_hits": False,
            "_source": {"excludes": fields.list_fields("knn_vector")},
        }
        problems: list[str] = []
        replies = self._run_searches(queries, clauses, body, problems)
        for reply in replies:
            if "error" in reply:
                _raise_if_refused(self.index, reply["status"], _describe_cause(reply["error"]))
            problems += _list_problems(reply)
        if problems:
            _report_problems(list(dict.fromkeys(problems)), is_total=all("error" in r for r in replies))
        lists = [
            [self._to_passage(hit, expected) for hit in reply.get("hits", {}).get("hits", ())]
            for reply in replies
        ]
        if where is None or is_checked:
            return lists
        return [[p for p in passages if where.matches(p.metadata)][:k] for passages in lists]

    def can_push_down(self, where: Filter) -> bool:
        """Whether the cached mapping allows an exact translation. It sends no request."""
        return bool(
            self._mapping and translate_filter(where, self._mapping[0], self._metadata_prefix).is_exact
        )

    def _parse_native_filter(self, filter: Mapping[str, Any] | None) -> dict[str, list[Any]]:
        if not isinstance(filter, Mapping | None):
            raise ConfigError(f"filter must be a dict of metadata values, not {type(filter).__name__}.")
        expected = {}
        for name, given in (filter or {}).items():
            values = list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
            for value in values:
                # OpenSearch would read a dict as a terms lookup in another document.
                if not isinstance(value, str | int | float):
                    raise ConfigError(
                        f"filter[{name!r}] must be a str, number or bool, or a list of them, "
                        f"not {type(value).__name__}."
                    )
            expected[self._metadata_prefix + name] = values
        return expected

    def _get_fields(self) -> IndexFields:
        # No lock: threads that race here read the same mapping.
        cached = self._mapping
        if cached is None or time.monotonic() > cached[1]:
            # Amazon OpenSearch Serverless has `_mapping`, but not `_mapping/field`.
            mappings = self._send_request(self.client.indices.get_mapping, allow_no_indices=False)
            fields = IndexFields(self.index, mappings)
            for name in (self._text_field, *self._search_fields):
                fields.require_field(name.partition("^")[0])
            cached = self._mapping = fields, time.monotonic() + _MAPPING_TTL_SECONDS
        return cached[0]

    def _run_searches(
        self, queries: Sequence[str], clauses: list[Any], body: dict[str, Any], problems: list[str]
    ) -> list[dict[str, Any]]:
        """Only the cluster knows its analysers and its clause limit, so a query shrinks when refused."""
        texts = dict(enumerate(query.encode(errors="replace").decode() for query in queries))
        replies: dict[int, dict[str, Any]] = {}
        while texts:
            lines = [
                line for text in texts.values() for line in self._build_request_lines(text, clauses, body)
            ]
            replies.update(
                zip(texts, self._send_request(self.client.msearch, body=lines)["responses"], strict=True)
            )
            texts = {
                position: _shorten_query(text, problems)
                for position, text in texts.items()
                if len(text) > 1 and "maxClauseCount" in str(replies[position].get("error"))
            }
        return list(replies.values())

    def _build_request_lines(
        self, text: str, clauses: list[Any], body: dict[str, Any]
    ) -> list[dict[str, Any]]:
        # multi_match analyses its text and knows no operators.
        match = {"multi_match": {"query": text, "fields": self._search_fields, "type": "most_fields"}}
        search = body | {"query": {"bool": {"must": match, "filter": clauses}}}
        if (seconds := get_current_job().get_remaining_seconds()) is not None:
            search["timeout"] = f"{math.ceil(seconds * _SHARD_TIMEOUT_RATIO * 1000)}ms"
        # Replicas score and break ties differently, so one query always goes to the same ones.
        return [{"preference": str(zlib.crc32(text.encode())), "allow_no_indices": False}, search]

    def _send_request(self, request: Callable[..., Any], **arguments: Any) -> Any:
        seconds = get_current_job().get_remaining_seconds()
        if seconds == 0:  # the client reads 0 as no limit
            raise TimeoutError("the deadline passed before the request to OpenSearch")
        try:
            return request(index=self.index, request_timeout=seconds, **arguments)
        except ConnectionTimeout:
            raise TimeoutError("no reply from OpenSearch in time") from None
        except TransportError as error:
            # Not chained, and without the reply's body: a proxy's error page may quote the credentials.
            cause = _describe_cause(error.info.get("error")) if isinstance(error.info, dict) else ""
            if isinstance(error.status_code, int):
                _raise_if_refused(self.index, error.status_code, cause)
                raise SearchError(f"OpenSearch replied with status {error.status_code}. {cause}") from None
            raise SearchError(f"OpenSearch cannot be reached. {_describe_cause(error.error)}") from None

    def _to_passage(self, hit: Mapping[str, Any], expected: Mapping[str, list[Any]]) -> Passage:
        source = hit.get("_source", {})
        for name, values in expected.items():
            # A mapping can change or copy other fields into this one, so `_source` is checked too.
            if not any(
                actual in values or str(actual) in map(str, values)
                for actual in read_source_values(source, name)
            ):
                self._mapping = None
                raise ConfigError(
                    f"OpenSearch returned a document whose {name!r} is not the filter's value. "
                    "Keep that field in _source, and copy no other field into it."
                )
        texts = read_source_values(source, self._text_field)
        if not texts and self._search_fields == [self._text_field]:  # it matched, so it has a text
            raise ConfigError(f"The _source of {self.index!r} has no {self._text_field!r}. Set text_field.")
        if self._metadata_field:
            metadata: dict[str, Any] = next(iter(read_source_values(source, self._metadata_field)), {})
        else:
            metadata = {name: value for name, value in source.items() if name != self._text_field}
        return Passage("\n".join(map(str, texts)), hit["_id"], metadata, hit["_score"])


def _shorten_query(text: str, problems: list[str]) -> str:
    """Remove repeated words, or else the middle, as a long text has its question at the start or the end."""
    distinct = " ".join(dict.fromkeys(text.split()))
    if distinct != text:
        return distinct
    problems.append("the query is over the cluster's clause limit, so only its start and end were searched")
    kept = len(text) // 3
    return f"{text[:kept]} {text[-kept:]}" if kept > 1 else text[0]


def _list_problems(reply: Mapping[str, Any]) -> list[str]:
    if "error" in reply:
        return [f"a query failed with status {reply['status']}. {_describe_cause(reply['error'])}"]
    problems = []
    shards, clusters = reply["_shards"], reply.get("_clusters", {})
    # A shard that is on no node counts as neither successful nor failed.
    if missing := max(shards["total"] - shards["successful"], shards["failed"]):
        causes = dict.fromkeys(_describe_cause(failure["reason"]) for failure in shards.get("failures", ()))
        problems.append(
            f"{missing} of {shards['total']} shards failed: {'; '.join(causes) or 'not available'}"
        )
    if clusters.get("skipped"):
        problems.append(f"{clusters['skipped']} of {clusters['total']} clusters were not available")
    if reply["timed_out"]:
        problems.append("some shards timed out, and returned partial results")
    return problems


def _report_problems(problems: list[str], is_total: bool) -> None:
    """A retrieval lists the problems in `failures`. A direct call raises `SearchError`."""
    job = running_job.get()
    if job is None or is_total:
        failures = [Failure("search", problem, OpenSearchKeyword.name) for problem in problems]
        raise SearchError(f"OpenSearch returned an incomplete result: {'; '.join(problems)}", failures)
    job.problems += problems


def _raise_if_refused(index: str, status: int, cause: str) -> None:
    # Blocks and lost search contexts share these statuses, but are transient.
    if status in _SETTINGS_BY_STATUS and not cause.startswith(("cluster_block", "search_context_missing")):
        message = (
            f"OpenSearch refused to search {index!r} (status {status}). Check {_SETTINGS_BY_STATUS[status]}."
        )
        raise ConfigError(f"{message} {cause}".strip()) from None


def _describe_cause(error: Any) -> str:
    if isinstance(error, dict):
        root = (error.get("root_cause") or [error])[0]
        error = f"{root.get('type')}: {root.get('reason')}"
    return make_excerpt(redact_secrets(str(error or "")), 300)
