"""Records a model's replies to the planner's prompt, for `python -m benchmarks.quality --plans`."""

import argparse
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from openai import OpenAI

from benchmarks.quality.plans import read_replies
from benchmarks.quality.testbed import Condition, DataDirectory
from fanfuse import Fanout
from fanfuse.evaluation import Question
from fanfuse.types import Message

_MAX_TOKENS = 200


def build_prompt(question: Question, description: str | None) -> list[Message]:
    """Return the messages that `auto` sends for `question`."""
    prompts = []
    fanout = Fanout(
        lambda query, k: [],
        lambda messages: prompts.append(messages) or "NONE",
        skip_llm=False,
        description=description,
    )
    fanout.retrieve(question.text, history=question.history)
    return prompts[0]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality.record", description=__doc__)
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIRECTORY")
    add("--base-url", required=True, help="an OpenAI-compatible server that needs no API key")
    add("--model", required=True)
    add(
        "--output", required=True, metavar="PATTERN", help="a path with {set}; recorded questions are skipped"
    )
    add("--questions", type=int, default=300, metavar="N", help="from each set")
    add("--no-description", action="store_true")
    args = parser.parse_args(arguments)
    with OpenAI(base_url=args.base_url, api_key="none", timeout=None) as client:
        complete = partial(
            client.chat.completions.create, model=args.model, temperature=0, max_tokens=_MAX_TOKENS
        )
        for directory in args.directories:
            testbed = DataDirectory(directory, lambda: None).build_testbed(Condition(), args.questions)
            path = Path(args.output.replace("{set}", testbed.name))
            recorded = read_replies(path) if path.exists() else {}
            for question in testbed.questions:
                if question.id not in recorded:
                    messages = build_prompt(question, None if args.no_description else testbed.description)
                    reply = complete(messages=messages).choices[0].message.content or ""
                    with path.open("a", encoding="utf-8") as file:
                        print(json.dumps({"_id": question.id, "reply": reply}), file=file)


if __name__ == "__main__":
    main()
