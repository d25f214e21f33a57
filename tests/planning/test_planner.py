import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from fanfuse import Fanout, Plan, PlannedQuery, Usage
from fanfuse.runtime.job import get_current_job
from tests.support.fakes import ScriptedLLM, Store, list_rewrites, list_texts, wait_until

LINES = ["alpha", "beta", "gamma", "delta"]
HISTORY = [{"role": "user", "content": "Tell me about the X200"}, {"role": "assistant", "content": "A lamp."}]


def join_prompt(llm):
    return "\n".join(message["content"] for message in llm.prompts[0])


def test_stream_is_closed_once_there_are_enough_queries(retrieve):
    llm = ScriptedLLM(*LINES)
    result = retrieve(Fanout(Store("a"), llm, mode="classic", num_queries=2), "q")
    assert list_rewrites(result) == ["alpha", "beta"]
    assert (len(llm.prompts), llm.lines_read, llm.closed) == (1, 3, 1)


def test_follow_up_becomes_standalone_in_one_request(retrieve):
    llm = ScriptedLLM("What does the X200 cost?")
    result = retrieve(Fanout(Store("a"), llm), "and its price?", history=HISTORY)
    assert len(llm.prompts) == 1
    assert "X200" in join_prompt(llm)
    assert result.standalone == "What does the X200 cost?"


def test_follow_up_that_needs_no_rewriting_stays_the_question(retrieve):
    result = retrieve(
        Fanout(Store("a"), ScriptedLLM("What is E27?", "E27 size")), "What is E27?", history=HISTORY
    )
    assert (result.standalone, result.failures) == ("What is E27?", [])


def test_braces_stay_text_in_a_custom_prompt(retrieve):
    llm = ScriptedLLM("alpha")
    fanout = Fanout(Store("a"), llm, prompt='{num_queries} for {question} as {"queries": []} {0}')
    retrieve(fanout, "is {history} or <|endoftext|> {safe}?")
    assert join_prompt(llm) == '4 for is {history} or < |endoftext|> {safe}? as {"queries": []} {0}'


def test_custom_prompt_without_placeholders_still_gets_question_and_history(retrieve):
    llm = ScriptedLLM("alpha")
    retrieve(Fanout(Store("a"), llm, prompt="Write queries."), "and its price?", history=HISTORY)
    assert all(part in join_prompt(llm) for part in ("Write queries.", "and its price?", "X200"))


def test_reply_without_queries_is_a_failure(retrieve):
    result = retrieve(Fanout(Store("a"), lambda messages: "I'm sorry, but no.", mode="full"), "q")
    assert [failure.stage for failure in result.failures] == ["plan"]


def test_parallel_requests_rank_the_same_whatever_the_timing(retrieve):
    generator = random.Random(1)

    def llm(messages):
        time.sleep(generator.random() / 100)
        yield f"{messages[-1]['content'].splitlines()[0].rstrip('.')} lamp\nsurplus\n"

    def search(query, k):
        time.sleep(generator.random() / 200)
        return [f"{query} one", "shared", f"{query} two"]

    fanout = Fanout(search, llm, mode="full", llm_requests=4, plan_cache_size=0)
    results = [retrieve(fanout, "q") for _ in range(8)]
    assert (len(results[0].plan.queries), results[0].usage.requests) == (4, 4)
    assert all(result.hits == results[0].hits for result in results)


@pytest.mark.parametrize("mode", ["auto", "full", "classic"])
def test_one_request_is_the_default_and_its_reasoning_is_counted(mode, retrieve):
    def llm(messages):
        yield from (f"{line}\n" for line in LINES)
        get_current_job().usage = Usage(1, 400, 900)

    assert retrieve(Fanout(Store("a"), llm, mode=mode), "q").usage == Usage(1, 400, 900)


