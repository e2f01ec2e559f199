import pytest

from beamchat.chat.errors import UsageError
from beamchat.chat.options.declarations import SearchOptions, merge
from support.toy import Noise, ToyTokenizer, search


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beams": 5, "groups": 2}, "multiple of --groups"),
        ({"stop": "b", "regex": "a"}, "--stop can't be combined with --regex"),
        ({"stop": "b", "json_schema": {}}, "--stop can't be combined with --json-schema"),
        ({"stop": "b", "require": "abc"}, "contains a --stop"),
        ({"choice": "a", "min_new_tokens": 2}, "--min-new-tokens"),
        ({"choice": "a", "require": "a"}, "--require"),
        ({"choice": "a", "groups": 3}, "--groups"),
        ({"temperature": 1, "require": "a"}, "--temperature"),
        ({"temperature": 1, "length_penalty": 2.5}, "--length-penalty"),
        ({"temperature": 1, "length_penalty": 0}, "--length-penalty"),
        ({"temperature": 1, "score_fn": max}, "score_fn"),
        ({"choice": "a", "calibrate": True, "temperature": 1, "baseline": [0]}, "--calibrate"),
        ({"stop": [str(n) for n in range(65)]}, "at most 64"),
        ({"require": "a" * 1001}, "too long"),
        ({"regex": "\udcff"}, "not UTF-8"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        search(Noise(ToyTokenizer("abc")), **options)


@pytest.mark.parametrize("implying", [{"preset": "diverse"}, {"choice": ["a", "b"]}])
def test_a_length_penalty_that_was_only_implied_gives_way_to_sampling(implying):
    assert search(Noise(ToyTokenizer("abc")), temperature=1, max_new_tokens=4, **implying).answers


def test_choices_outrank_a_presets_groups():
    options = SearchOptions.of({"preset": "diverse", "choice": ["a", "b"], "beams": 4})
    assert (options.groups, options.max_similarity, options.length_penalty) == (1, 100, 0)


@pytest.mark.parametrize(
    ("standing", "given", "kept"),
    [
        ({"stop": "x", "beams": 2}, {"regex": "a"}, {"beams": 2}),
        ({"choice": "a", "calibrate": True}, {"quote": True}, {}),
        ({"length_penalty": 2, "groups": 2, "min_new_tokens": 3}, {"choice": "a"}, {}),
        ({"choice": "b", "length_penalty": 2}, {"choice": "a"}, {"length_penalty": 2}),
        ({"calibrate": True}, {"choice": "a"}, {"calibrate": True}),
        ({"stop": "x"}, {"json_schema": {}}, {}),
    ],
)
def test_a_constraint_displaces_standing_options_that_were_not_meant_for_it(standing, given, kept):
    assert merge(standing, given) == kept | given


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"temperature": 1}, {"min_new_tokens": 20}),
        ({"temperature": "0"}, {"min_new_tokens": 20, "length_penalty": 2}),
        ({"max_new_tokens": 5}, {"min_new_tokens": 5, "length_penalty": 2}),
        ({"max_new_tokens": 50}, {"min_new_tokens": 20, "length_penalty": 2}),
    ],
)
def test_a_standing_option_gives_way_to_one_that_it_would_clash_with(given, kept):
    assert merge({"min_new_tokens": 20, "length_penalty": 2}, given) == kept | given
