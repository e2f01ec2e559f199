"""Several models, under a memory limit; and the embedder."""

import base64
import shutil
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import openai
import pytest

from beamchat import BeamchatError, Chatbot
from beamchat.chat.server import models as models_module
from support.checkpoints import save_tiny_chat_model
from support.server import CHAT, HI, PATIENCE, reply_on, serving, until

BRIEF = {"max_new_tokens": 4}


@pytest.fixture(scope="module")
def names(tiny_model, tmp_path_factory):
    other = save_tiny_chat_model(tmp_path_factory.mktemp("other"), num_hidden_layers=1)
    copy = shutil.copytree(tiny_model, tmp_path_factory.mktemp("copy") / "model")
    return str(tiny_model), str(other), str(copy)


@pytest.fixture
def with_room_for(names, monkeypatch):
    monkeypatch.setattr(models_module, "weight_memory", lambda *_: ("float32", 1 << 20))
    monkeypatch.setattr(models_module.gc, "collect", lambda: None)  # slow in so large a process
    return lambda count: serving(names[0], BRIEF, also=names[1:], memory_mb=count)


def loaded(server):
    return [bool(served.engine) for served in server.models.all]


def ask(server, name):
    status, reply = server.ask(CHAT, {"model": name, "messages": HI})
    assert status == 200, reply
    return reply


def test_a_request_gets_the_model_that_it_names(names):
    with serving(names[0], BRIEF, also=(*names[1:], names[0])) as server, server.client() as client:
        assert tuple(model.id for model in client.models.list()) == names
        assert client.models.retrieve(names[1]).id == names[1]
        assert loaded(server) == [True, False, False]
        replies = [ask(server, name) for name in names[:2]]
        assert loaded(server) == [True, True, False]
    texts = [reply["choices"][0]["message"]["content"] for reply in replies]
    assert texts == [Chatbot.load(name).generate(HI, **BRIEF).text for name in names[:2]]
    assert texts[0] != texts[1]
    assert [(reply["model"], reply.get("notices")) for reply in replies] == [
        (name, None) for name in names[:2]
    ]


def test_a_model_that_the_command_did_not_name_is_never_opened(server, client, names, monkeypatch):
    monkeypatch.setattr(models_module, "load_engine", pytest.fail)
    for name in (names[1], "1.7b", ["x"]):
        reply = ask(server, name)
        assert (reply["model"], "--also" in reply["notices"][0]) == (names[0], True)
    with pytest.raises(openai.NotFoundError, match="has no model"):
        client.models.retrieve(names[1])


def test_the_least_recently_used_is_unloaded_and_freed(names, with_room_for):
    with with_room_for(2) as server:
        ask(server, names[1])
        weights = weakref.ref(server.models.all[1].engine.model)
        ask(server, names[0])
        until(lambda: not server.models.main.users)
        ask(server, names[2])
        assert loaded(server) == [True, False, True]
        assert weights() is None


def test_a_model_in_use_stays_and_later_requests_for_it_wait_their_turn(names, with_room_for):
    with with_room_for(1) as server:
        go, decode_step = threading.Event(), server.engine.model.decode_step
        server.engine.model.decode_step = lambda *args: go.wait(PATIENCE) and decode_step(*args)
        sent = []
        for name, is_there in [
            (names[0], lambda: server.models.main.users),
            (names[1], server.models.main.gate.locked),
            (names[0], lambda: server.ask("/health")[1]["requests"] == 3),
        ]:
            sent.append(server.send(CHAT, {"model": name, "messages": HI}))
            until(is_there)
        assert (loaded(server), server.models.main.users) == ([True, False, False], 1)
        go.set()
        assert [reply_on(each)[1]["model"] for each in sent] == [names[0], names[1], names[0]]
        assert loaded(server) == [True, False, False]


def test_the_limit_holds_when_a_client_leaves_during_a_load(names, with_room_for, monkeypatch):
    with with_room_for(1) as server:
        go, began, load = threading.Event(), [], models_module.load_engine

        def slowly(options, notify):
            began.append(sum(loaded(server)))
            return go.wait(PATIENCE) and load(options, notify)

        monkeypatch.setattr(models_module, "load_engine", slowly)
        leaving = server.send(CHAT, {"model": names[1], "messages": HI})
        until(lambda: began)
        leaving.close()
        server.wait_for_requests(0)
        staying = server.send(CHAT, {"model": names[2], "messages": HI})
        server.wait_for_requests(1)
        go.set()
        assert reply_on(staying)[0] == 200
        assert (began, loaded(server)) == ([0, 0], [False, False, True])


def test_a_model_that_could_never_be_loaded_is_refused_at_the_start(names, with_room_for):
    with pytest.raises(BeamchatError, match="absent"), serving(names[0], also=("./absent",)):
        pass
    with pytest.raises(BeamchatError, match="--memory-mb of at least 1"), with_room_for(0.5):
        pass


def vector(text):
    return np.float32([len(text), 0.1, -1])


@pytest.fixture
def embedders(monkeypatch):
    """The names of those that were loaded. `make clients` has a real one."""
    monkeypatch.setattr("beamchat.chat.server.exchange.has_library", lambda: True)
    opened = []
    encoder = SimpleNamespace(
        encode=lambda texts, **_: [*map(vector, texts)],
        tokenizer=SimpleNamespace(encode=str.split),
        max_seq_length=3,
    )
    monkeypatch.setattr(
        "beamchat.chat.verbs.embedder.load_encoder", lambda _, name: opened.append(name) or encoder
    )
    return opened


def test_embeddings_come_in_order_and_in_either_encoding(server, client, embedders):
    texts = ["a " * n for n in range(1, 4)] * 7
    reply = client.embeddings.create(model="embedder", input=texts, dimensions=3)
    assert [(each.index, each.embedding) for each in reply.data] == [
        (index, vector(text).tolist()) for index, text in enumerate(texts)
    ]
    assert (reply.usage.total_tokens, reply.model_extra) == (42, {})
    _, plain = server.ask("/v1/embeddings", {"input": "a b c d", "model": "./other"})
    assert plain["data"][0]["embedding"] == vector("a b c d").tolist()
    assert ["only the start" in each for each in plain["notices"]] == [True, False]
    _, packed = server.ask("/v1/embeddings", {"input": "a", "encoding_format": "base64"})
    assert base64.b64decode(packed["data"][0]["embedding"]) == vector("a").tobytes()
    assert set(embedders) == {"some/embedder"}


@pytest.mark.parametrize(
    "body",
    [
        *({"input": given} for given in (None, [], [[1, 2]], ["a"] * 2049)),
        *({"dimensions": 2}, {"encoding_format": "int8"}, {"task": "query"}),
    ],
    ids=lambda body: str(body)[:30],
)
def test_what_an_embedder_cannot_do_is_refused(server, embedders, body):
    status, reply = server.ask("/v1/embeddings", {"input": "a", **body})
    assert (status, [reply["error"]["param"]]) == (400, list(body))
