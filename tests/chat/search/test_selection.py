import pytest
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


def test_consensus_picks_the_answer_that_agrees_most_with_the_others():
    agreement = {
        text: sum(sentence_chrf(text, [other]).score for other in TEXTS if other != text) / 4
        for text in TEXTS
    }
    [best] = search(MODEL, beams=5, select="consensus").answers
    assert best.text == max(agreement, key=agreement.get) != STORM
    assert best.score == pytest.approx(agreement[best.text], abs=0.01)
