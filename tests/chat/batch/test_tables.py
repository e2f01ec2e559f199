import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamchat.chat.errors import BeamchatError, InputError, UsageError
from support.batches import prompts, read_rows

cells = st.text(st.sampled_from(list("ab ,;|\t\"'\n\\=é語0{}")), max_size=8)


@given(
    rows=st.lists(st.tuples(cells, cells.filter(str.strip), cells), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "Support export\n", "Made by,someone\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_the_csv_module_writes_is_read_back(rows, delimiter, quoting, title, encoding):
    names = ("id", "Prompt", "note")
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter, quoting=quoting).writerows([names, *rows])
    read = read_rows("a.csv", (title + table.getvalue()).encode(encoding))
    assert [row.record.fields for row in read] == [dict(zip(names, r, strict=True)) for r in rows]


@given(
    content=st.binary(max_size=40) | st.lists(cells | st.just("prompt")).map("\n".join),
    name=st.sampled_from(["a.csv", "piped"]),
    header_line=st.sampled_from([None, 0, 1, 3]),
)
def test_any_content_gives_rows_in_order_or_a_clear_error(content, name, header_line):
    try:
        lines = [row.record.line for row in read_rows(name, content, header_line=header_line)]
    except BeamchatError as error:
        assert len(str(error).splitlines()) <= 2
    else:
        assert lines == sorted(set(lines))


@pytest.mark.parametrize(
    "table",
    [
        ' ID , TEXT \n1,"a, b"\n2,c',
        'id, text\n1, "a, b"\n2, c\n',
        "id;text\n1;a, b\n2;c\n",
        "sep=:\nid:text\n1:a, b\n2:c\n",
        'Tickets, March\n\nid,text\n\n1,"a, b"\n,\n  \n2,c\n,\n',
        'Tickets,\nid,text\n1,"a, b"\n2,c\n',
        'id,text,\n1,"a, b",\n2,c,\n',
        'id,text\n1,"a, b",\n2,c,\n',
        'id,text,note\n1,"a, b"\n2,c,text\n',
        "text\na, b\nc\n",
    ],
)
def test_tables_as_people_save_them(table):
    assert prompts("a.csv", table, prompt_column="text") == ["a, b", "c"]


@pytest.mark.parametrize("table", ["question\na, b\nc\n", 'question,\n"a, b",\nc,\n'])
def test_the_only_column_is_the_prompt(table):
    notices = []
    assert prompts("a.csv", table, notices=notices) == ["a, b", "c"]
    assert "--header-line 0" in notices[0]


@pytest.mark.parametrize(
    ("table", "settings", "flag", "settled"),
    [
        ("Where is it?\nb\n", {}, {"header_line": 0}, ["Where is it?", "b"]),
        ("Report\n\nquestion\na\n", {}, {"header_line": 3}, ["a"]),
        ("Text\nid,text\n1,a\n", {"template": "{text}"}, {"header_line": 2}, ["a"]),
        ("key,body\nid,text\n1,a\n", {"template": "{text}"}, {"header_line": 2}, ["a"]),
        ("id,text\n1,a\n", {}, {"prompt_column": "text"}, ["a"]),
        ("id~text\n1~a\n", {"template": "{text}"}, {"delimiter": "~"}, ["a"]),
        ("1,a\n2,b\n", {"template": "{column_2}"}, {"header_line": 0}, ["a", "b"]),
    ],
)
def test_an_ambiguous_table_names_the_flag_that_settles_it(table, settings, flag, settled):
    with pytest.raises(UsageError, match="--" + next(iter(flag)).replace("_", "-")):
        read_rows("a.csv", table, **settings)
    assert prompts("a.csv", table, **settings, **flag) == settled


def test_a_missing_column_is_reported_with_those_below_the_title():
    with pytest.raises(UsageError, match="no column 'body': line 2 has 'id', 'text'"):
        read_rows("a.csv", "Export\nid;text\n1;a\n2;b\n", template="{body}")


def test_two_columns_of_the_wanted_name_are_refused_and_other_twins_kept():
    with pytest.raises(InputError, match="Several columns"):
        read_rows("a.csv", "prompt,prompt\na,b\n")
    (row,) = read_rows("a.csv", "prompt,x,x,\na,1,2,3\n")
    assert row.record.fields == {"prompt": "a", "x": "1", "x_3": "2", "column_4": "3"}


@pytest.mark.parametrize("below", ["c", '"c"'])
def test_a_stray_quote_does_not_swallow_the_rows_below(below):
    table = f'id,prompt\n1,"a\nstill a"\n2,"oops\n3,b\n4,{below}\n'
    assert prompts("a.csv", table) == ["a\nstill a", 4, "b", "c"]


def test_an_unquoted_delimiter_is_an_error_not_a_shorter_prompt():
    assert prompts("a.csv", "id,prompt,note\n1,a,\n2,Hello, world,\n3,c,\n") == ["a", 3, "c"]


def test_quotes_are_text_where_the_writer_knew_no_quoting():
    assert prompts("a.tsv", 'prompt\tn\n"Hi" she said\t1\n5" nail\t2\n') == [
        '"Hi" she said',
        '5" nail',
    ]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("sep=;\nid;prompt\n1;Hello\n", {}),
        ("id|prompt\n1|Hello\n", {}),
        ("Export 2026\nid\ttext\n1\tHello\n", {"prompt_column": "text"}),
    ],
)
def test_a_table_is_told_from_text_without_an_extension(content, settings):
    assert prompts("rows.txt", content, **settings) == ["Hello"]


