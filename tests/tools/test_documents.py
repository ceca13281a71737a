import io
import re

import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from foreplan._util.files import cache_root
from foreplan.documents.formats import READERS
from foreplan.errors import InputError, ToolError
from foreplan.tools import document_tools


@pytest.fixture
def folder(tmp_path):
    docs = tmp_path / "docs"
    (docs / "policies").mkdir(parents=True)
    (docs / "policies/travel.md").write_text(
        "# Travel\n\n## Hotels\n\nUp to 180 euros a night.\n\n## Meals\n\nUp to 40 euros a day.\n"
    )
    (docs / "café.TXT").write_text("Refunds are paid within ten days.", encoding="utf-16")
    (docs / "zh.md").write_text("退款在十天内支付。", encoding="utf-8")
    (tmp_path / "secret.md").write_text("The hotel safe opens with 1234.")
    return docs


async def search(folder, query):
    return await document_tools(folder)[0].invoke({"query": query})


async def test_search_ranks_passages_with_their_headings(folder):
    hits = await search(folder, "How many euros for a hotel?")
    assert hits[0] == {
        "path": "policies/travel.md",
        "heading": "Travel > Hotels",
        "text": "Up to 180 euros a night.",
    }


@pytest.mark.parametrize(
    ("query", "paths"),
    [("refund", ["café.TXT"]), ("退款多久", ["zh.md"]), ('" OR * NEAR(', []), ("", [])],
)
async def test_a_query_is_plain_words_without_operators(folder, query, paths):
    assert [hit["path"] for hit in await search(folder, query)] == paths


async def test_a_long_document_is_searched_in_bounded_passages(folder):
    (folder / "log.txt").write_text("filler " * 5000 + "needle " + "filler " * 5000)
    [hit] = await search(folder, "needle")
    assert "needle" in hit["text"]
    assert len(hit["text"]) <= 700


async def test_nothing_outside_the_folder_can_be_read(folder, caplog):
    (folder / "link.md").symlink_to(folder.parent / "secret.md")
    (folder / "up").symlink_to(folder.parent)
    _, read = document_tools(folder)
    assert (await read.invoke({"path": "./policies/travel.md"})).startswith("# Travel")
    for path in "../secret.md", str(folder.parent / "secret.md"), "link.md", "up/secret.md":
        with pytest.raises(ToolError, match="there is no document"):
            await read.invoke({"path": path})
    assert await search(folder, "safe") == []
    assert "links to a file outside" in caplog.text


async def test_an_unreadable_file_is_named_and_skipped(folder, caplog):
    (folder / "old.txt").write_bytes("déjà".encode("latin-1"))
    assert await search(folder, "refund")
    assert "old.txt, line 1, is not UTF-8" in caplog.text


def test_a_folder_without_documents_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no readable"):
        document_tools(tmp_path)
    with pytest.raises(InputError, match="there is no folder or file"):
        document_tools(tmp_path / "missing")


def pdf(text):
    writer = PdfWriter()
    page = writer.add_blank_page(200, 200)
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    fonts = DictionaryObject({NameObject("/F"): font})
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    content = ContentStream(None, writer)
    content.set_data(f"BT /F 12 Tf ({text}) Tj ET".encode())
    page.replace_contents(content)
    writer.write(saved := io.BytesIO())
    return saved.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "path", "heading"),
    [
        ("a.pdf", pdf("The kiln is hot."), "a.pdf", ""),
        (
            "a.HTML",
            "<meta charset=latin-1><h1>Pots &amp; café</h1><script>kiln()</script>"
            "<p>The <b>kiln</b>\n is hot.".encode("latin-1"),
            "a.HTML",
            "Pots & café",
        ),
        ("a.jsonl", b'broken\n{"Title": "Pots", "text": "The kiln is hot."}', "a.jsonl#2", "Pots"),
    ],
    ids=["pdf", "html", "jsonl"],
)
async def test_each_kind_of_file_is_searched(folder, name, content, path, heading):
    (folder / name).write_bytes(content)
    assert await search(folder, "kiln") == [
        {"path": path, "heading": heading, "text": "The kiln is hot."}
    ]


async def test_a_ligature_in_a_pdf_is_read_as_its_letters(folder):
    (folder / "a.pdf").write_bytes(pdf(r"The kiln \256res at noon."))  # the font's glyph for "fi"
    assert (await search(folder, "kiln"))[0]["text"] == "The kiln fires at noon."


@pytest.mark.parametrize("content", [b"%PDF-1.4 cut short", pdf("")], ids=["damaged", "scan"])
async def test_a_pdf_with_no_text_is_named_each_time(folder, caplog, content):
    (folder / "a.pdf").write_bytes(content)
    for _ in range(2):
        assert await search(folder, "refund")
    assert len(re.findall(r"Skipped a document: .*a\.pdf", caplog.text)) == 2


async def test_the_index_is_cached_and_only_changed_files_are_read(folder, monkeypatch):
    await search(folder, "")
    read = []
    monkeypatch.setitem(
        READERS, ".md", lambda path: [("", read.append(path.name) or path.read_text())]
    )
    (folder / "zh.md").write_text("Now about kilns.")
    (folder / "café.TXT").unlink()
    assert [hit["path"] for hit in await search(folder, "kiln refund 退款")] == ["zh.md"]
    assert read == ["zh.md"]


async def test_a_passage_whose_heading_the_query_names_comes_first(folder):
    (folder / "a.md").write_text(
        "# Ida Moe (architect)\n\nShe came from Bergen. " + "Filler. " * 60
    )
    (folder / "b.md").write_text("# Ida Moe's pupils\n\nWhere was each pupil of Ida Moe born?")
    assert (await search(folder, "Where was Ida Moe born?"))[0]["path"] == "a.md"


async def test_a_damaged_index_is_rebuilt(folder):
    await search(folder, "")
    [index] = (cache_root() / "indexes").iterdir()
    whole = index.read_bytes()
    index.write_bytes(whole[:8192] + b"x" * (len(whole) - 8192))
    assert await search(folder, "refund")


async def test_a_heading_with_nothing_under_it_is_found(folder):
    (folder / "a.txt").write_text("# of kilns: 12")
    assert (await search(folder, "kilns"))[0]["text"] == "of kilns: 12"
