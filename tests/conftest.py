import asyncio
import gc
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_caches(tmp_path_factory):
    """Tests leave the user's cache alone, and take tiktoken's vocabulary from llama-index's copy."""
    llama_index = Path(find_spec("llama_index").submodule_search_locations[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FANFUSE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TIKTOKEN_CACHE_DIR", str(llama_index / "core" / "_static" / "tiktoken_cache"))
        yield


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """A full collection over torch and the frameworks pauses for longer than some tests' deadlines."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=["sync", "async"])
def retrieve(request):
    """Runs a test once through each driver."""
    if request.param == "sync":
        return lambda fanout, question, **kwargs: fanout.retrieve(question, **kwargs)
    return lambda fanout, question, **kwargs: asyncio.run(fanout.aretrieve(question, **kwargs))


@pytest.fixture
def hang():
    """A function that blocks until the test is over."""
    over = threading.Event()
    yield lambda *args, **kwargs: over.wait(60) and []
    over.set()
