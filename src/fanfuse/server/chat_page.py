"""Serves the chat page's files, and renders its Markdown."""

import json
from pathlib import Path

from anyio import to_thread
from markdown_it import MarkdownIt
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fanfuse.limits import MAX_REPLY_CHARS
from fanfuse.server.admission import read_json_object
from fanfuse.server.errors import ApiError

_FILES = {
    "/": ("index.html", "text/html"),
    "/chat.css": ("chat.css", "text/css"),
    "/chat.js": ("chat.js", "text/javascript"),
    "/client.js": ("client.js", "text/javascript"),
    "/answer.js": ("answer.js", "text/javascript"),
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_MAX_MARKDOWN_CHARS = 2 * MAX_REPLY_CHARS  # the page adds a placeholder for each citation
_MAX_JSON_BYTES_PER_CHAR = 6


def create_page_routes() -> list[Route]:
    directory = Path(__file__).with_name("page")
    return [
        Route(path, Response((directory / name).read_bytes(), 200, _HEADERS, media_type), methods=["GET"])
        for path, (name, media_type) in _FILES.items()
    ]


async def render_markdown(request: Request) -> Response:
    fields = await read_json_object(request, _MAX_JSON_BYTES_PER_CHAR * _MAX_MARKDOWN_CHARS)
    if not isinstance(text := fields.get("text"), str) or len(text) > _MAX_MARKDOWN_CHARS:
        message = f"text must be a string of at most {_MAX_MARKDOWN_CHARS:,} characters."
        raise ApiError(400, "invalid_value", message, "text")
    html = await to_thread.run_sync(_render_html, text)
    return Response(json.dumps({"html": html}), media_type="application/json")


def _render_html(text: str) -> str:
    """Raw HTML stays text, and an image becomes a link: loading it would send data to another host."""
    html: str = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("image").render(text)
    return html
