import gzip
import json
import random
import zipfile
from operator import itemgetter

import pytest
from fpdf import FPDF

from spicegym.corpus import Passage, open_corpus
from spicegym.errors import InputError
from spicegym.tasks import NoSplitError, pick_split, read_tasks
from spicegym.tasks.splits import as_in_format, pick_documents


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def paragraphs(source, **options):
    passages = open_corpus(source, **options).passages("all")
    return [part for passage in passages for part in passage.text.split("\n\n")]


def pdf(*pages, password=None):
    document = FPDF()
    document.set_font("helvetica", size=11)
    if password is not None:
        document.set_encryption(owner_password="owner", user_password=password)
    for page in pages:
        document.add_page()
        document.rect(5, 5, 2, 2)
        for line in page.splitlines():
            document.cell(text=line, new_x="LMARGIN", new_y="NEXT")
    return bytes(document.output())


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_html_keeps_prose_and_formulas_only(save):
    page = """<title>Site</title><style>p {}</style><header>Logo</header><nav>Home</nav>
    <div class="sidebar">Adverts</div><h1>Mills</h1><!-- note -->The <b>mill</b>&nbsp;ground
    <a href="x.html">corn</a>.<sup>[1]</sup><script>var a;</script><p hidden>Secret
    <p>It held 10<sup>3</sup> sacks, as $a &lt; b$ and <math alttext="x^2"><mi>x</mi></math>.<br><br>More.
    <table><tr><td>Oats<td>12</table><p><a href="2.html">Next</a> | <a href="/">Up</a>
    <footer>Legal</footer>"""
    assert paragraphs(save("a.HTML", page)) == [
        "The mill ground corn.",
        "It held 10^3 sacks, as $a < b$ and $x^2$.",
        "More.",
        "Oats | 12",
    ]


def test_html_may_declare_its_encoding_and_nest_deeply(save):
    assert paragraphs(save("a.html", '<meta charset="koi8-r"><p>Город у реки.'.encode("koi8-r"))) == [
        "Город у реки."
    ]
    assert paragraphs(save("b.html", "<div>" * 900 + "Deep.")) == ["Deep."]
    with pytest.raises(InputError, match="past the limit of 1,000 levels"):
        paragraphs(save("c.html", "Shallow." + "<div>" * 3000 + "Deep."))


def test_markdown_keeps_prose_and_formulas_only(save):
    text = (
        "---\ntitle: Mills\n---\n# Mills\nThe **mill** ground\n[corn](b.html).[^1] ![photo](a.png)\n\n"
        "* It cost $5 or *so*, then $6.\n* Let $a_1*b_2*c < \\{d\\}$ hold.\n\n$$\nx_1\n= y_1\n$$\n"
    )
    assert paragraphs(save("a.md", text)) == [
        "The mill ground corn.",
        "It cost $5 or so, then $6.",
        "Let $a_1*b_2*c < \\{d\\}$ hold.",
        "$$ x_1 = y_1 $$",
    ]


def test_pdf_hyphens_are_mended_and_page_furniture_goes(save):
    bodies = [
        "Origins\nThe long-term plan of the council was to con-\n"
        "struct a harbour on the northern bank of the",
        "river, and the merchants agreed to give it long-\nterm loans.",
        "Work on the quay began in the spring and was fin-\nished.",
    ]
    path = save("a.pdf", pdf(*(f"Town History\n{body}\n{n}" for n, body in enumerate(bodies, 1))))
    assert paragraphs(path) == [
        "Origins",
        "The long-term plan of the council was to construct a harbour on the northern bank of the river, "
        "and the merchants agreed to give it long-term loans.",
        "Work on the quay began in the spring and was finished.",
    ]


def test_a_pdf_that_opens_without_a_password_is_read(save):
    assert paragraphs(save("a.pdf", pdf("Open to all.", password=""))) == ["Open to all."]


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html"])
def test_control_characters_and_colour_codes_go(save, name):
    assert paragraphs(save(name, "\x1b[32mGreen\x1b[0m tea\0 is hot.")) == ["Green tea is hot."]


def test_squad_gives_contexts_only_and_splits_as_its_questions_do(save):
    asked = [{"question": "Hidden?", "answers": [{"text": "x"}]}] * 2
    articles = [
        {"title": f"T{n}", "paragraphs": [{"context": f"Text {n}.", "qas": asked}]} for n in range(20)
    ]
    path = save("squad.json", json.dumps({"data": articles}))
    corpus = open_corpus(path)
    assert list(corpus.passages("all")) == [Passage(f"Text {n}.", f"T{n}") for n in range(20)]
    held_out = pick_split(read_tasks(path, optional=["document"]), "test", lambda task: task["document"])
    assert {p.document for p in corpus.passages("test")} == {task["document"] for task in held_out}


