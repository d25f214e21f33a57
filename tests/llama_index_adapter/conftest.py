import asyncio

import pytest


@pytest.fixture(params=["sync", "async"])
def call(request):
    """Runs a test once through a method and once through its async twin."""
    if request.param == "sync":
        return lambda component, method, *args: getattr(component, method)(*args)
    return lambda component, method, *args: asyncio.run(getattr(component, f"a{method}")(*args))
