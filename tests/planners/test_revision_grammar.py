import pytest
from support.gbnf import admits

BUY = "hits = search('lamp')\ncost = price(hits[0].id)\npaid = charge(cost)\nreturn paid"


async def grammar_after(office, plan, *replies):
    agent = office.agent(*replies)
    await agent.execute(plan, repair=True)
    return agent.model.requests[-1].grammar


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("cost = list_price(id=8)", True),
        ("cost = price(id=8)", True),
        ("cost = search(query='lamp')", False),
        ("cost = charge(amount=8)", False),
        ("cost = list_price(id=paid)", False),
        ("paid = charge(amount=8)", False),
    ],
)
async def test_first_the_failed_step_gets_a_tool_of_its_own_kind(office, line, allowed):
    office.faults["price"] = RuntimeError("no such id")
    grammar = await grammar_after(office, BUY)
    assert admits(grammar("").gbnf, f"# Mend\n{line}\n".replace("'", '"')) is allowed
    assert grammar("# Mend\ncost = list_price(id=8)\n") is None


async def test_a_call_that_has_failed_is_taken_back_and_its_tool_left_out(office):
    office.faults["price"] = RuntimeError("no such id")
    again = (await grammar_after(office, BUY))("# Mend\ncost = price(id=7)\n")
    assert again.after == ""
    assert admits(again.gbnf, "# Mend\ncost = list_price(id=7)\n")
    assert not admits(again.gbnf, "# Mend\ncost = price(id=8)\n")


async def test_an_empty_result_sends_its_source_back(office):
    grammar = await grammar_after(office, BUY.replace("lamp", "tall lamp"))
    assert admits(grammar("").gbnf, '# Mend\nhits = search(query="lamp")\n')


async def test_a_result_of_the_wrong_form_is_extracted_first(office):
    grammar = await grammar_after(office, "text = quote(1)\npaid = charge(text)")
    asking = 'paid_amount = think("What is the amount?", data=[text], returns=float)'
    assert admits(
        grammar("").gbnf, patch := f"# Mend\n{asking}\npaid = charge(amount=paid_amount)\n"
    )
    assert grammar(patch) is None


async def test_a_write_is_not_swapped_for_one_of_another_kind(office):
    office.faults["charge"] = RuntimeError("closed")
    grammar = await grammar_after(office, "paid = charge(1)")
    assert not admits(grammar("").gbnf, '# Mend\npaid = note(text="paid")\n')


async def test_after_two_patches_the_remaining_work_is_planned_anew(office):
    office.faults = {"price": RuntimeError("closed"), "list_price": [ValueError(), KeyError()]}
    grammar = await grammar_after(office, BUY, "cost = list_price(1)", "cost = list_price(2)")
    assert admits(grammar("").gbnf, "return hits")


async def test_an_error_that_is_not_about_the_arguments_asks_for_another_tool(office):
    office.faults["price"] = RuntimeError("closed")
    first = (await grammar_after(office, BUY))("").gbnf
    assert admits(first, "# Mend\ncost = list_price(id=8)\n")
    assert not admits(first, "# Mend\ncost = price(id=8)\n")


async def test_a_new_approach_cannot_pass_the_value_that_was_refused(office):
    office.faults["charge"] = [ValueError(n) for n in "abc"]
    grammar = await grammar_after(
        office, "cost = price(2)\npaid = charge(5)", "paid = charge(6)", "paid = charge(7)"
    )
    again = grammar("# Pay\nstep1 = charge(amount=5)\n")
    assert admits(again.gbnf, "# Pay\nstep1 = charge(amount=cost)\n")
    assert not admits(again.gbnf, "# Pay\nstep1 = charge(amount=5)\n")
