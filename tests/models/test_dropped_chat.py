import asyncio
import gc

from fanfuse import OpenAIChat
from tests.support.endpoint import Endpoint

HELLO = [{"role": "user", "content": "Hello"}]


async def test_garbage_collection_leaves_sockets_for_the_loop_to_close(recwarn):
    """If the collector closed them first, the loop would unregister descriptors that others reuse."""
    with Endpoint() as endpoint:
        cycle = [OpenAIChat("mock", endpoint.url)]
        cycle.append(cycle)
        assert "".join([piece async for piece in cycle[0].acall(HELLO)]) == "Hello."
        gc.collect()
        recwarn.clear()
        del cycle
        gc.collect()
        assert not [warning for warning in recwarn if warning.category is ResourceWarning]
        async with asyncio.timeout(120):
            while endpoint.open_connections:
                await asyncio.sleep(0.01)
