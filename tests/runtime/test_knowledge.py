import json

DOCUMENTS = {
    "en": "Invoices are cancelled by the shipping policies.",
    "de": "Die Rechnungen zeigen Umsätze.",
    "ko": "매출은 할인 후 순액의 합계입니다.",
    "ja": "売上高は税抜きです。",
}


async def test_word_forms_match(shop, ann):
    await shop.publish({f"shop/knowledge/{name}.md": text for name, text in DOCUMENTS.items()})
    forms = {
        "en": ["invoice", "Cancelling", "policy"],
        "de": ["Rechnung", "umsatz"],
        "ko": ["매출이", "순액"],
    }
    for name, queries in (forms | {"ja": ["売上"]}).items():
        for query in queries:
            assert await ann.sources(query) == [f"knowledge/{name}.md"], query


async def test_a_passage_has_its_headings_and_line(shop, ann):
    text = "---\ntitle: Guide\n---\n# Freight\n\nShips.\n\n## Air\n\nPlanes.\n"
    await shop.publish({"shop/knowledge/deep/guide.md": text})
    assert (await ann.data("search_knowledge", query="plane"))["items"] == [
        {
            "source": "knowledge/deep/guide.md",
            "heading": "Guide > Freight > Air",
            "line": 10,
            "text": "Planes.",
        }
    ]


async def test_labels_of_tables_and_columns_are_found(ann):
    assert await ann.sources("purchase") == await ann.sources("articles") == ["table:ORDERS"]


async def test_hidden_documents_neither_take_places_nor_sway_ranks(shop, ann, bob):
    await shop.publish({"shop/knowledge/a.md": "apple apple", "shop/knowledge/b.md": "pear"})
    before = await ann.sources("apple pear", max_results=2)
    await shop.publish(
        {"shop/knowledge/h.md": "---\naccess_tags: finance\n---\n" + "# H\napple apple\n" * 60}
    )
    assert await ann.sources("apple pear", max_results=2) == before == ["knowledge/a.md", "knowledge/b.md"]
    assert await bob.sources("apple pear", max_results=1) == ["knowledge/b.md"]


async def test_rare_words_lead_and_common_ones_fill_the_places(shop, ann):
    await shop.publish({"shop/knowledge/a.md": "# H\ncommon\n" * 2000, "shop/knowledge/b.md": "rare scarce"})
    assert await ann.sources("common rare scarce", max_results=2) == ["knowledge/b.md", "knowledge/a.md"]


async def test_a_query_is_words_and_never_syntax(ann):
    assert await ann.sources('NOT "parcels* (NEAR text:') == ["knowledge/returns.md"]
    assert await ann.code("search_knowledge", query="?!") == "INVALID_ARGUMENT"


async def test_passages_are_cut_to_fit_a_reply(shop, ann):
    await shop.publish({"shop/knowledge/long.md": "매출 " * 30_000})
    reply = await ann.reply("search_knowledge", query="매출", max_results=50)
    assert len(json.dumps(reply, ensure_ascii=False).encode()) < 60_000
    assert not reply["data"]["complete"]
