import pytest

from benchmarks import trec


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "qrels.txt").write_text("1 0 a 1\n1 0 b 1\n1 0 c 0\n")
    (tmp_path / "one.run").write_text("1 Q0 a 0 2.0 one\n1 Q0 c 1 2.0 one\n")
    (tmp_path / "two.run").write_text("1 Q0 c 0 9.0 two\n1 Q0 b 1 3.0 two\n")
    return str(tmp_path)


@pytest.mark.real
def test_check_passes_for_rrf_and_fails_for_another_constant(directory, capsys, monkeypatch):
    assert trec.main([directory]) == 0
    assert [line[-6:] for line in capsys.readouterr().out.splitlines()[:5]] == ["0.0400"] * 2 + ["0.0800"] * 3
    rrf = trec.rrf
    monkeypatch.setattr(trec, "rrf", lambda rankings, k: rrf(rankings, k - 1))
    assert trec.main([directory]) == 1
