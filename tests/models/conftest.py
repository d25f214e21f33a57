import pytest


@pytest.fixture
def long_drain_timeout(monkeypatch):
    """The client drops a connection whose last bytes are late, as they may be on a busy machine."""
    monkeypatch.setattr("fanfuse.models.openai_chat._DRAIN_TIMEOUT_SECONDS", 30)
    monkeypatch.setattr("openai._streaming_cleanup._DRAIN_TIMEOUT", 30)
