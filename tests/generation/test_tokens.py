import threading
from types import SimpleNamespace

import pytest
import tiktoken

from fanfuse.generation import tokens
from fanfuse.generation.token_estimate import TokenEstimator
from fanfuse.generation.tokens import Tokenizer
from fanfuse.runtime.job import get_current_job
from fanfuse.types import Usage
from tests.generation.fakes import create_answerer

# Two texts a language: one to correct the estimate from, and one to test it on.
TEXTS = {
    "English": (
        "The shade is made of amber mica, and it fits all of the lamps that we have sold since 2019. ",
        "Unused parts can be returned within 30 days, if you keep the receipt and the original packaging. ",
    ),
    "German": (
        "Der Schirm besteht aus bernsteinfarbenem Glimmer und passt auf alle Lampen, die wir verkaufen. ",
        "Unbenutzte Teile können Sie innerhalb von 30 Tagen zurückgeben, wenn Sie den Kassenbeleg vorlegen. ",
    ),
    "Chinese": (
        "这个灯罩由云母制成，适用于我们销售的所有台灯，每周请用干布擦拭一次。",
        "未使用的零件可以在三十天内退货，请保留收据和原来的包装，运费由顾客承担。",
    ),
}


@pytest.fixture(scope="module")
def smollm_tokenizer():
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(params=["cl100k_base", "o200k_base", pytest.param("SmolLM2", marks=pytest.mark.real)])
def real_count(request, cached_vocabularies):
    if request.param == "SmolLM2":
        return Tokenizer(request.getfixturevalue("smollm_tokenizer")).get_counter()
    return lambda text: len(tiktoken.get_encoding(request.param).encode_ordinary(text))


def test_uncorrected_estimate_of_english_is_within_a_quarter(real_count):
    text = "".join(TEXTS["English"])
    assert TokenEstimator()(text) == pytest.approx(real_count(text), rel=0.25)


@pytest.mark.parametrize("language", TEXTS)
def test_reported_usage_corrects_the_estimate(real_count, language):
    def llm(messages):
        get_current_job().usage = Usage(1, sum(real_count(message["content"]) + 5 for message in messages), 1)
        return "Yes."

    first, second = TEXTS[language]
    answerer = create_answerer(llm, first * 20)
    answerer.answer("Why?")
    answer = answerer.answer(second * 20)
    assert answer.prompt_tokens == pytest.approx(answer.usage.input_tokens, rel=0.25)


def test_usage_of_a_cached_prompt_is_ignored():
    assert TokenEstimator().calibrate([TEXTS["English"][0] * 50], 20) == TokenEstimator()


@pytest.mark.real
def test_hugging_face_tokenizer_counts_without_its_truncation(smollm_tokenizer):
    from transformers import PreTrainedTokenizerFast

    text = TEXTS["German"][0]
    expected = len(smollm_tokenizer.encode(text))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=smollm_tokenizer)
    tokenizer.backend_tokenizer.enable_truncation(5)
    assert Tokenizer(tokenizer).get_counter()(text) == expected
    assert tokenizer.backend_tokenizer.truncation["max_length"] == 5


def test_a_given_count_comes_first_and_the_llms_own_second():
    llm = SimpleNamespace(model="gpt-4o", count_tokens=len)
    assert Tokenizer(None, llm).get_counter() is len
    assert Tokenizer(hash, llm).get_counter() is hash


@pytest.mark.parametrize(
    ("llm", "encoding"),
    [
        (SimpleNamespace(model="gpt-4o"), "o200k_base"),
        (SimpleNamespace(model="openai/gpt-4o"), "o200k_base"),
        (SimpleNamespace(model="gpt-6-luna"), "o200k_base"),
        (SimpleNamespace(model_name="gpt-4"), "cl100k_base"),
    ],
)
def test_openai_models_are_counted_by_tiktoken(cached_vocabularies, llm, encoding):
    text = "黄铜灯座 <|endoftext|> 12345"
    assert Tokenizer(None, llm).get_counter()(text) == len(
        tiktoken.get_encoding(encoding).encode_ordinary(text)
    )


@pytest.mark.parametrize("llm", [SimpleNamespace(model="llama3"), SimpleNamespace(model=object()), print])
def test_other_models_are_estimated(llm):
    assert Tokenizer(None, llm).get_counter() == TokenEstimator()


def test_a_failed_download_is_logged_once(cached_vocabularies, monkeypatch, caplog):
    def offline(name):
        raise OSError

    monkeypatch.setattr(tiktoken, "get_encoding", offline)
    for _ in range(2):
        assert Tokenizer(None, SimpleNamespace(model="gpt-4o")).get_counter() == TokenEstimator()
    assert caplog.text.count("TIKTOKEN_CACHE_DIR") == 1


def test_a_hanging_download_is_not_awaited_but_used_when_it_ends(cached_vocabularies, monkeypatch):
    arrived = threading.Event()
    encoding = SimpleNamespace(encode_ordinary=str.split)
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: arrived.wait(60) and encoding)
    monkeypatch.setattr(tokens, "LOAD_TIMEOUT_SECONDS", 0.01)
    tokenizer = Tokenizer(None, SimpleNamespace(model="gpt-4o"))
    assert tokenizer.get_counter() == TokenEstimator()
    arrived.set()
    monkeypatch.setattr(tokens, "LOAD_TIMEOUT_SECONDS", 60)
    assert tokenizer.get_counter()("three short words") == 3
