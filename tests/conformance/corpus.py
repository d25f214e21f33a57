"""The corpus, the embedder and the filters that every store is tested with."""

import math
import zlib

from hypothesis import strategies as st

from fanfuse import Passage

QUERY = "lamp"
DIMENSIONS = 64
SYNTAX_VALUES = [
    "o'brien",
    'say "hi"',
    "x' OR '1'='1",
    'x" or tenant != "',
    "back\\slash",
    "a%_*?",
    "key :name, $1 {x} [y]",
    "灯罩",
]
FIELD_VALUES = {
    "tenant": ["acme", "Acme", "acme rival", "globex", "7", *SYNTAX_VALUES],
    "year": [2021, 2022, 2023, 2024, 2025],
    "price": [0.5, 2.25, 7.0, 19.99],
    "date": ["2023-11-30", "2023-12-01", "2023-12-31", "2024-01-01", "2024-02-29", "2024-10-05"],
    "public": [True, False],
    "title": ["Globex NDA", "Returns: a guide", "Warranty"],
    "doc_id": [f"doc-{number}" for number in range(7)],
}


def _build_metadata(number):
    """Cycle through each field's values. After the first passage, some fields are missing."""
    return {
        field: values[number % len(values)]
        for offset, (field, values) in enumerate(FIELD_VALUES.items())
        if number == 0 or number % 9 != offset + 1
    }


def _build_id(number):
    return f"00000000-0000-4000-8000-{number:012d}"  # Qdrant accepts only UUIDs


_RECORDS = [
    *((f"{QUERY} a{number} b{number} c{number}", _build_metadata(number)) for number in range(30)),
    # These outrank the others and outnumber the post-filter depth, so only pushdown gets past them.
    *((f"{QUERY} f{number}", {"group": "filler"}) for number in range(105)),
]
PASSAGES = [Passage(text, _build_id(number), metadata) for number, (text, metadata) in enumerate(_RECORDS)]
"""Each one contains `QUERY`, and has a text of its own."""

SELECTIVE_FILTER = {"tenant": "globex"}
FILTERS = [
    {"tenant": "acme"},
    {"tenant": "7"},
    {"tenant": "nobody"},
    {"tenant": {"$ne": "acme"}},
    {"tenant": {"$in": ["Acme", "acme rival"]}},
    {"tenant": {"$in": []}},
    {"tenant": {"$nin": ["acme", "globex"]}},
    *({"tenant": value} for value in SYNTAX_VALUES),
    {"tenant": {"$in": SYNTAX_VALUES}},
    {"tenant": {"$nin": SYNTAX_VALUES}},
    {"year": 2023},
    {"year": {"$ne": 2023}},
    {"year": {"$in": [2021, 2025]}},
    {"year": {"$gt": 2022, "$lte": 2024}},
    {"year": {"$lt": 2022.5}},
    {"price": 7},
    {"price": {"$gte": 2.25, "$lt": 19.99}},
    {"public": False},
    {"date": "2024-01-01"},
    {"date": {"$gte": "2023-12-01", "$lte": "2023-12-31"}},
    {"date": {"$gt": "2024-01-01"}},
    {"title": {"$in": ["Globex NDA", "Returns: a guide"]}},
    {"doc_id": {"$in": ["doc-1", "doc-4"]}},
    {"$or": [{"tenant": "acme"}, {"year": 2025}]},
    {"public": True, "$or": [{"year": {"$gte": 2024}}, {"tenant": "acme", "price": {"$lt": 5}}]},
    {"$or": [{"tenant": "globex"}, {"date": {"$lt": "2023-12-02"}}]},
]


def embed_text(text):
    """A unit vector of hashed word counts, in which `QUERY` has a dimension to itself."""
    counts = [0.0] * DIMENSIONS
    for word in text.split():
        counts[0 if word == QUERY else 1 + zlib.crc32(word.encode()) % (DIMENSIONS - 1)] += 1
    norm = math.hypot(*counts) or 1.0
    return [count / norm for count in counts]


def select_texts(where):
    """The texts of the passages that the `Filter` matches."""
    return {passage.text for passage in PASSAGES if where.matches(passage.metadata)}


@st.composite
def _comparisons(draw):
    field = draw(st.sampled_from(list(FIELD_VALUES)))
    values = st.sampled_from(FIELD_VALUES[field])
    ranges = [] if field == "public" else ["$gt", "$gte", "$lt", "$lte"]
    operator = draw(st.sampled_from(["$eq", "$ne", "$in", "$nin", *ranges]))
    return {field: {operator: draw(st.lists(values, max_size=3) if operator in ("$in", "$nin") else values)}}


RANDOM_FILTERS = st.recursive(
    _comparisons(),
    lambda operands: st.builds(
        lambda key, values: {key: values},
        st.sampled_from(["$and", "$or"]),
        st.lists(operands, min_size=2, max_size=3),
    ),
    max_leaves=5,
)
