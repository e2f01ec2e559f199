from sacrebleu import sentence_chrf

from support.toy import Table, search

TEXTS = {
    "A storm is coming": 0.3,
    "The cat sat on the mat.": 0.25,
    "The cat sat on the mat!": 0.2,
    "A cat sat on a mat.": 0.15,
    "Fresh bread": 0.1,
}
STORM, CAT, CAT_AGAIN, A_CAT, BREAD = TEXTS
MODEL = Table({"": TEXTS})


def test_near_duplicates_go_before_the_best_are_cut():
    assert search(MODEL, beams=5, top=3, max_similarity=100).texts == [STORM, CAT, CAT_AGAIN]
    assert search(MODEL, beams=5, top=3, max_similarity=80).texts == [STORM, CAT, A_CAT]
    assert search(MODEL, beams=5, top=3, max_similarity=30).texts == [STORM, CAT, BREAD]


def test_the_similarity_is_chrf():
    alike = max(sentence_chrf(a, [b]).score for a, b in [(CAT, CAT_AGAIN), (CAT_AGAIN, CAT)])
    assert CAT_AGAIN in search(MODEL, beams=5, top=3, max_similarity=alike + 0.01).texts
    assert CAT_AGAIN not in search(MODEL, beams=5, top=3, max_similarity=alike - 0.01).texts