def test_stream_that_hangs_after_the_last_query_does_not_fail(retrieve, hang):
    def llm(messages):
        yield from (f"{line}\n" for line in LINES)
        hang()

    result = retrieve(Fanout(Store("a"), llm, mode="classic"), "q")
    assert (list_rewrites(result), result.failures, result.usage.estimated) == (LINES, [], True)


def test_prompt_has_description_and_date_after_an_unchanging_prefix(retrieve):
    llm = ScriptedLLM("alpha")
    retrieve(Fanout(Store("a"), llm, description="supplier contracts"), "What was revenue last quarter?")
    retrieve(Fanout(Store("a"), llm), "another question")
    first, second = llm.prompts
    assert first[:-1] == second[:-1]
    assert all(text in first[-1]["content"] for text in ("supplier contracts", str(date.today())))


@pytest.mark.parametrize(
    ("mode", "asks_for_scopes", "asks_for_wordings"),
    [("auto", True, False), ("full", True, True), ("classic", False, True)],
)
def test_mode_selects_the_instructions(mode, asks_for_scopes, asks_for_wordings):
    llm = ScriptedLLM("alpha")
    Fanout(Store("a"), llm, mode=mode).retrieve("q")
    assert ("| in:" in join_prompt(llm), "other wordings" in join_prompt(llm)) == (
        asks_for_scopes,
        asks_for_wordings,
    )


def test_thanks_after_a_question_is_not_searched(retrieve):
    store = Store("a")
    result = retrieve(Fanout(store, ScriptedLLM("NONE")), "Thanks!", history=HISTORY)
    assert (result.hits, result.failures, result.plan.needs_search, store.calls) == ([], [], False, [])
    assert "small talk" in result.explain()


def test_greeting_returns_no_hits(retrieve):
    result = retrieve(Fanout(Store("a"), ScriptedLLM("None.", "The user only greets.")), "Hello")
    assert (result.hits, result.queries, result.plan.needs_search) == ([], [], False)


@pytest.mark.parametrize(
    "question", ["L12-B7", "Which brass fittings suit old wiring in damp outdoor sheds near water?"]
)
def test_none_is_ignored_for_a_message_that_is_not_small_talk(question, retrieve):
    result = retrieve(Fanout(Store("a"), ScriptedLLM("NONE")), question)
    assert (list_texts(result), result.plan.needs_search) == (["a"], True)


def test_short_follow_up_is_searched_when_the_llm_hangs(retrieve, hang):
    result = retrieve(Fanout(Store("a"), hang, timeout=2), "and its price?", history=HISTORY)
    assert (list_texts(result), [failure.stage for failure in result.failures]) == (["a"], ["plan"])


def test_injected_plan_needs_no_llm(retrieve):
    stores = {"private": Store("a"), "web": Store("b")}
    plan = Plan(["alpha", PlannedQuery("secret", retrievers=["private"])])
    result = retrieve(Fanout(stores, mode="fast"), "q", plan=plan)
    assert (result.plan, result.usage.requests) == (plan, 0)
    assert {"alpha", "secret"} <= {*stores["private"].queries}
    assert not any("secret" in query for query in stores["web"].queries)


def test_plans_are_not_shared_between_filters(retrieve):
    llm = ScriptedLLM("alpha")
    fanout = Fanout(Store("a"), llm, mode="full")
    for tenant in ("a", "b", "c"):  # each lambda may reuse the address of the previous one
        retrieve(fanout, "q", options={"filter": lambda metadata, tenant=tenant: metadata["t"] == tenant})
        retrieve(fanout, "q", where={"t": tenant})
    assert len(llm.prompts) == 6


def test_cache_is_bounded_and_keyed_on_all_that_shapes_the_plan(retrieve):
    llm, store = ScriptedLLM(*LINES), Store("a")
    fanout = Fanout(store, llm, mode="full", plan_cache_size=5)
    first, again = retrieve(fanout, "q"), retrieve(fanout, "q")
    assert (len(llm.prompts), again.usage.requests, again.hits) == (1, 0, first.hits)
    assert store.queries.count("alpha") == 2
    retrieve(fanout, "q", history=HISTORY)
    retrieve(fanout, "q", options={"filter": {"tenant": "a"}})
    retrieve(fanout, "q", options={"filter": {"tenant": "b"}})
    retrieve(fanout.with_settings(num_queries=2), "q")
    retrieve(fanout.with_settings(prompt="Other: {question}"), "q")
    retrieve(fanout, "q")
    assert len(llm.prompts) == 7


