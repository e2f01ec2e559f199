from hypothesis import given
from hypothesis import strategies as st

from beamchat.chat.passages.citing import Evidence, support
from beamchat.chat.passages.split import LONGEST, passages_of, sentences_of
from beamchat.chat.prompt.attachments import Attachment
from beamchat.chat.results import Source

PIECES = ["word ", "A sentence ends. ", "\n", "\n\n", "    ", "句子。", "x" * 700, "Long. " * 90]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_passages_are_verbatim_on_their_lines_and_lose_nothing(text):
    passages, lines = list(passages_of(Attachment("a", text))), text.split("\n")
    assert "".join("".join(each.text for each in passages).split()) == "".join(text.split())
    for each in passages:
        assert 0 < len(each.text) <= LONGEST
        assert 0 <= "\n".join(lines[each.line - 1 :]).find(each.text) < len(lines[each.line - 1])


def test_a_passage_keeps_to_its_page():
    file = Attachment("a.pdf", "One.\n\nThree.", None, ((0, 1), (6, 3)))
    found = [(each.text, each.page, each.line) for each in passages_of(file)]
    assert found == [("One.", 1, None), ("Three.", 3, None)]


def test_a_sentence_does_not_end_at_an_initial():
    text = "Dr. J. Finch paid 3.50, e.g. by card. She left!\n\nA heading\n\n他走了。好。"
    ends = [each[0][-5:] for each in sentences_of(text)]
    assert ends == ["card.", "left!", "ading", "他走了。", "好。"]


def test_the_source_is_where_the_answer_is_and_not_where_the_question_is():
    near = Attachment("a", "The rent is due monthly.")
    right = Attachment("b", "It is a flat.\nThe rent is 900 pounds. No pets.", 7)
    evidence = Evidence("How much is the rent?", passages=(near, right))
    for answer in ("900 pounds", "The rent is 900 pounds."):
        [source] = evidence.sources(answer)
        assert support(source, answer) == [Source(file="b", line=8, text="The rent is 900 pounds.")]
    assert [each.file for each in evidence.sources("Yes.")] == ["a"]
    assert evidence.sources("") == Evidence("Hi", files=(near, right)).sources("Hello!") == []
