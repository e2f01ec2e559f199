import contextlib
import dataclasses
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamchat.chat.commands.request_file import read_request_file
from beamchat.chat.commands.sessions import delete_session, list_sessions
from beamchat.chat.conversation import store
from beamchat.chat.conversation.record import Conversation, Turn
from beamchat.chat.conversation.store import SavedFile, session_names
from beamchat.chat.errors import InputError, UsageError
from beamchat.chat.prompt.attachments import Attachment
from beamchat.models.files import replacing

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "conversations" / "version-1.json"
VERSION_2 = VERSION_1.with_name("version-2.json")


def about(*messages):
    return Conversation(turns=tuple(Turn(message, "ok") for message in messages))


def put(name, content):
    store.folder().mkdir(exist_ok=True)
    store.path_of(name).write_bytes(content)


def test_version_1_is_read_and_written_unchanged():
    conversation = Conversation.from_json(VERSION_1.read_bytes())
    assert conversation.system == "Be brief."
    assert conversation.turns == (Turn("Où est le Louvre ?", "À Paris.\n"),)
    assert conversation.to_json() == VERSION_1.read_bytes()
    assert read_request_file(VERSION_1, pytest.fail) == (conversation.messages(), {}, None)


def test_version_2_is_read_and_written_unchanged():
    conversation = Conversation.from_json(VERSION_2.read_bytes())
    lease = Attachment("bail.txt", "Loyer : 950 €\nDépôt : 1 900 €")
    assert conversation.turns == (
        Turn("Quel loyer ?", "950 €.", files=(lease,)),
        Turn("Et le dépôt ?", "1 900 €."),
    )
    assert conversation.to_json() == VERSION_2.read_bytes()
    messages, *_ = read_request_file(VERSION_2, pytest.fail)
    assert messages == conversation.messages() and lease.text in messages[1]["content"]


TEXT = st.text() | st.just("half a pair: \\\udc80")
FILES = st.lists(st.builds(Attachment, TEXT, TEXT), max_size=2).map(tuple)


@given(st.none() | TEXT, st.lists(st.builds(Turn, TEXT, TEXT, files=FILES), max_size=3))
def test_any_conversation_survives_a_round_trip(system, turns):
    conversation = Conversation(system, tuple(turns), "model")
    assert Conversation.from_json(conversation.to_json()) == conversation


JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.text(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)
MESSAGE = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["system", "user", "assistant"]) | JSON,
        "content": st.text(max_size=2) | JSON,
    }
)
RECORD = st.fixed_dictionaries(
    {"version": st.just(1) | JSON, "messages": st.lists(MESSAGE | JSON, max_size=3) | JSON},
    optional={"model": JSON},
)


@given(st.binary() | (RECORD | JSON).map(lambda value: json.dumps(value).encode()))
def test_any_content_is_read_in_full_or_refused(content):
    with suppress(ValueError):
        assert Conversation.from_json(content).messages() == json.loads(content)["messages"]


def test_a_version_that_another_program_rewrote_as_a_float_is_read():
    record = json.loads(VERSION_2.read_bytes()) | {"version": 2.0}
    assert Conversation.from_json(json.dumps(record).encode()).to_json() == VERSION_2.read_bytes()


def test_files_are_private():
    SavedFile("mine").save(about("secret"))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in store.folder().iterdir()}
    assert (stat.S_IMODE(store.folder().stat().st_mode), modes) == (0o700, {0o600})