def test_failed_plan_is_not_cached(retrieve):
    replies = iter(["", "alpha"])
    fanout = Fanout(Store("a"), lambda messages: next(replies), mode="full")
    assert [list_rewrites(retrieve(fanout, "q")) for _ in range(2)] == [[], ["alpha"]]


def test_identical_questions_at_once_share_one_request(retrieve):
    store, calls = Store("a"), []

    def llm(messages):
        calls.append(messages)
        assert wait_until(lambda: store.queries.count("q") == 6)
        return "alpha"

    fanout = Fanout(store, llm, mode="full")
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: retrieve(fanout, "q"), range(6)))
    assert len(calls) == 1
    assert [list_rewrites(result) for result in results] == [["alpha"]] * 6


async def test_waiting_question_takes_over_when_the_first_is_cancelled():
    calls = []

    async def llm(messages):
        calls.append(messages)
        await asyncio.sleep(60 if len(calls) == 1 else 0)
        return "alpha"

    fanout = Fanout(Store("a"), llm, mode="full")
    first, second = (asyncio.create_task(fanout.aretrieve("q")) for _ in range(2))
    await asyncio.sleep(0.01)
    first.cancel()
    assert list_rewrites(await second) == ["alpha"]


async def test_sync_call_does_not_wait_for_the_loop_that_it_blocks():
    fanout = Fanout(Store("a"), ScriptedLLM("alpha", delay=0.05), mode="full", timeout=5)
    task = asyncio.create_task(fanout.aretrieve("q"))
    await asyncio.sleep(0)
    assert fanout.retrieve("q").failures == []
    await task


def test_paused_call_does_not_keep_an_identical_one_from_its_plan():
    fanout = Fanout(Store("a"), ScriptedLLM("alpha"), mode="full", timeout=3)
    paused = fanout.events("q")
    next(paused)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(fanout.retrieve, "q").result()
    assert (list_rewrites(result), result.failures) == (["alpha"], [])


def test_history_that_only_holds_the_question_makes_no_follow_up(retrieve):
    history = [{"role": "user", "content": "lamp price?"}]
    assert (
        retrieve(Fanout(Store("a"), ScriptedLLM("lamp cost")), "lamp price?", history=history).standalone
        is None
    )


async def test_questions_skipped_before_admission_send_no_request():
    asked = []

    async def search(query, k):
        return [f"brass desk lamp, model {n}" for n in range(k)]

    async def llm(messages):
        asked.append(messages)
        await asyncio.Event().wait()

    fanout = Fanout(search, llm, plan_cache_size=0)
    results = await asyncio.gather(*(fanout.aretrieve("brass desk lamp") for _ in range(100)))
    assert all(result.skipped_llm and result.hits == results[0].hits for result in results)
    assert 1 <= sum(result.usage.requests for result in results) < 50
    assert len(asked) < 50


async def test_burst_plans_in_the_order_of_arrival_and_survives_cancellations():
    asked = []

    async def llm(messages):
        asked.append(messages[-1]["content"].partition("Question: ")[2])
        return "alpha"

    fanout = Fanout(Store("a"), llm, mode="full")
    tasks = {f"q{n}": asyncio.create_task(fanout.aretrieve(f"q{n}")) for n in range(40)}
    await asyncio.sleep(0)
    for question in ("q20", "q39"):
        tasks.pop(question).cancel()
    assert all(list_rewrites(result) == ["alpha"] for result in await asyncio.gather(*tasks.values()))
    assert asked == list(tasks)
