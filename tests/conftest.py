import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from support import checkpoints

# Tiny models gain nothing from torch's spinning threads, and on a busy machine lose a lot.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell's background job ignores Ctrl-C, and the commands that the tests interrupt would too.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    if sys.platform == "win32":
        from windows import skipping

        config.pluginmanager.register(skipping)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has its own BEAMCHAT_HOME, so none sees the developer's config or chats."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("BEAMCHAT_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny random Llama with a SentencePiece tokenizer and ChatML markers."""
    return checkpoints.save_tiny_chat_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(autouse=True)
def no_reranker(request, monkeypatch):
    """Passages are found by their words, as without the embeddings extra."""
    if not request.node.get_closest_marker("real_model"):
        monkeypatch.setattr("beamchat.chat.passages.ranking.has_library", lambda: False)