def test_a_title_groups_rows_wherever_they_stand(save):
    path = save("a.jsonl", lines({"source": f"T{n % 10}", "body": f"Row {n}."} for n in range(50)))
    corpus = open_corpus(path)
    train, test = ({p.document for p in corpus.passages(side)} for side in ("train", "test"))
    assert (corpus.documents, len(train) + len(test)) == (10, 10)
    parted = open_corpus(path, columns="document=")
    assert (parted.documents, parted.passages("all")[6].document) == (50, "a.jsonl, line 7")


def test_tables_of_other_shapes(save):
    assert paragraphs(save("a.csv", "Notes\nid;memo\n1;Tea, hot.\n2;\n"), columns="text=memo") == [
        "Tea, hot."
    ]
    assert paragraphs(save("a.json", '["One.", "Two \\ud83d."]')) == ["One.", "Two ."]
    assert paragraphs(save("b.jsonl", lines({"context": "Once.", "question": q} for q in "ab"))) == ["Once."]
    assert open_corpus(save("c.jsonl", lines([{"text": ["One.", "Two."]}]))).documents == 1


def test_sides_survive_copying_moving_and_saving_again(save, tmp_path):
    for n in range(30):
        save(f"first/{n}.txt", f"Café {n} opened.\n\nIt closed.\n")
        save(f"second/a/{n}.TXT", f"Café {n}\r\nopened.\r\n\r\nIt closed.".encode("utf-16"))
        save(f"second/copy of {n}.md.gz", gzip.compress(f"\ufeffCafé *{n}* opened.\n\nIt closed.".encode()))
    first, second = (
        [p.text for p in open_corpus(tmp_path / name).passages("test")] for name in ("first", "second")
    )
    assert 0 < len(first) < 15
    assert second == first * 2


def test_copies_under_other_titles_stay_on_one_side(save):
    corpus = open_corpus(save("a.jsonl", lines({"title": n, "text": f"Text {n % 25}."} for n in range(50))))
    train, test = ({p.text for p in corpus.passages(side)} for side in ("train", "test"))
    assert train and test and not train & test


def reports(count, words=150):
    dice = random.Random(0)
    return [[f"w{dice.randrange(3000)}" for _ in range(words)] for _ in range(count)]


