"""Recognises a bare greeting, thanks or farewell without an LLM. The planner recognises other small talk."""

import re

_PHRASE = (
    r"h(?:i|ey|ello|allo|ola)(?: there)?|good (?:morning|afternoon|evening)|(?:good)?bye"
    r"|(?:many )?thanks(?: a lot)?|thank you(?: (?:so|very) much)?"
    r"|guten (?:morgen|tag|abend)|danke|vielen dank|tschüss|bonjour|merci|gracias|你好|您好|谢谢你?|再见"
)
_GREETING = re.compile(rf"(?:(?:{_PHRASE})\b\W*+){{1,3}}", re.IGNORECASE)


def is_greeting(message: str) -> bool:
    return _GREETING.fullmatch(message) is not None
