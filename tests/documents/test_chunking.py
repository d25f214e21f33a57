from hypothesis import given
from hypothesis import strategies as st

from fanfuse.documents.outline import OutlinedText

PIECES = ["word ", "中文", "😀", ". ", "\n", "\n\n", "\n# Title\n", "\n- ", "```", " " * 500, "x" * 130]


@given(st.lists(st.sampled_from(PIECES), max_size=300).map("".join), st.booleans(), st.integers(1, 5))
def test_no_text_is_lost_or_repeated(text, is_markdown, repeat_count):
    text = (text * repeat_count).strip()
    chunks = list(OutlinedText(text, is_markdown=is_markdown).split(50))
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert all(len(chunk) <= 55 for chunk in chunks)


def test_sentences_stay_whole_across_windows():
    text = " ".join(f"Größe {number} passt nicht." for number in range(1000))
    assert all(
        chunk.startswith("Größe") and chunk.endswith("nicht.") for chunk in OutlinedText(text).split(100)
    )
