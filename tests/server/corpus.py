"""The passages, keys and replies that the server's tests share."""

from fanfuse import Passage

TIMEOUT = 60
LLM_KEY = "sk-never-shown-123456"
KEYS = {"retail-key": {"tenant": "retail"}, "trade-key": {"tenant": "trade"}, "admin-key": None}
QUESTION = "Can I return unused parts?"
QUOTE = "Unused parts can be returned within 30 days."
ANSWER = "Unused parts can be returned within 30 days [1]."
MARKUP = '<img src=x onerror="document.title=1"> <b>灯罩</b> &amp;'

PASSAGES = [
    Passage(
        f"🛋️💡 Lamps {MARKUP} are fragile. {QUOTE} Refunds go to the original card.",
        "/srv/private/returns.pdf#3",
        {
            "source": "/srv/private/returns.pdf",
            "title": "Returns policy",
            "page": 3,
            "tenant": "retail",
            "owner": "owner-secret",
            "department": "Support",
            "margin": "margin-secret",
        },
        hidden_keys=("margin",),
    ),
    Passage(
        "Trade accounts return unused parts within 90 days with the code TRADE22.",
        "/srv/private/trade.md#0",
        {"source": "/srv/private/trade.md", "title": "Trade terms", "tenant": "trade"},
    ),
]
