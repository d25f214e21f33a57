"""JSON, YAML and source code."""

import json

import pytest

from fanfuse import InputError
from fanfuse.documents import read_passages
from tests.documents.support import read_texts, write_file


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '[{"sku": "A1", "country": "NO"}, {"sku": "B2", "country": "NO"}]'),
        ("a.json", '{"sku": "A1", "country": "NO"}\n{"sku": "B2", "country": "NO"}'),
        ("a.yaml", "- &first\n  sku: A1\n  country: NO\n- sku: B2\n  <<: *first"),
    ],
)
def test_list_of_objects_gives_rows(name, content):
    passages = read_passages(write_file(name, content))
    assert [passage.text for passage in passages] == ["sku: A1\ncountry: NO", "sku: B2\ncountry: NO"]
    assert [(passage.metadata["row"], passage.metadata["sku"]) for passage in passages] == [
        (1, "A1"),
        (2, "B2"),
    ]


def test_json_object_gives_key_paths_and_rows():
    value = {
        "title": "Shop",
        "date": "2026-01-06",
        "limits": {"días": 0, "zones": ["EU"]},
        "parts": [{"sku": "A1"}],
    }
    text, row = read_passages(write_file("a.json", json.dumps(value)))
    assert text.text == 'title: Shop\ndate: 2026-01-06\nlimits.días: 0\nlimits.zones: ["EU"]'
    assert (text.metadata["title"], text.metadata["date"]) == ("Shop", "2026-01-06")
    assert (row.text, row.metadata["sku"]) == ("sku: A1\nparts", "A1")


def test_yaml_keeps_comments_and_repeats_enclosing_keys():
    options = "".join(f"    option_{n}: 1.10  # seconds\n" for n in range(20))
    texts = read_texts(
        "a.yml", f"staging:\n  debug: yes\nproduction:\n  database:\n{options}", chunk_chars=200
    )
    assert texts[-1].startswith("production:\ndatabase:\n")
    assert texts[-1].endswith("option_19: 1.10  # seconds")


@pytest.mark.parametrize("source", ["a: 1\n---\nb: 2", "a: {{ .Values.a }}\n{{- end }}", "a: !Ref b"])
def test_yaml_streams_templates_and_tags_are_read_as_written(source):
    assert read_texts("a.yaml", source) == [source]


def test_code_chunk_repeats_the_enclosing_definitions():
    body = "".join(f"        total += {n}\n" for n in range(30))
    source = f"import os\n\n\nclass Cart:\n    def get_total(\n        self,\n    ):\n{body}"
    texts = read_texts("cart.py", source, chunk_chars=200)
    assert texts[-1].startswith("class Cart:\ndef get_total(\ntotal += ")
    assert sum(text.count("total += ") for text in texts) == 30


ALIASES = "a0: &a0 [lamp]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 10}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yaml", ALIASES, "aliases expand past the limit"),
        ("a.md", f"---\n{ALIASES}---\nText", "aliases expand past the limit"),
        ("a.yaml", "[" * 100 + "]" * 100, "limit of 32 levels"),
        (
            "a.yaml",
            "- &a0 []\n" + "".join(f"- &a{n} [*a{n - 1}]\n" for n in range(1, 50)),
            "limit of 32 levels",
        ),
        ("a.json", "[" * 33 + "]" * 33, "limit of 32 levels"),
        ("a.json", "[" * 1_000_000, "too deeply nested"),
        ("a.json", '{\n"a": 1\n"b": 2}', "line 3 is not JSON"),
    ],
    ids=range(7),
)
def test_invalid_or_excessive_input_raises_with_the_cause(name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_texts(name, content)
