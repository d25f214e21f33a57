"""An `Answerer` behind OpenAI's Chat Completions protocol, with a chat page."""

from fanfuse.errors import require_extra

with require_extra("server"):
    from fanfuse.server.app import create_app

__all__ = ["create_app"]
