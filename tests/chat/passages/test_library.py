import gc
import os
import shutil
import sys
from pathlib import Path

import pytest

from beamchat.chat.errors import InputError, ModelError
from beamchat.chat.options.passages import PassageOptions
from beamchat.chat.passages import index, library, ranking
from beamchat.chat.passages.library import Library

INDEX_1 = Path(__file__).parents[2] / "fixtures/index-v1.sqlite"


def opened(*paths, notify=pytest.fail, **options):
    return Library(paths, PassageOptions.of(options), notify)


@pytest.fixture
def reads(monkeypatch):
    names, read = [], library.read_document

    def recording(path, *rest, **named):
        names.append(path.name)
        return read(path, *rest, **named)

    monkeypatch.setattr(library, "read_document", recording)
    return names


@pytest.mark.parametrize(
    ("question", "name", "line"),
    [
        ("How much is the DEPOSIT?", "lease.txt", 2),
        ("When do I prune a rose?", "garden/roses.md", 3),
        ("What is the retry count?", "code.py", 1),
        ("Where on earth is max_lag defined, please?", "code.py", 1),
        ("长城有多少公里？", "中文.txt", 1),
        ('deposit" flat* NOT (pounds:', "lease.txt", 2),
    ],
)
def test_a_passage_is_found_with_its_place(folder, question, name, line):
    best = opened(folder).search(question).passages[0]
    assert (best.name, best.line) == (f"notes/{name}", line)


@pytest.mark.parametrize(
    "question", ["Who won the cup in March 1966?", "What is it?", "?", "\udcff"]
)
def test_what_the_files_lack_is_not_found(folder, question):
    passages, notice = opened(folder).search(question)
    assert not passages and "don't seem to say" in notice


def test_a_follow_up_stays_with_its_subject_and_a_new_question_does_not(folder):
    earlier = ["How much is the deposit for the flat?", "900 pounds"]
    assert opened(folder).search("who signed it?").passages[0].name.endswith("visitors.md")
    for history in (earlier, [*earlier, "Is that so?", "Yes"]):
        best = opened(folder).search("and who signed it?", history).passages[0]
        assert best.text.endswith("Ada Finch.")
    assert not opened(folder).search("Who won the cup in 1966?", earlier).passages


def test_only_changed_files_are_read_again(folder, reads):
    opened(folder).prepare()
    assert len(reads) == 5
    reads.clear()
    before = (folder / "lease.txt").stat()
    (folder / "lease.txt").write_text((folder / "lease.txt").read_text().replace("900", "750"))
    if os.name == "posix":  # Windows gives no other time of change
        os.utime(folder / "lease.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "garden/roses.md").unlink()
    again = opened(folder, passages=9, min_relevance=0)
    found = again.search("deposit roses rain")
    assert reads == ["lease.txt"]
    assert "750" in found.passages[0].text and "Roses" not in str(found)
    del again  # Windows removes no file that is open
    gc.collect()
    shutil.rmtree(index.index_path([folder], None).parent)
    assert opened(folder, passages=9, min_relevance=0).search("deposit roses rain") == found


def test_one_more_path_reads_only_that(folder, reads):
    (first := opened(folder / "garden")).prepare()
    opened(folder / "garden", folder / "lease.txt").prepare(first)
    assert reads == ["roses.md", "visitors.md", "lease.txt"]


def test_files_that_are_too_long_are_read_once_to_find_that_out(folder, reads):
    for _ in range(2):
        files = opened(folder)
        assert files.whole(lambda texts: not any(texts)) is None
        files.prepare()
    assert len(reads) == 5


def test_a_file_that_cannot_be_read_gets_one_notice_and_stops_nothing(folder):
    (folder / "broken.pdf").write_bytes(b"%PDF-1.4 nothing")
    for _ in range(2):
        files = opened(folder, notify=(said := []).append)
        assert len(files.whole(lambda texts: all(texts))) == 5
        assert files.search("deposit").passages
        assert len(said) == 1 and "broken.pdf" in said[0]
    with pytest.raises(InputError, match="damaged"):
        opened(folder / "broken.pdf").prepare()


def test_the_index_is_private_and_only_a_cache(folder, home, monkeypatch):
    expected, path = opened(folder).search("deposit"), index.index_path([folder], None)
    assert (path.stat().st_mode | path.parent.stat().st_mode) & 0o077 == 0 or os.name == "nt"
    path.write_bytes(b"no database" * 500)
    assert opened(folder).search("deposit") == expected
    shutil.rmtree(home / "cache")
    (home / "cache").write_text("in the way")
    assert opened(folder).search("deposit") == expected


def test_an_index_of_version_1_opens(tmp_path):
    [hit] = index.Index(Path(shutil.copy(INDEX_1, tmp_path))).best(["deposits"], 5)
    assert hit[1:] == ("/notes/lease.txt", 2, None, "The deposit is 900 pounds.")


def test_ctrl_c_keeps_the_files_that_were_finished(folder, reads, monkeypatch):
    monkeypatch.setattr(index, "CHARS_A_COMMIT", 1)
    split = library.passages_of

    def interrupted(file):
        yield from split(file)
        if len(reads) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(library, "passages_of", interrupted)
    with pytest.raises(KeyboardInterrupt):
        opened(folder).prepare()
    opened(folder).prepare()
    assert len(reads) == 6 and reads[2] == reads[3]


def test_the_reranker_orders_and_judges(folder, monkeypatch):
    def scores(question, hits):
        return [4.0 if "Roses" in hit.text and "day" in question else -4.0 for hit in hits]

    monkeypatch.setattr(ranking, "reranker", lambda name: scores)
    [best] = opened(folder, reranker="mine").search("rain day").passages
    assert best.text.startswith("Roses")
    assert len(opened(folder, reranker="mine", passages=4).search("rain day").passages) == 4
    assert "0.17, below" in opened(folder, reranker="mine").search("rain").declined
    assert opened(folder, reranker="mine", min_relevance=0).search("rain").passages


def test_a_reranker_that_comes_with_code_is_refused(folder):
    with pytest.raises(ModelError, match="never run"):
        opened(folder, reranker=str(folder)).prepare()


@pytest.mark.real_model
def test_the_real_reranker_tells_a_question_that_only_shares_words(folder):
    files = opened(folder)
    assert (
        files.search("How big is the deposit for the flat?").passages[0].name.endswith("lease.txt")
    )
    assert not files.search("Which bank takes the deposit of March roses?").passages


def test_a_name_is_found_where_it_is_defined_before_where_it_is_used(tmp_path):
    (tmp_path / "uses.py").write_text("print(load_config(), load_config())")
    (tmp_path / "setup.py").write_text("def load_config(path):\n    return read(path) or DEFAULTS")
    found = opened(tmp_path).search("Whatever could load_config be returning today?").passages
    assert Path(found[0].name).name == "setup.py"


@pytest.mark.parametrize("question", ["茶是什么？", "什么是猫？"])
def test_a_word_of_one_character_is_found(folder, question):
    (folder / "字.txt").write_text("茶是一种饮料。我家有一只猫", encoding="utf-8")
    assert opened(folder).search(question).passages[0].name == "notes/字.txt"


def test_a_file_that_lacked_a_package_is_tried_again(folder, monkeypatch):
    (folder / "paper.pdf").write_bytes(b"%PDF-1.4 cut off")
    notices = []
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pypdf", None)
        opened(folder, notify=notices.append).prepare()
    opened(folder, notify=notices.append).prepare()
    assert ["needs pypdf" in notice for notice in notices] == [True, False]
