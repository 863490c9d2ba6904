import csv
import datetime
import gzip
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spicegym.errors import InputError
from spicegym.tasks import read_tasks

PAIRS = [("Who runs the café, and why?", "Zoë"), ("Which agent?", "007")]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]
CSV = 'question,answer\n"Who runs the café, and why?",Zoë\nWhich agent?,007\n'
SEMICOLONS = "question;answer\nWho runs the café, and why?;Zoë\nWhich agent?;007\n"
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def parquet(rows):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def pairs(source, **options):
    return [(task["question"], task["answer"]) for task in read_tasks(source, **options)]


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


SAME_TASKS = {
    "plain.jsonl": JSONL,
    "gaps.jsonl": "\n" + JSONL.replace("\n", "\n \n{}\n"),
    "joined.jsonl": JSONL.replace("\n", "\n\ufeff"),
    "array.jsonl": json.dumps(ROWS, indent=1),
    "lines.json": JSONL,
    "array.json": json.dumps(ROWS),
    "wrapped.json": json.dumps({"authors": [{"name": "x"}], "problems": ROWS}, indent=1),
    "pretty.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "by_id.json": json.dumps(dict(enumerate(ROWS))),
    "by_column.json": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}),
    "pandas.json": json.dumps({name: {i: row[name] for i, row in enumerate(ROWS)} for name in ROWS[0]}),
    "no_extension": JSONL,
    "plain.csv": CSV,
    "UPPER.CSV": CSV.replace("question,answer", " Problem Statement , ANSWER"),
    "semicolons.csv": SEMICOLONS,
    "sep.csv": "sep=;\n" + SEMICOLONS,
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "blank_rows.csv": CSV.replace("\n", "\n,\n\n"),
    "titled.csv": "Quiz, week 3; draft\nQuestion\n,\n" + CSV,
    "padded.csv": CSV.replace('",', '" , ').replace("\n", ",,\n"),
    "header_twice.csv": CSV.replace("Which", "question,answer\nWhich"),
    "plain.parquet": parquet(ROWS),
}


@pytest.mark.parametrize("name", SAME_TASKS)
def test_every_format_gives_the_same_tasks_gzipped_or_not(save, name):
    path = save(name, SAME_TASKS[name])
    assert pairs(path) == PAIRS
    assert pairs(save(name + ".gz", gzip.compress(path.read_bytes()))) == PAIRS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_ends_read_like_a_clean_file(save, encoding, newline):
    for name, text in (("t.csv", CSV), ("t.jsonl", JSONL)):
        assert pairs(save(name, text.replace("\n", newline).encode(encoding))) == PAIRS


def test_windows_1252_is_read_when_its_first_accent_comes_late(save):
    text = "question,answer\n" + "plain,plain\n" * 20_000 + "“Price”?,5 €\n"
    assert pairs(save("t.csv", text.encode("cp1252")))[-1] == ("“Price”?", "5 €")


CELL = st.text("ab é,;|\t\"'\n\\", min_size=1).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_any_table_that_the_csv_module_writes_reads_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("question", "answer"), *rows])
    assert pairs(path) == rows


def test_quotes_in_a_tsv_written_by_a_script_are_text(save):
    assert pairs(save("t.tsv", 'question\tanswer\n"Hi" is what?\ta word\n')) == [('"Hi" is what?', "a word")]


def test_zero_and_false_are_answers(save):
    path = save("t.jsonl", '{"prompt": "a", "answer": 0}\n{"prompt": "b", "answer": false, "title": null}\n')
    tasks = read_tasks(path, optional=["document"])
    assert [task.text("answer") for task in tasks] == ["0", "false"]
    assert (tasks[1].get("document", "none"), tasks[1].text("document")) == ("none", "")


def test_answer_is_preferred_to_solution_and_other_names_match_themselves(save):
    row = {"Problem": "p", "solution": "long", "answer": "1", "Hard Level": 3, "id": 9}
    (task,) = read_tasks(save("t.jsonl", json.dumps(row)), optional=["hard_level", "solution"])
    assert task.fields == {"question": "p", "answer": "1", "hard_level": 3, "solution": "long"}
    assert (task.row, task.where) == (row, "t.jsonl, line 1")


def test_a_chat_prompt_gives_its_user_message(save):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    (task,) = read_tasks(save("t.json", json.dumps({"prompt": chat, "answer": ["a", "b"]})))
    assert (task.text("question"), task["answer"]) == ("Why?", ["a", "b"])


@pytest.mark.parametrize("columns", [{"question": "Q", "answer": "a"}, "question=q, answer=a"])
def test_columns_override_the_usual_names(save, columns):
    assert pairs(save("t.csv", "Title\nq,a,answer\nx,y,z\n"), columns=columns) == [("x", "y")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [("qestion=q", "Did you mean 'question'"), ("q", "Write it like"), ("answer=b", "no 'b' column")],
)
def test_wrong_columns_are_named(save, columns, message):
    with pytest.raises(InputError, match=message):
        read_tasks(save("t.csv", CSV), columns=columns)


def test_a_place_counts_the_lines_inside_cells_and_above_the_header(save):
    tasks = read_tasks(save("t.csv", 'Quiz\n\nquestion,answer\n"a\nb",1\n\nc,2\n'))
    assert [task.where for task in tasks] == ["t.csv, line 4", "t.csv, line 7"]


