"""Which rows of a table are data. A CSV file and a workbook are judged alike."""

import pytest

from beamchat.chat.errors import UsageError
from support.batches import prompts, saved, workbook


@pytest.fixture(params=["a.csv", "a.xlsx"])
def read(request):
    def typed(cell):
        return float(cell) if cell.replace(".", "").isdigit() else cell or None

    def read(table, **settings):
        rows = [list(map(typed, line.split(","))) for line in table.splitlines()]
        content = table if request.param == "a.csv" else saved(workbook(Data=rows))
        return prompts(request.param, content, **settings)

    return read


@pytest.mark.parametrize(
    "table",
    [
        "id,channel,message,note\n1,mail,Hello,\n2,prompt,Refund please,urgent\n",
        "id,channel,message,note\n1,mail,Hello,\n\n2,Prompt,Refund please,urgent\n",
        "id,channel,message,\n1,mail,Hello,\n2,prompt,Refund please,urgent\n",
        ",channel,message\n0,mail,Hello\n1,prompt,Refund please\n",
        "who,channel,message,\nAnn,,Hello,\nBob,prompt,Refund please,urgent\n",
        "who,channel,message\nAnn,,Hello\nBob,prompt,Refund please\n",
        "who,channel,message\nAnn,mail,Hello\n\nBob,prompt,Refund please\n",
    ],
)
def test_a_row_that_holds_a_columns_name_is_not_the_header(read, table):
    with pytest.raises(UsageError, match=r"line 1 has .*\n.*--prompt-column"):
        read(table)
    assert read(table, prompt_column="message") == ["Hello", "Refund please"]


def test_with_one_column_a_name_far_down_is_a_question(read):
    with pytest.raises(UsageError, match="Line 1 may name the columns, or line 3"):
        read("message\nHello\nprompt\nBye\n")


@pytest.mark.parametrize(
    "title", ["Tickets\n", "# Shop: 1\n# May\n", "Tickets\nof May\n\n", "Made by,Jo\nOn,3\n\n"]
)
@pytest.mark.parametrize("table", ["PROMPT\na\n", "id,prompt\n\n1,a\n", "id,Prompt,n\n1,a,2\n"])
def test_a_title_is_skipped(read, title, table):
    assert read(title + table) == ["a"]


@pytest.mark.parametrize(
    ("table", "where"),
    [
        ("at,prompt\nStart date,Why?\nstart,Open\n2026-01-01 09:00,a\n", "line 2 and line 3"),
        ('who,prompt\nWho?,Why?\n"{""ImportId"":""a""}",{"ImportId":"b"}\nJo,a\n', "and line 3"),
        ("id,at,prompt\n,,Open-Ended Response\n1,2026-01-01,a\n2,2026-01-02,b\n", "on line 2 "),
        ("id,prompt,price\n1,a,2\n2,b,3\nGrand Total,,5\n", "Line 4 looks like totals"),
        ("prompt,price\na,2\nb,3\nTOTAL:,5\n", "Line 4 looks like totals"),
        ("id,prompt,price\n1,a,2.5\n2,b,3\n,Yhteensä,5.5\n", "Line 4 looks like totals"),
    ],
)
def test_further_headers_and_totals_get_a_notice_and_stay(read, table, where):
    notices = []
    assert len(read(table, notices=notices)) == table.count("\n") - 1
    [notice] = notices
    assert where in notice


@pytest.mark.parametrize(
    "table",
    [
        "id,prompt\n1,a\n2,b\n3,c\n",
        "id,prompt,note\n1,a,x\n2,b,y\n3,c,\n",
        "prompt,stars\na,\nb,1\nc,2\nd,3\n",
        "id,prompt,stars\n1,a,none\n2,b,4\n3,Total disaster,1\n",
    ],
)
def test_ordinary_rows_get_no_notice(read, table):
    read(table, notices=(notices := []))
    assert not notices
