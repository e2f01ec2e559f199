import numpy as np
import pytest

from beamchat.chat.jobs.classifier import log_softmax
from beamchat.chat.jobs.evidence import Shares, Trial, best_shares, shortlist


def test_skipping_the_language_model_never_changes_a_label():
    rng, skipped, overturned = np.random.default_rng(0), 0, 0
    for _ in range(600):
        logs = log_softmax(rng.normal(size=rng.integers(2, 30)) * rng.choice([0.1, 3, 10]))
        shares, listed = Shares(rng.uniform(0, 1), rng.uniform(0, 1)), shortlist(logs)
        for_runner_up = np.where(listed == np.argsort(logs)[-2], 0, -1e3)
        for judged in (for_runner_up, -rng.exponential(10, len(listed))):
            joined = shares.join(logs, judged)
            assert np.exp(joined).sum() == pytest.approx(1)
            if not shares.may_overturn(logs):
                assert joined.argmax() == logs.argmax()
                skipped += 1
            elif judged is for_runner_up:  # nor is it asked where it could do nothing
                assert joined.argmax() != logs.argmax()
                overturned += 1
    assert min(skipped, overturned) > 100


def trials(embedding_skill, language_skill, count):
    rng = np.random.default_rng(1)

    def opinion(label, skill):
        return log_softmax(1.5 * rng.normal(size=3) + skill * np.eye(3)[label])

    return [
        Trial(opinion(label, embedding_skill), opinion(label, language_skill), label)
        for label in rng.integers(3, size=count)
    ]


@pytest.mark.parametrize("skills", [(5, 0), (0, 5)])
def test_the_shares_follow_whichever_model_is_right(skills):
    tried = trials(*skills, 232)
    shares, held_out = best_shares(tried[:32]), tried[32:]
    assert (shares.embedding > shares.language) == (skills[0] > skills[1])
    right = [shares.join(each.logs, each.judged).argmax() == each.label for each in held_out]
    assert np.mean(right) > 0.9


def test_a_language_model_that_only_guesses_is_left_out():
    assert best_shares(trials(5, 0, 32)).language == 0