def test_text_that_may_be_a_table_under_a_title_gets_a_notice():
    notices = []
    prompts("rows.txt", "Export 2026\nid,text\n1,Hello\n", template="{text}", notices=notices)
    assert "line 2 may name columns" in notices[0]


def test_with_one_column_a_comma_is_text_wherever_it_stands():
    rows = ["Hello, world", "Dear Sir,", '"Hi" she said, smiling', "Bye", "Ok", "Fine", "Good"]
    assert prompts("rows.csv", "\n".join(["prompt", *rows])) == rows


@pytest.mark.parametrize(
    "table",
    [
        'id\tprompt\n1\t"Hi there\n2\tplain\n3\ta pipe of 12"\n4\tlast\n',
        'id,prompt,n\n1,"Hi there,1\n2,plain,2\n3,a pipe of 12",3\n',
        'prompt;n\n"Hi there;1\nplain;2\na pipe;12"\n',
    ],
)
def test_rows_that_two_stray_quotes_join_get_a_notice(table):
    notices = []
    read_rows("a.csv", table, notices=notices)
    assert "Lines 2 to 4" in notices[0]


@pytest.mark.parametrize(
    "table",
    [
        'id,text\n1,"Dear Sir,\nIt broke, again.\nBye, Jo"\n',
        'text,note\n"two\nlines",x\n',
        'id,text,note\n1,"two\nlines,really",x\n',
        'text\n"Invoice 7\nTotal 1,200"\n"Invoice 8\nTotal: 12"\n',
        'id,text\n1,"Invoice 7\nPens\nTotal 1,200"\n',
    ],
)
def test_line_breaks_in_a_cell_get_no_notice(table):
    notices = []
    read_rows("a.csv", table, prompt_column="text", notices=notices)
    assert not notices


def test_one_column_of_prose_may_have_commas_in_every_row():
    rows = ["Hi, Jo", "Red, green, blue", "Yes, please"]
    assert prompts("a.csv", "\n".join(["question", *rows])) == rows


def test_with_one_column_a_quotation_of_several_lines_stays_whole():
    text = '"first line\nsecond line", signed Bob'
    assert prompts("a.csv", f"prompt\n{text}\nnext\n") == [text, "next"]
