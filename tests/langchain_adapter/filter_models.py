"""Evaluators of the hosted stores' filter languages, written from their documented semantics."""

import operator
import re
from datetime import UTC, datetime

ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def get_kind(value):
    return float if type(value) is int else type(value)


def evaluate_operator_dict(native, record):
    """Pinecone and MongoDB: a negation also matches a record without the field."""
    [(key, condition)] = native.items()
    if key in ("$and", "$or"):
        return (all if key == "$and" else any)(evaluate_operator_dict(part, record) for part in condition)
    [(name, expected)] = condition.items()
    values = expected if isinstance(expected, list) else [expected]
    assert len(set(map(get_kind, values))) == 1
    is_comparable = get_kind(record.get(key)) is get_kind(values[0])
    if name[1:] in ORDERINGS:
        return is_comparable and ORDERINGS[name[1:]](record[key], expected)
    return (is_comparable and record[key] in values) == (name in ("$eq", "$in"))


def evaluate_query_dsl(native, record):
    """Elasticsearch, for a mapping in which `date` is a date and every other string has a keyword."""
    if isinstance(native, list):
        return all(evaluate_query_dsl(part, record) for part in native)
    [(kind, body)] = native.items()
    if kind == "bool":
        return (
            evaluate_query_dsl(body.get("filter", []), record)
            and ("must_not" not in body or not evaluate_query_dsl(body["must_not"], record))
            and ("should" not in body or any(evaluate_query_dsl(part, record) for part in body["should"]))
        )
    [(path, expected)] = body.items()
    if kind == "exists":
        return expected.removeprefix("metadata.") in record
    actual = record.get(path.removeprefix("metadata.").removesuffix(".keyword"))
    if actual is None:
        return False
    if path == "metadata.date":
        assert expected["format"] == "epoch_second"
        actual = parse_instant(actual).timestamp()
    assert isinstance(actual, str) == path.endswith(".keyword")
    if kind == "terms":
        return actual in expected
    return all(ORDERINGS[name](actual, bound) for name, bound in expected.items() if name != "format")


def parse_instant(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


ODATA_STRING = r"'(?:[^']|'')*'"
ODATA_TOKEN = re.compile(
    rf"search\.in\((\w+), ({ODATA_STRING}), '(.)'\)|(\w+) (eq|ne|gt|ge|lt|le) ({ODATA_STRING}|[\w.:+-]+)"
    r"|(\b(?:and|or|not)\b|[() ])|(.)",
    re.DOTALL,
)
ODATA_ORDERINGS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}


def parse_odata_literal(text):
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    constants = {"true": True, "false": False, "null": None}
    return constants[text] if text in constants else parse_instant(text) if text[-1] == "Z" else float(text)


def evaluate_odata(native, record):
    """Azure AI Search: reduce each comparison to a boolean, and let Python evaluate the connectives."""

    def reduce_token(match):
        list_field, values, delimiter, field, name, literal, connective, unknown = match.groups()
        assert unknown is None, native
        if connective:
            return connective
        if list_field:
            return str(record.get(list_field) in parse_odata_literal(values).split(delimiter))
        actual, expected = record.get(field), parse_odata_literal(literal)
        if isinstance(expected, datetime) and actual:
            actual = parse_instant(actual)
        if name in ("eq", "ne"):
            return str((actual == expected) == (name == "eq"))
        return str(actual is not None and ODATA_ORDERINGS[name](actual, expected))

    return eval(ODATA_TOKEN.sub(reduce_token, native))


def evaluate_weaviate_filter(native, record):
    """Weaviate, with `word` tokenization: text is equal if it has every word of the value."""
    name = native.operator.value
    if name in ("And", "Or"):
        return (all if name == "And" else any)(evaluate_weaviate_filter(f, record) for f in native.filters)
    actual, expected = record.get(native.target), native.value
    if actual is None:
        return False
    if isinstance(expected, str):
        assert name == "Equal"
        actual_words, expected_words = (
            set(re.findall(r"[^\W_]+", text.lower())) for text in (actual, expected)
        )
        return expected_words <= actual_words
    compare = {
        "Equal": operator.eq,
        "GreaterThan": operator.gt,
        "GreaterThanEqual": operator.ge,
        "LessThan": operator.lt,
        "LessThanEqual": operator.le,
    }[name]
    return compare(parse_instant(actual) if isinstance(expected, datetime) else actual, expected)
