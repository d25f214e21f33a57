"""Replays recorded replies by question and round, and exports the prompts that have none yet."""

import hashlib
import json
import re
from pathlib import Path

from benchmarks.answers.datasets import read_jsonl
from fanfuse.types import Message

_BATCH_COUNT = 4
_KEY_CHARS = 8
_DATE_NOTE = re.compile(r"Today is \d{4}-\d\d-\d\d")


class MissingReplyError(Exception):
    """A prompt has no recorded reply."""


class ReplyStore:
    """`path` holds the recorded replies. `batch_directory` holds new ones, in `replies-*.jsonl`.

    A prompt's id is a hash of the question's id and the round, so that it does not reveal the label,
    followed by a hash of the prompt, which shows whether a reply was written for another prompt.
    """

    def __init__(self, path: Path, batch_directory: Path | None = None) -> None:
        self.pending: dict[str, list[Message]] = {}
        self.outdated_count = 0
        self._path = path
        self._records = {(r["question"], r["round"]): r for r in (read_jsonl(path) if path.exists() else ())}
        files = sorted(batch_directory.glob("replies-*.jsonl")) if batch_directory else []
        self._imported = {row["id"][:_KEY_CHARS]: row for file in files for row in read_jsonl(file)}

    def get_reply(self, question_id: str, round_number: int, messages: list[Message]) -> str:
        key = _hash_text(f"{question_id}/{round_number}")[:_KEY_CHARS]
        digest = _hash_text(_DATE_NOTE.sub("", json.dumps(messages)))[:4]
        if row := self._imported.get(key):
            self._records[question_id, round_number] = {
                "question": question_id,
                "round": round_number,
                "prompt_hash": row["id"][_KEY_CHARS:],
                "origin": "model-written",
                "reply": row["reply"],
            }
        if (record := self._records.get((question_id, round_number))) is None:
            self.pending[key + digest] = messages
            raise MissingReplyError(question_id)
        self.outdated_count += record["prompt_hash"] != digest
        return record["reply"]

    def save_records(self) -> None:
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for _, record in sorted(self._records.items()))
        self._path.write_text("".join(lines), encoding="utf-8")

    def export_pending(self, directory: Path) -> None:
        """Write `batch-1.txt` and so on, in the order of the ids, which is random."""
        directory.mkdir(parents=True, exist_ok=True)
        prompts = [_format_prompt(*item) for item in sorted(self.pending.items())]
        for index in range(_BATCH_COUNT):
            text = "".join(prompts[index::_BATCH_COUNT])
            (directory / f"batch-{index + 1}.txt").write_text(text, encoding="utf-8")


def _format_prompt(prompt_id: str, messages: list[Message]) -> str:
    turns = "".join(f"--- {message['role']} ---\n{message['content']}\n" for message in messages)
    return f"===== PROMPT {prompt_id} =====\n{turns}\n"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
