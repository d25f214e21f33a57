from fanfuse import Passage
from fanfuse.ranking.centroid_similarity import rank_by_centroid_similarity


def test_passages_rank_by_shared_terms_and_outlier_is_excluded():
    texts = ["opening hours", "brass ring", "brass socket ring cord", "linen cord shade trim", ""]
    assert rank_by_centroid_similarity(range(len(texts)), [Passage(text) for text in texts], 5) == [2, 1, 3]