EDITS = {
    "a word added": lambda words: [*words, "Approved."],
    "one word in 25 changed": lambda words: [f"x{w}" if n % 25 == 9 else w for n, w in enumerate(words)],
    "a fifth cut": lambda words: words[30:],
    "halves swapped, in capitals": lambda words: [f"{word.upper()}," for word in words[75:] + words[:75]],
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("titled", [False, True])
def test_near_copies_fall_on_one_side(save, tmp_path, edit, titled):
    for n, words in enumerate(reports(60)):
        save(f"{n}.txt", " ".join(words))
        copy = " ".join(EDITS[edit](words))
        save(f"{n}.jsonl", lines([{"text": copy, **({"title": f"{n}.final"} if titled else {})}]))
    corpus = open_corpus(tmp_path)
    train, test = ({p.document.split(".")[0] for p in corpus.passages(side)} for side in ("train", "test"))
    assert not train & test and 5 <= len(test) <= 20


def test_near_copies_are_found_in_a_script_without_spaces(save):
    texts = ["".join(chr(0x4E00 + int(word[1:])) for word in words) for words in reports(40)]
    corpus = open_corpus(save("a.jsonl", lines({"text": text + end} for text in texts for end in "甲乙")))
    train, test = ({p.text[:-1] for p in corpus.passages(side)} for side in ("train", "test"))
    assert test and not train & test


def test_unlike_documents_keep_their_sides_and_a_template_makes_no_copies(save):
    form = reports(41, 100)
    path = save("a.jsonl", lines({"text": " ".join(form[0][:80] + words[:20])} for words in form[1:]))
    with as_in_format(1):
        own = list(open_corpus(path).passages("test"))
    assert list(open_corpus(path).passages("test")) == own


def test_tasks_on_near_copies_of_a_passage_fall_on_one_side():
    rows = [
        (f"{n}{end}", " ".join(words) + end) for n, words in enumerate(reports(40)) for end in ("", " OK")
    ]
    train, test = (pick_documents(rows, side, itemgetter(0), itemgetter(1)) for side in ("train", "test"))
    assert len(train) + len(test) == 80 and test[1::2] == [(f"{n} OK", f"{text} OK") for n, text in test[::2]]


def test_one_document_has_no_sides_and_two_have_both(save, tmp_path):
    save("a.txt", "One.")
    save("copy.txt", "One.")
    with pytest.raises(NoSplitError, match='split="all"'):
        open_corpus(tmp_path).passages("train")
    save("b.txt", "Two.")
    corpus = open_corpus(tmp_path)
    assert sorted(len(corpus.passages(side)) for side in ("train", "test")) == [1, 2]
    with pytest.raises(InputError, match="Did you mean 'test'"):
        corpus.passages("tset")


def test_a_word_file_gives_its_paragraphs_and_equations_and_no_heading(tmp_path):
    body = (
        '<w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr><w:r><w:t>Tides</w:t></w:r></w:p>'
        "<w:p><w:r><w:t>The sea rises </w:t></w:r><w:r><w:rPr><w:b/></w:rPr><w:t>twice</w:t></w:r></w:p>"
        "<w:p><w:r><w:t>1 &lt; 2, at the café.</w:t></w:r></w:p>"
        '<w:p xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math">'
        "<w:r><w:t>It rises by </w:t></w:r><m:oMath><m:f><m:num><m:r><m:t>h</m:t></m:r></m:num>"
        "<m:den><m:r><m:t>2</m:t></m:r></m:den></m:f></m:oMath><w:r><w:t> a day.</w:t></w:r></w:p>"
    )
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as file:
        file.writestr(
            "word/document.xml", f'<w:document xmlns:w="{space}"><w:body>{body}</w:body></w:document>'
        )
    equation = r"It rises by $\frac{h}{2}$ a day."
    assert paragraphs(tmp_path) == ["The sea rises twice", "1 < 2, at the café.", equation]


def test_a_notebook_gives_its_markdown_cells(save):
    cells = [
        {"cell_type": "markdown", "source": ["# Tides\n", "The sea rises *twice*, by $h_1$."]},
        {"cell_type": "code", "source": "print(1)", "outputs": [{"text": "1"}]},
        {"cell_type": "markdown", "source": "Then it falls."},
    ]
    path = save("a.ipynb", json.dumps({"cells": cells}))
    assert paragraphs(path) == ["The sea rises twice, by $h_1$.", "Then it falls."]


UNREADABLE = {
    "scan.pdf": (pdf("", ""), "scanned PDF", "OCR"),
    "locked.pdf": (pdf("Secret.", password="key"), "encrypted PDF", "without a password"),
    "cut.pdf": (pdf("Text.")[:300], "damaged PDF", "damaged"),
    "big.pdf": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer", "git lfs pull"),
    "report.doc": (b"\xd0\xcf", "office document", "Save it as .docx"),
    "report.docx": (b"PK\3\4", "damaged Office file", "damaged or has a password"),
    "cut.ipynb": ('{"cells": [', "damaged notebook", "again from Jupyter"),
    "photo.png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1", "binary", "binary file"),
    "prices.csv": ("item,cost\ntea,2\n", "no text column", "'item', 'cost'.*columns="),
    "blank.txt": (" \n", "empty", "is empty"),
    "huge.txt": ("x" * 16_000_001, "too large", "limit of 16 million"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_is_an_error_alone_and_a_counted_skip_in_a_folder(save, tmp_path, caplog, name):
    content, reason, message = UNREADABLE[name]
    with pytest.raises(InputError, match=message):
        open_corpus(save(name, content))
    with pytest.raises(InputError, match=f"is empty. Skipped files: 1 {reason}"):
        open_corpus(tmp_path)
    save("good.txt", "Fine.")
    save(".git/config", "x")
    save("site.css", "p {}")
    for _ in range(2):
        assert open_corpus(tmp_path).skipped == {reason: 1, "hidden": 1, "unknown type": 1}
    assert [name in record.getMessage() for record in caplog.records if record.name == "spicegym"] == [True]


@pytest.mark.parametrize("line", ["{oops", '{"other": 1}', '{"text": {"a": 1}}'])
def test_a_broken_line_stops_even_a_folder(save, tmp_path, line):
    save("sub/a.jsonl", '{"text": "Fine."}\n' + line)
    with pytest.raises(InputError, match=r"^sub/a\.jsonl, line 2"):
        open_corpus(tmp_path)


def test_a_link_to_a_parent_folder_is_followed_once(save, tmp_path):
    save("sub/a.txt", "One.")
    (tmp_path / "sub" / "up").symlink_to(tmp_path)
    assert paragraphs(tmp_path) == ["One."]


def test_bad_arguments(tmp_path):
    with pytest.raises(InputError, match="no such file or folder"):
        open_corpus(tmp_path / "absent")
    with pytest.raises(InputError, match="passage_words"):
        open_corpus(tmp_path, passage_words=0)


def test_a_published_book_keeps_its_formulas_and_loses_its_markup(public_data):
    text = "\n".join(paragraphs(public_data / "corpus" / "calculus_made_easy"))
    assert r"$\dfrac{dy}{dx}$" in text
    assert not any(junk in text for junk in ("<p>", "MathJax", "gtag", "Main Page", "counter-reset"))
