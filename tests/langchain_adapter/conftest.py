import asyncio

import pytest

from tests.support.fakes import wait_until


async def list_other_tasks():
    await asyncio.sleep(0)
    return asyncio.all_tasks() - {asyncio.current_task()}


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    """Runs a test through `invoke` and through `ainvoke`, whose loop runs until `is_done()` is true."""

    async def ainvoke(runnable, *args, is_done=lambda: True, **kwargs):
        result = await runnable.ainvoke(*args, **kwargs)
        # LangChain leaves its inner streams for the loop to close, each in a task that starts a turn later.
        await asyncio.to_thread(wait_until, is_done)
        while tasks := await list_other_tasks():
            await asyncio.wait(tasks)
        return result

    if request.param == "sync":
        return lambda runnable, *args, is_done=None, **kwargs: runnable.invoke(*args, **kwargs)
    return lambda *args, **kwargs: asyncio.run(ainvoke(*args, **kwargs))
