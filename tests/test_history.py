import pytest
from openai.types.responses import ResponseOutputMessage, ResponseOutputText

from fanfuse import Fanout
from fanfuse.history import validate_history
from tests.support.fakes import ScriptedLLM, Store

EXPECTED = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
OUTPUT_TEXT = ResponseOutputText(type="output_text", text="hello", annotations=[])


@pytest.mark.parametrize(
    "history",
    [
        [("system", "Be brief."), ("human", "hi"), ["ai", "hello"]],
        [{"type": "human", "content": "hi"}, {"role": "tool", "content": {"rows": 1}}, EXPECTED[1]],
        [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "hi"}]},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "name": "search", "arguments": "{}"},
            {"type": "function_call_output", "output": "[]"},
            ResponseOutputMessage(
                id="1", type="message", role="assistant", status="completed", content=[OUTPUT_TEXT]
            ),
        ],
    ],
    ids=["pairs", "tool message", "Responses API"],
)
def test_history_formats_give_the_same_turns(history):
    assert validate_history(history, "q") == EXPECTED


def test_planner_sees_an_earlier_answer_and_not_its_reasoning(retrieve):
    llm = ScriptedLLM("X200 price")
    history = [("user", "Which lamp?"), ("assistant", f"<think>{'pondering ' * 120}</think>\nThe X200.")]
    retrieve(Fanout(Store("a"), llm), "its price?", history=history)
    assert "assistant: The X200." in llm.prompts[0][-1]["content"]
    assert "pondering" not in llm.prompts[0][-1]["content"]


@pytest.mark.parametrize("content", ["  x in [1, 5]\n", "Okay, so use the <think> tag.", "<think>\nunclosed"])
def test_other_text_is_unchanged(content):
    assert validate_history([("assistant", content)], "q")[0]["content"] == content
