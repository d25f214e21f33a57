"""Few-shot examples for the planner. Small models follow these more closely than the instructions."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from fanfuse.planning.plan import PlannedQuery

EXAMPLE_DATE = date(2025, 3, 10)


class Example(NamedTuple):
    description: str
    question: str
    queries: Sequence[PlannedQuery]
    paraphrases: Sequence[str] = ()
    history: Sequence[str] = ()
    """Alternating user and assistant turns."""


QUESTION_EXAMPLES = (
    Example("travel guides", "Hi there!", []),
    Example(
        "Zeitungsartikel",
        "Was schrieb der Kurier letzten Monat über Mieten?",
        [
            PlannedQuery(
                "Mieten steigen, Wohnkosten, Mietpreisbremse", "Kurier", date(2025, 2, 1), date(2025, 2, 28)
            )
        ],
        ["Wohnen wird teurer", "Mietzins Erhöhung"],
    ),
    Example(
        "rental contracts",
        "Can I have a dog under the Elm Street lease?",
        [PlannedQuery("tenant shall not keep pets or animals without written consent", "Elm Street lease")],
        ["Elm Street dogs allowed", "pet deposit and permission", "animals on the premises"],
    ),
    Example(
        "bicycle manuals",
        "How heavy is the Tern D8, and is there a warranty?",
        [
            PlannedQuery("Tern D8 specifications, weight in kg"),
            PlannedQuery("Tern D8 warranty period for frame and parts"),
        ],
        ["Tern D8 mass", "Tern D8 guarantee"],
    ),
    Example(
        "medical abstracts",
        "tired after lunch",
        [PlannedQuery("postprandial somnolence and fatigue after meals, blood glucose")],
        ["causes of tiredness after lunch", "sleepiness following meals", "afternoon dip in alertness"],
    ),
)
FOLLOW_UP_EXAMPLES = (
    Example("Stadtportal", "super, danke!", [], history=["Wann öffnet das Freibad?", "Im Mai."]),
    Example(
        "rental contracts",
        "and how do I get out of it?",
        [
            PlannedQuery("How do I get out of the Elm Street lease?"),
            PlannedQuery("tenant may terminate by written notice, notice period", "Elm Street lease"),
        ],
        ["ending a tenancy early", "break clause"],
        ["Can I have a dog under the Elm Street lease?", "Only with consent."],
    ),
    Example(
        "bicycle manuals",
        "how heavy is it and who sells it?",
        [
            PlannedQuery("How heavy is the Tern D8 and who sells it?"),
            PlannedQuery("Tern D8 specifications, weight in kg"),
            PlannedQuery("Tern D8 authorised dealers and retailers"),
        ],
        ["Tern D8 mass, where to buy"],
        ["Which bike folds?", "The Tern D8."],
    ),
    Example(
        "medical abstracts",
        "for children too?",
        [
            PlannedQuery("Is yoga good for children's backs?"),
            PlannedQuery("yoga intervention reduced back pain in children and adolescents"),
        ],
        ["paediatric spine exercise", "yoga for kids' posture"],
        ["Is yoga good for the back?", "Often, yes."],
    ),
)
