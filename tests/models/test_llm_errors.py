from types import SimpleNamespace

import pytest

from fanfuse import ConfigError, Fanout

INVALID_KEY = "API key not valid. Please pass a valid API key."


def create_failing_fanout(message, **attributes):
    def llm(messages):
        cause = RuntimeError(message)
        vars(cause).update(attributes)
        raise ValueError("Error calling the model") from cause

    return Fanout(lambda query, k: ["a"], llm, mode="full")


@pytest.mark.parametrize(
    "attributes",
    [
        pytest.param({"code": 400, "status": "INVALID_ARGUMENT"}, id="google-genai"),
        pytest.param({"response": SimpleNamespace(status=400)}, id="aiohttp"),
        pytest.param({"response": SimpleNamespace(status_code=401)}, id="httpx"),
        pytest.param({"response": {"ResponseMetadata": {"HTTPStatusCode": 403}}}, id="botocore"),
    ],
)
def test_rejected_key_raises_config_error(retrieve, attributes):
    with pytest.raises(ConfigError, match="API key"):
        retrieve(create_failing_fanout(INVALID_KEY, **attributes), "question")


@pytest.mark.parametrize("attributes", [{"code": 429}, {"code": "404"}, {"status": 1}, {}])
def test_other_errors_degrade_the_result(retrieve, attributes):
    result = retrieve(create_failing_fanout("Try again.", **attributes), "question")
    assert [failure.stage for failure in result.failures] == ["plan"]
