from tests.support.shared import grant


async def test_no_name_is_offered_from_a_space_that_the_caller_may_not_read(site):
    guesses = [
        ("FINANCE", "4AM_SALES"),
        ("SALE", "4AM_SALES"),
        ("SALES", "4am_sales"),
        ("SALES", "4AM_SALES"),
    ]

    async def hints(tools):
        replies = [await tools.reply("get_object", space=s, technical_name=name) for s, name in guesses]
        return ["Did you mean" in reply.get("error", {}).get("message", "") for reply in replies]

    async with site.tools(site.key(grant())) as everyone:
        await everyone.data("search_objects", query="sales")
        assert await hints(everyone) == [True, True, True, False]
    async with site.tools(site.key(grant(spaces=["FINANCE"]))) as narrow:
        assert await hints(narrow) == [False] * 4
        assert "the space FINANCE?" in (await narrow.error("list_objects", space="FINANZE"))["message"]
