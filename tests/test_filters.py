import operator
import pickle
from datetime import date
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfuse import ConfigError
from fanfuse.filters import intersect_filters, matches_all
from fanfuse.limits import MAX_FILTER_CONDITIONS, MAX_FILTER_DEPTH, MAX_FILTER_VALUES


@pytest.mark.parametrize(
    ("condition", "actual", "expected"),
    [
        ("acme", "acme", True),
        ("acme", "Acme", False),
        (1, 1.0, True),
        (1, "1", False),
        (1, True, False),
        (True, 1, False),
        (True, np.True_, True),
        ({"$gte": 2023}, np.int64(2023), True),
        ({"$gt": 4, "$lt": 5}, Decimal("4.5"), True),
        ({"$gte": 2023}, "2024", False),
        ({"$gte": 0}, True, False),
        ({"$gte": date(2026, 1, 1)}, "2026-01-02T10:00", True),
        ({"$lt": "2026-01-02"}, date(2026, 1, 1), True),
        (str(UUID(int=1)), UUID(int=1), True),
        ({"$in": []}, "acme", False),
        ("hr", ["it", "hr"], True),
        ({"$ne": "secret"}, ["public", "secret"], False),
        ({"$nin": ["secret"]}, ["public"], True),
        *(({"$ne": "draft"}, missing, False) for missing in (None, float("nan"), [])),
    ],
)
def test_comparison_semantics(condition, actual, expected):
    assert intersect_filters({"field": condition}).matches({"field": actual}) is expected


def test_dotted_field_is_a_key_or_a_path():
    where = intersect_filters({"owner.team": "hr"})
    assert where.matches({"owner.team": "hr"})
    assert where.matches({"owner": {"team": "hr"}})
    assert not where.matches({"owner": "hr"})


def nest(depth):
    return {"a": 1} if depth == 1 else {"$or": [nest(depth - 1), {"b": depth}]}


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("tenant = 'acme'", "must be a dict"),
        (lambda metadata: True, "must be a dict"),
        ([], "must be a dict"),
        ({"tenant": None}, "cannot compare"),
        ({"tenant": ["a", "b"]}, r"\$in"),
        ({"tenant": {}}, "empty dict"),
        ({"tenant": {"$in": "acme"}}, "takes a list"),
        ({"tenant": {"$like": "a%"}}, "operator"),
        ({"year": {"$gt": float("nan")}}, "cannot compare"),
        ({"$not": {"a": 1}}, "field name"),
        ({"$or": []}, "at least one"),
        ({"$or": [{}, {"a": 1}]}, r"\[0\]"),
        (nest(MAX_FILTER_DEPTH + 1), "nested deeper"),
        ({"$or": [{"a": index} for index in range(MAX_FILTER_CONDITIONS + 1)]}, "limit"),
        ({"a": {"$in": list(range(MAX_FILTER_VALUES + 1))}}, "limit"),
    ],
    ids=range(15),
)
def test_malformed_filter_raises_config_error(where, cause):
    with pytest.raises(ConfigError, match=cause):
        intersect_filters(where)


def test_later_mutation_of_the_dict_does_not_change_the_filter():
    tenants = ["acme"]
    where = intersect_filters({"tenant": {"$in": tenants}})
    tenants.append("globex")
    assert not where.matches({"tenant": "globex"})


OPERATORS = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
    "$in": lambda actual, values: actual in values,
    "$nin": lambda actual, values: actual not in values,
}
fields, values = st.sampled_from("abc"), st.integers(0, 3)
conditions = st.sampled_from(list(OPERATORS)).flatmap(
    lambda name: st.fixed_dictionaries({name: st.lists(values) if "in" in name else values})
)
filters = st.recursive(
    st.dictionaries(fields, conditions, min_size=1),
    lambda inner: st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1), min_size=1),
    max_leaves=6,
)


def evaluate_reference(where, metadata):
    return all(
        {"$and": all, "$or": any}[key](evaluate_reference(operand, metadata) for operand in value)
        if key.startswith("$")
        else key in metadata
        and all(OPERATORS[name](metadata[key], operand) for name, operand in value.items())
        for key, value in where.items()
    )


@given(filters, filters, st.dictionaries(fields, values))
def test_intersection_matches_exactly_what_both_filters_match(first, second, metadata):
    where = intersect_filters(first, None, second, {})
    assert where.matches(metadata) == (
        evaluate_reference(first, metadata) and evaluate_reference(second, metadata)
    )
    assert intersect_filters(where.to_dict()) == pickle.loads(pickle.dumps(where)) == where


@given(filters, st.lists(st.dictionaries(fields, values | st.sampled_from([True, "1", 1.0, None, [0, 1]]))))
def test_matches_all_equals_matching_each_record(where, records):
    where = intersect_filters(where)
    assert matches_all(where, records) == all(map(where.matches, records))
    assert matches_all(where, list(filter(where.matches, records)))
