import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamchat.chat.repl.syntax import Invocation, is_unfinished, parse


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("/Help ", Invocation("help", "")),
        ("/set  regex \\d+ x ", Invocation("set", "regex \\d+ x")),
        ('/system """\nBe\nbrief.\n"""', Invocation("system", "Be\nbrief.")),
        ('"""\n  a\nb\n""" ', "  a\nb"),
        ('"""/exit"""', "/exit"),
    ],
)
def test_commands_and_quotes(line, meaning):
    assert parse(line) == meaning


@pytest.mark.parametrize(
    "line", ["/usr/bin is what?", "// a comment", "/* c */", "/", '"""a""" is?']
)
def test_what_only_looks_like_a_command_is_a_message(line):
    assert parse(line) == line


def test_only_opening_quotes_keep_a_message_open():
    assert all(map(is_unfinished, ['"""', '/system """a', '"""\ndef f():\n    """Doc."""']))
    assert not any(map(is_unfinished, ['"""a"""', 'what does """ mean?', "/help"]))


@given(st.text(), st.text('/" \na'))
def test_any_text_can_be_sent_between_quotes(text, tricky):
    assert parse(f'"""{tricky}{text}"""') == (tricky + text).strip("\n")
