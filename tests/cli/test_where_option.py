import pytest

from fanfuse import ConfigError
from fanfuse.cli.where_option import parse_where_options


@pytest.mark.parametrize(
    ("texts", "matching", "other"),
    [
        (["tenant=acme"], {"tenant": "acme"}, {"tenant": "Acme"}),
        ([" unit price = Bob's, Inc. "], {"unit price": "Bob's, Inc."}, {}),
        (["page=3"], {"page": 3}, {"page": 4}),
        (["page=3"], {"page": "3"}, {"page": "3.0"}),
        (["sku=007"], {"sku": "007"}, {"sku": 7}),
        (['page="3"'], {"page": "3"}, {"page": 3}),
        (["public=true"], {"public": True}, {"public": 1}),
        (['{"page": {"$gte": 3}}'], {"page": 3}, {"page": 2}),
        (["a=x", '{"b": 1}', "{}"], {"a": "x", "b": 1}, {"a": "x", "b": 2}),
    ],
)
def test_filter_matches_only_the_expected_metadata(texts, matching, other):
    where = parse_where_options(texts)
    assert (where.matches(matching), where.matches(other)) == (True, False)


def test_repeated_field_is_intersected():
    where = parse_where_options(["tenant=a", "tenant=b"])
    assert not where.matches({"tenant": "a"})
    assert not where.matches({"tenant": "b"})


@pytest.mark.parametrize(
    "text",
    [
        *[
            "",
            "acme",
            "tenant=",
            "tenant= ",
            "=acme",
            "a!=b",
            "a>=1",
            "a=>1",
            "a==b",
            "a=1,b=2",
            "null",
            "[]",
        ],
        *["{tenant: acme}", '{"a": 1, "a": 2}', '{"a": {"$like": 1}}', '{"a": NaN}', "$or=1"],
        pytest.param('{"a":' * 100_000, id="nested"),
    ],
)
def test_ambiguous_or_malformed_filter_raises_config_error(text):
    with pytest.raises(ConfigError, match="where"):
        parse_where_options([text])
