import pytest

from beamchat import Chatbot, UsageError
from support import toy

CODER = toy.Speaker(
    {"Sure! Use ls.": 0.9, "```sh\nls\n```\nDone.": 0.06, "```sh\necho '```'\nls -a\n```": 0.04}
)


def test_the_answer_is_what_stands_inside_a_fence():
    assert toy.search(CODER, beams=1).texts == ["Sure! Use ls."]
    assert toy.search(CODER, beams=1, code=True).texts == ["ls"]


def test_a_check_gets_bare_code_which_may_hold_backticks():
    run = toy.search(CODER, code=True, check="grep -q -- -a", tries=20, max_new_tokens=40)
    assert run.texts == ["echo '```'\nls -a"]


@pytest.mark.parametrize("room", range(1, 8))
def test_the_fence_counts_towards_the_limit(room):
    [answer] = toy.search(CODER, code=True, beams=1, max_new_tokens=room).answers
    assert len(answer.token_ids) <= room
    assert "ls\n".startswith(answer.text)


def test_raw_text_is_not_fenced(tiny_model):
    with pytest.raises(UsageError, match="--code is for chats"):
        Chatbot.load(tiny_model).generate("one", raw=True, code=True)