@pytest.mark.parametrize(
    "name",
    ["", "..", "../up", "/root", "a/b", "a\\b", ".hidden", "a\0", "a\n", "\x1b[2J", "é" * 51],
)
def test_a_name_cannot_leave_the_folder(name):
    for use in (SavedFile, store.delete):
        with pytest.raises(UsageError, match="can't name a conversation"):
            use(name)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not valid JSON"),
        (VERSION_1.read_bytes()[:90], "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (VERSION_2.read_bytes().replace(b'"text"', b'"path"'), 'its "files" are not'),
        (b'{"version": 4, "messages": []}', "newer beamchat"),
        (b'{"version": 1, "messages": [{"role": "user", "content": "a"}]}', "has no answer"),
        (b'{"version": 1, "messages": [{"role": "tool", "content": "a"}]}', "message 1 is not"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_reported_and_left_alone(content, reason):
    put("hurt", content)
    file = SavedFile("hurt")
    with pytest.raises(InputError, match=reason):
        file.load(missing_ok=True)
    file.save(about("new"))
    assert (store.path_of("hurt").read_bytes(), file.name) == (content, "hurt-2")


def test_a_file_above_the_limit_is_neither_read_nor_written(monkeypatch):
    SavedFile("big").save(about("x" * 500))
    monkeypatch.setattr(store, "MAX_FILE_BYTES", 400)
    with pytest.raises(InputError, match="larger than"):
        SavedFile("big").load()
    with pytest.raises(InputError, match="too large"):
        SavedFile("other").save(about("x" * 500))


def test_chats_on_one_name_do_not_overwrite_each_other():
    SavedFile("work").save(about("start"))
    files = [SavedFile("work") for _ in range(4)]
    for file in files:
        file.load()

    def chat(number):
        files[number].save(about("start", f"{number}"))
        files[number].save(about("start", f"{number}", "more"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(chat, range(4)))
    assert sorted(session_names()) == ["work", "work-2", "work-3", "work-4"]
    for number, file in enumerate(files):
        assert SavedFile(file.name).load() == about("start", f"{number}", "more")


def test_a_failed_save_keeps_the_old_file_and_the_next_one_works(monkeypatch):
    file = SavedFile("work")
    file.save(about("one"))

    def full_disk(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(os, "fsync", full_disk)
        file.save(about("one", "two"))
    assert SavedFile("work").load() == about("one")
    file.save(about("one", "two", "three"))
    assert [path.name for path in store.folder().glob("*work*")] == ["work.json"]


def test_naming_moves_an_unnamed_file_copies_a_named_one_and_replaces_none():
    file = SavedFile()
    file.save(about("one"))
    file.save_as("first", about("one"))
    assert session_names() == ["first"]
    file.save_as("second", about("one", "two"))
    with pytest.raises(UsageError, match="already a conversation"):
        file.save_as("first", about("one", "two"))
    assert (SavedFile("first").load(), file.name) == (about("one"), "second")


def test_sessions_are_listed_latest_first_and_deleted(capsys):
    SavedFile("old").save(about("Hi\x1b[2J\nthere", "again"))
    put("hurt", b"{")
    os.utime(store.path_of("old"), (1e9, 1e9))
    list_sessions(as_json=False)
    _, hurt, old = capsys.readouterr().out.splitlines()
    assert hurt.startswith("hurt") and hurt.endswith("(can't be read)")
    assert old.startswith("old   2001-09-0") and old.endswith(r"2  Hi\x1b[2J↵there")

    delete_session("hurt")
    list_sessions(as_json=True)
    [entry] = json.loads(capsys.readouterr().out)
    assert (entry["name"], entry["turns"], entry["error"]) == ("old", 2, None)
    with pytest.raises(InputError, match="no conversation 'hurt'"):
        delete_session("hurt")


@pytest.mark.parametrize("saved_before", [False, True])
def test_nothing_of_a_conversation_stays_after_a_kill_and_a_delete(saved_before):
    secret = Conversation(turns=(Turn("secret", "kept"),))
    SavedFile("other").save(Conversation())
    if saved_before:
        SavedFile("work").save(secret)
    killed = replacing(store.path_of("work"))  # a block that never ends
    killed.__enter__().write_bytes(secret.to_json())
    with contextlib.nullcontext() if saved_before else pytest.raises(InputError):
        store.delete("work")
    assert {path.name for path in store.folder().iterdir()} - {".lock"} == {"other.json"}


def test_saving_keeps_a_link_and_the_fields_that_the_user_added(tmp_path):
    synced = tmp_path / "synced.json"
    synced.write_text(json.dumps({"version": 1, "title": "Trip", "messages": []}))
    store.folder().mkdir()
    store.path_of("work").symlink_to(synced)
    file = SavedFile("work")
    file.save(dataclasses.replace(file.load(), turns=(Turn("a", "b"),)))
    record = json.loads(synced.read_text())
    assert (record["title"], len(record["messages"])) == ("Trip", 2)
