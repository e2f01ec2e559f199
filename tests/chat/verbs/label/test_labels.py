import json
from pathlib import Path

import openpyxl
import pytest

from beamchat.chat.errors import InputError
from beamchat.chat.verbs.label.labels import Labels, labels_among, read_labels

NAMED = (("Delivery", "parcels, post"), ("Payment", ""))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.txt", "Delivery: parcels, post\n\nPayment\n"),
        ("l.csv", "Delivery: parcels, post\nPayment\n"),
        ("l.txt", "Label\nDelivery: parcels, post\nPayment\n"),
        ("l.csv", 'label,description\nDelivery,"parcels, post"\nPayment,\n'),
        ("l.txt", "LABEL\tWhat it covers\r\nDelivery\tparcels, post\r\nPayment\t\r\n"),
        (
            "l.csv",
            "Our labels\n\nid;description;category\n1;parcels, post;Delivery\n;;\n2;;Payment",
        ),
    ],
)
def test_a_file_of_labels_however_it_is_saved(name, content):
    Path(name).write_text(content)
    assert read_labels(Path(name), print) == NAMED


def test_a_workbook_of_labels():
    book = openpyxl.Workbook()
    for row in [("Label", "Description"), *NAMED]:
        book.active.append(row)
    book.save("l.xlsx")
    assert read_labels(Path("l.xlsx"), print) == NAMED


def test_a_table_with_no_known_header_is_refused_and_commas_in_a_list_are_text():
    for name in ("l.csv", "l.txt"):
        Path(name).write_text("Cards, cash\nParcels, post\n")
    with pytest.raises(InputError, match="no column is named 'label'"):
        read_labels(Path("l.csv"), print)
    assert read_labels(Path("l.txt"), print) == (("Cards, cash", ""), ("Parcels, post", ""))


def test_a_colon_parts_a_line_but_not_a_cell():
    Path("l.txt").write_text(
        "school: homework, class, teacher\nwork:\xa0meetings, boss, pay\n", "utf-8"
    )
    assert [name for name, _ in read_labels(Path("l.txt"), print)] == ["school", "work"]
    Path("l.csv").write_text("label,description\nBill: refund,money back\nBill: late,\n")
    assert read_labels(Path("l.csv"), print) == (("Bill: refund", "money back"), ("Bill: late", ""))


def test_a_tables_own_fault_is_told_as_it_is():
    Path("l.csv").write_text("```\nlabel,description\na,b\nc,d\n```\n")
    with pytest.raises(InputError, match=r"^Line 1 is a Markdown fence"):
        read_labels(Path("l.csv"), print)


def test_a_spelling_finds_its_label_unless_that_is_in_doubt():
    labels = Labels([(name, "") for name in ("1", "10", "Delivery", "2.1", "2.10", "C", "C++")])
    spellings = ["1.0", "1,0", "1,000", "10.00", "delivery.", "2.10", "2.100", "c++"]
    assert list(map(labels.place_of, spellings)) == [0, 0, None, 1, 2, 4, None, 6]
    assert labels_among(["1.0", "1", "2", "1"]) == [("1", ""), ("2", "")]


def test_equal_numbers_are_one_label_and_a_stray_full_stop_gets_a_notice(run):
    Path("in.csv").write_text("text,stars\nvery bad,1.0\nvery good,2.0\n")
    Path("done.csv").write_text("text,label\nbad,1\ngood,2\nbad day,1\ngood day,2\n")
    run("label in.csv --examples done.csv --gold stars --report r.json")
    assert json.loads(Path("r.json").read_text())["accuracy"] == 1
    Path("done.csv").write_text("text,label\na,Delivery\nb,Delivery.\nc,Payment\n")
    assert "punctuation: 'Delivery', 'Delivery.'" in run("label in.csv --examples done.csv")[1]


def test_an_error_cell_is_no_label(run):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("bad", "no"), ("good", "yes"), ("odd", "#N/A")]:
        book.active.append(row)
    book.save("done.xlsx")
    rows, said = run("label done.xlsx --examples done.xlsx")
    assert {row[key] for row in rows for key in ("label", "runner_up")} == {"no", "yes"}
    assert "no answer are not used as examples: 1" in said
