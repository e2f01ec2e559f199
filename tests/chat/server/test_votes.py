import pytest

from support.server import CHAT, HI, TEXT

VOTE = {"vote": True, "regex": "[a-c]", "tries": 8}


def test_a_vote_gives_its_agreement_whole_and_streamed(server, solo):
    [answer] = solo(HI, **VOTE).answers
    [whole] = server.ask(CHAT, {"messages": HI, **VOTE})[1]["choices"]
    chunks = [
        each["choices"][0] for each in server.ask(CHAT, {"messages": HI, **VOTE, "stream": True})[1]
    ]
    assert "".join(chunk["delta"].get("content", "") for chunk in chunks) == answer.text
    for choice in (whole, chunks[-1]):
        assert (choice["agreement"], choice["conclusion"]) == (answer.agreement, answer.text)
    assert "agreement" not in server.ask(CHAT, {"messages": HI})[1]["choices"][0]


@pytest.mark.parametrize(("path", "body"), [(CHAT, {"messages": HI}), (TEXT, {"prompt": "one"})])
def test_no_request_runs_a_command_or_takes_endless_tries(server, tmp_path, path, body):
    for field, more in [
        ("check", {"check": f"touch {tmp_path}/ran"}),
        ("tries", VOTE | {"tries": 33}),
    ]:
        status, reply = server.ask(path, body | more)
        assert (status, reply["error"]["param"]) == (400, field)
    assert not (tmp_path / "ran").exists()
