import pytest

from beamchat import Chatbot
from support.server import serving

DEFAULTS = {"max_new_tokens": 12}


@pytest.fixture(scope="package", autouse=True)
def no_access_log():
    """A request's line follows its reply, and would be printed between two tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("beamchat.chat.server.exchange.notice", lambda line: None)
        yield


@pytest.fixture(scope="package")
def server(tiny_model):
    with serving(tiny_model, DEFAULTS, limit_body_mb=1, limit_queue=20) as address:
        yield address


@pytest.fixture(scope="package")
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="package")
def solo(tiny_model):
    """What another copy of the model answers, with no server."""
    bot = Chatbot.load(tiny_model)
    return lambda prompt, **options: bot.generate(prompt, **DEFAULTS | options)
