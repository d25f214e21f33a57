import json
import os
import shutil

import huggingface_hub
import pytest

from fanfuse import ConfigError, Fanout, Passage
from fanfuse.models import LocalEmbedder, LocalReranker, defaults, model_files
from fanfuse.stores import VectorSearch

TEXTS = ["Parcels arrive within three days.", "We refund unused parts.", "Brass needs polish."]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FANFUSE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.real
def test_default_embedder_matches_paraphrases():
    found = VectorSearch(TEXTS).search_many(["money back \ud83d", "delivery time"], 1)
    assert [passages[0].text for passages in found] == [TEXTS[1], TEXTS[0]]


@pytest.mark.real
def test_changed_model_files_invalidate_the_embedding_cache(tmp_path):
    directory = shutil.copytree(model_files.resolve_model_directory(defaults.EMBEDDER), tmp_path / "model")
    VectorSearch(TEXTS, LocalEmbedder(directory))
    pooling = directory / "1_Pooling" / "config.json"
    before = pooling.stat()
    changes = {"pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | changes))
    os.utime(pooling, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert VectorSearch(TEXTS, LocalEmbedder(directory))(TEXTS[0], 1)[0].score == pytest.approx(1, abs=1e-4)


@pytest.mark.real
def test_the_reranker_reorders_a_retrieval(retrieve):
    reranker = LocalReranker()
    fanout = Fanout(lambda query, k: TEXTS, mode="fast", reranker=reranker)
    result = retrieve(fanout, "Can I get a refund?")
    assert (result.hits[0].passage.text, result.failures) == (TEXTS[1], [])
    assert len(reranker("refund", [Passage("word " * 5000), Passage("")])) == 2
    assert reranker("refund", []) == []


@pytest.mark.real
def test_an_embedder_is_refused_as_a_reranker():
    with pytest.raises(ConfigError, match="not a cross-encoder"):
        LocalReranker(defaults.EMBEDDER)


@pytest.mark.real
def test_a_model_that_is_cached_needs_no_network(monkeypatch):
    directory = model_files.resolve_model_directory(defaults.EMBEDDER)
    download, calls = model_files.snapshot_download, []
    monkeypatch.setattr(
        model_files, "snapshot_download", lambda *a, **k: calls.append(k) or download(*a, **k)
    )
    assert model_files.resolve_model_directory(defaults.EMBEDDER) == directory
    assert [call["local_files_only"] for call in calls] == [True]


@pytest.mark.real
def test_huge_hub_timeouts_do_not_fail_a_download(tmp_path, monkeypatch):
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", 1_500_000_000)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(model_files, "_WEIGHT_FILES", (["config.json"],))  # keeps the download small
    huggingface_hub.close_session()  # the overflow occurs when a connection opens
    assert model_files.resolve_model_directory(defaults.EMBEDDER).is_relative_to(tmp_path)


@pytest.mark.parametrize("name", ["gpt-4o-mini", "./no/directory", "", "owner/no such name", "owner/missing"])
def test_a_wrong_name_is_a_config_error(name, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match=repr(name)):
        LocalEmbedder(name)


def test_remote_code_is_not_executed(tmp_path):
    classes = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": classes}))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(ConfigError, match="cannot be loaded"):
        LocalEmbedder(tmp_path)
    assert not (tmp_path / "ran").exists()
