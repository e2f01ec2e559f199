import pytest


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """The terminal that the tests are run from has no say."""
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture(autouse=True)
def every_frame(monkeypatch):
    monkeypatch.setattr("beamchat.chat.display.screen.FRAME_S", 0)