def test_squad_is_flattened_and_unanswerable_questions_are_counted(save, caplog):
    asked = [
        {"question": "When?", "answers": [{"text": "1911"}, {"text": "in 1911"}, {"text": "1911"}]},
        {"question": "Who?", "answers": [], "is_impossible": True},
    ]
    article = {"title": "Mill", "paragraphs": [{"context": "Built in 1911.", "qas": asked}]}
    rows = [
        {"title": "Mill", "context": "Built in 1911.", "question": question, "answers": {"text": texts}}
        for question, texts in (("When?", ["1911", "in 1911"]), ("Who?", []))
    ]
    for path in (save("s.json", json.dumps({"data": [article]})), save("s.parquet", parquet(rows))):
        caplog.clear()
        (task,) = read_tasks(path, optional=["passage", "document"])
        assert list(task.fields.values()) == ["When?", ["1911", "in 1911"], "Built in 1911.", "Mill"]
        assert "left out 1 unanswerable" in caplog.text


def test_a_folder_is_read_in_order_of_name(save, tmp_path, caplog):
    save("part10.jsonl", json.dumps(ROWS[1]))
    save("part2.json", json.dumps(ROWS[:1]))
    save("._part2.json", b"\0\5\26\7")
    save("more.ods", b"PK\3\4")
    assert pairs(tmp_path) == PAIRS
    assert "more.ods" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "pair"),
    [
        ("cp1252", ("What’s the price?", "£5")),
        ("cp1250", ("Które miasto słynęło z włókiennictwa?", "Łódź")),
        ("cp1251", ("Какой город стоит на Неве?", "Петербург")),
        ("gbk", ("长江流入哪个海？", "东海")),
        ("cp932", ("日本の首都はどこですか", "東京")),
    ],
)
def test_a_national_encoding_is_read(save, encoding, pair):
    assert pairs(save("t.csv", f"question,answer\n{pair[0]},{pair[1]}\n".encode(encoding))) == [pair]


def test_a_stray_byte_does_not_spoil_a_utf_8_file(save):
    content = "question,answer\nOù est l’été?,Là\n".encode() + "Whose?,Al’s\n".encode("cp1252")
    assert pairs(save("t.csv", content)) == [("Où est l’été?", "Là"), ("Whose?", "Al’s")]


def test_a_workbook_reads_as_its_cells_look(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    cells = [
        ("Sum?", 0.1 + 0.2),
        ("Count, in all?", 12.0),
        ("When?", datetime.date(2020, 5, 1)),
        ("Code?", "007"),
    ]
    for title in ("Quiz", "Old"):
        sheet = book.create_sheet(title)
        for row in [["My quiz"], [], ["Question", "Answer"], *cells]:
            sheet.append(row)
    sheet.sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    tasks = read_tasks(tmp_path / "t.xlsx")
    assert [task["answer"] for task in tasks] == ["0.3", "12", "2020-05-01", "007"]
    assert tasks[1]["question"] == "Count, in all?" and tasks[0].where == "t.xlsx, sheet 'Quiz', line 4"
    assert "['Sheet']" in caplog.text


BAD_FILES = {
    "broken.jsonl": (JSONL + '\n{"question": \n', "broken.jsonl, line 4: this is not valid JSON"),
    "broken.json": ('\n[\n{"question": "a"\n"answer": 1}]', "broken.json, line 4: this is not valid JSON"),
    "deep.json": ("[" * 100_000, "nested too deeply"),
    "scalar.jsonl": (JSONL + "3\n", "line 3: expected a JSON object"),
    "sides.json": (json.dumps({"train": ROWS, "test": ROWS}), r"several lists of rows \(train, test\)"),
    "other.csv": ("Quiz\nq,reply\na,b\n", "no 'question' column. The columns are: 'q', 'reply'.*columns="),
    "other.jsonl": ('{"question": "a", "a": 1}', "line 1: there is no 'answer' column.*'question', 'a'"),
    "gap.csv": (CSV + "Why?,\n", "gap.csv, line 4: 'answer' is empty"),
    "nan.jsonl": ('{"question": "a", "answer": NaN}', "'answer' is empty"),
    "comma.csv": (CSV + "How many?,1,000\n", "line 4: the row has 3 cells but the header has 2"),
    "quote.csv": (CSV + 'Why?,"so\nNext?,1\n', "line 4: a double quote is out of place or never closed"),
    "twice.csv": ("question,answer,answer\na,b,c\n", "two columns are named 'answer'"),
    "empty.csv": ("", "holds no tasks"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-12], "gzip file is truncated"),
    "cut.parquet": (parquet(ROWS)[:-20], "Parquet file is truncated"),
    "pointer.parquet": ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "sheet.xlsx": (b"PK\3\4", "damaged or has a password"),
    "sheet.xls": (b"\xd0\xcf", "Save it as .xlsx or CSV"),
    "renamed.csv": (b"PK\3\4\x14\0\0\0\x08", "binary file"),
    "noise.csv": (bytes(range(256)), "binary file"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_its_cause(save, name):
    content, message = BAD_FILES[name]
    with pytest.raises(InputError, match=message):
        read_tasks(save(name, content))


def test_input_past_a_limit_is_refused(save):
    with pytest.raises(InputError, match="line 3: the line is past the limit of 16 million"):
        read_tasks(save("long.jsonl", JSONL + "x" * 16_000_001))
    with pytest.raises(InputError, match="expands past the limit"):
        read_tasks(save("bomb.jsonl.gz", gzip.compress((b" " * 99_999 + b"\n") * 10) * 5000))


def test_a_missing_source_is_named(tmp_path):
    for source, message in ((tmp_path / "a.csv", "a.csv: no such file"), (None, "path"), ("hf:", "form is")):
        with pytest.raises(InputError, match=message):
            read_tasks(source)


def test_published_files(public_data):
    squad = read_tasks(public_data / "corpus" / "xquad_en.json", optional=["passage"])
    assert all(task["answer"][0] in task["passage"] for task in squad)
    math = read_tasks(public_data / "math" / "math500_200.jsonl")
    assert len(math) == 200
    assert all(task["answer"] == task.row["answer"] for task in math)
