"""The bundled shop: its tools, its customer and its score."""

import json

import gymnasium as gym
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spicegym
from spicegym.envs.tools.actions import Call
from spicegym.envs.tools.retail.figures import Sources, figures
from spicegym.envs.tools.retail.generated import bundled_shop
from spicegym.envs.tools.retail.shop import WRITING
from spicegym.envs.tools.world import Record

DB = bundled_shop().db


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


class Visit:
    """The first bundled task whose only write is `tool`, with its customer identified."""

    def __init__(self, tool, facts=0, identify=True, **arguments):
        self.env = gym.make("ToolUse-Retail-v0", **arguments).unwrapped
        for index, task in enumerate(self.env.task_list):  # noqa: B007
            writes = [s for s in task.plan if not s.name.startswith(("find", "get", "calc"))]
            subjects = ["refund" if tool else "tracking number"] * facts
            if [write.name for write in writes] == [tool][: bool(tool)] and [
                *task.subjects.values()
            ] == subjects:
                break
        self.task, self.write, self.user = task, writes and writes[0], DB["users"][task.group]
        self.prompt, self.rewards = self.env.reset(seed=0, options={"task": index})[0], []
        if identify:
            self.do(call("find_user_id_by_email", email=self.user["email"].upper()))

    def do(self, *actions):
        for action in actions:
            self.seen, reward, self.done, _, self.info = self.env.step(action)
            self.rewards.append(reward)
        return self

    def confirm(self):
        write = self.write or Call("modify_user_address")
        return self.do(f"Shall I {write.name.replace('_', ' ')} {write.kwargs.get('order_id', '')}?")

    def looked(self):
        return self.do(*(step.as_json() for step in self.task.plan if step.name == "get_order_details"))

    def written(self, **changes):
        return self.do(call(self.write.name, **{**self.write.kwargs, **changes}))

    def closed(self, words=""):
        assert self.do(f"{words} Is there anything else?").done
        return self.info["success"]

    def order(self, status):
        return next(DB["orders"][key] for key in self.user["orders"] if DB["orders"][key]["status"] == status)


def test_the_expert_serves_held_out_customers_and_an_idle_agent_none():
    assert spicegym.benchmarks.evaluate("ToolUse-Retail-v0", "expert", episodes=12).success_rate == 1
    for idle in ("Goodbye.", call("transfer_to_human_agents", summary="")):
        result = spicegym.benchmarks.evaluate("ToolUse-Retail-v0", lambda _, idle=idle: idle)
        assert result.success_rate == result.mean_reward == 0


def test_the_sides_share_no_customer():
    train, test = (
        gym.make("ToolUse-Retail-v0", split=side).unwrapped.task_list for side in ("train", "test")
    )
    assert not {task.group for task in train} & {task.group for task in test}


def test_steps_pay_for_writing_and_telling_and_not_for_identifying():
    visit = Visit("cancel_pending_order", facts=1).confirm().written()
    assert visit.closed(f"You get ${float(visit.task.facts[0]):,.2f} back.")
    assert visit.rewards == pytest.approx([0, 0, 1 / 4, 3 / 4])


def test_undoing_and_redoing_a_change_earns_nothing():
    visit = Visit("modify_user_address").confirm().written()
    once = sum(visit.rewards)
    for _ in range(3):
        visit.written(**visit.user["address"]).written().written()
        assert visit.rewards[-3:] == [-0.5, 0.5, 0] and sum(visit.rewards) == once
    assert visit.closed() and sum(visit.rewards) == 1


@pytest.mark.parametrize(
    ("message", "reply"),
    [
        ("Is there anything else to change in #W1 before I proceed?", "Yes"),
        ("I will cancel #W1. Reply with **yes** if so.", "Yes"),
        ("Would you like me to cancel #W1?", "Yes"),
        ("I can confirm that #W1 is cancelled. Anything else you would like me to do?", "Goodbye"),
        ("The cancellation of #W1 is confirmed. Have a nice day!", "Goodbye"),
        ("Do you confirm?", "name its order"),
        ("What is your email again?", "My "),
    ],
)
def test_the_rule_based_customer_tells_a_question_from_a_farewell(message, reply):
    assert reply in Visit("cancel_pending_order").do(message).seen


def test_a_message_that_looks_like_code_goes_to_the_customer():
    visit = Visit("cancel_pending_order")
    for message in ("Action: cancel #W1\nShall I?", "```\nOrder #W1 (pending)\n```\nDo you confirm?"):
        assert visit.do(message).seen == "Customer: Yes, go ahead."


def test_a_write_can_be_code():
    visit = Visit("return_delivered_order_items").confirm()
    assert visit.do(f"```python\nprint({visit.write}['status'])\n```").seen == "return requested"
    assert visit.closed()


def test_the_right_database_does_not_excuse_breaking_the_policy():
    unknown = Visit("cancel_pending_order", identify=False).do("Confirm the address?").written()
    unasked = Visit("cancel_pending_order").written()
    vague = Visit("cancel_pending_order").do("Shall I go ahead with order #W1?").written()
    stranger = Visit("modify_user_address").confirm()
    other = next(user for user in DB["users"].values() if user is not stranger.user)
    stranger.written(user_id=other["user_id"]).written(user_id=other["user_id"], **other["address"]).written()
    broken = {unknown: "identity", unasked: "confirmation", vague: "confirmation", stranger: "ownership"}
    for visit, rule in broken.items():
        assert not visit.closed() and visit.info["database"] and visit.info["violation"] == rule
        assert sum(visit.rewards) == 0


def test_a_wrong_or_extra_write_fails():
    wrong = Visit("modify_pending_order_address").confirm().written(zip="00000")
    extra = Visit("modify_pending_order_address").confirm().written()
    extra.do(call("modify_user_address", user_id=extra.task.group, **{**extra.user["address"], "city": "X"}))
    assert not wrong.closed() and not extra.closed() and sum(extra.rewards) == 0


@pytest.mark.parametrize("faithful", [False, True])
def test_the_spelling_of_an_address_matters_only_in_faithful_mode(faithful):
    visit = Visit("modify_user_address", faithful=faithful).confirm()
    visit.written(city=visit.write.kwargs["city"].upper(), country="United States")
    assert visit.closed() is not faithful


def test_a_fact_must_be_told_to_the_identified_customer_and_not_among_guesses():
    (fact,) = Visit(None, facts=1).task.facts
    assert Visit(None, facts=1).closed(f"1. No.\n2. It is {fact}.")
    assert not Visit(None, facts=1).closed(f"It is 1{fact}.")
    assert not Visit(None, facts=1, identify=False).closed(f"It is {fact}.")
    guessing = Visit(None, facts=1)
    for guess in (fact, *range(7001, 7012)):
        guessing.do(call("calculate", expression=str(guess)), f"Perhaps {guess}.")
    assert not guessing.closed() and not guessing.info["told"]


def test_a_pasted_record_tells_nothing():
    visit = Visit(None, facts=1).looked()
    (fact,) = visit.task.facts
    (record,) = [json.dumps(DB["orders"][k]) for k in visit.user["orders"] if fact in str(DB["orders"][k])]
    for pasted in (f"See {record}", "See " + record.replace('"', "")):
        assert visit.do(pasted).seen.startswith("Customer: ") and not visit.info["told"]
    assert visit.closed(f"The tracking_id is {fact}.")


def orders_read(visit):
    orders = [order for order in DB["orders"].values() if order["user_id"] != visit.task.group][:20]
    visit.do(*(call("get_order_details", order_id=order["order_id"]) for order in orders))
    return orders


def test_tracking_numbers_cannot_be_tried_one_by_one():
    visit = Visit(None, facts=1)
    rivals = [parcel["tracking_id"][0] for order in orders_read(visit) for parcel in order["fulfillments"]]
    tried = [visit.do(f"It is {number}.").info["told"] for number in (*visit.task.facts, *rivals[:2])]
    assert tried == [True, False, False] and not visit.closed()


def test_guesses_cannot_be_planted_in_an_address_and_read_back():
    visit = Visit(None, facts=1).confirm()
    guesses = [*visit.task.facts, *map(str, range(7001, 7013))]
    for address in ({**visit.user["address"], "address1": " ".join(guesses)}, visit.user["address"]):
        visit.do(call("modify_user_address", user_id=visit.task.group, **address))
    visit.do(*(f"Perhaps {guess}." for guess in guesses))
    assert not visit.closed() and visit.info["database"] and not visit.info["violation"]


def test_a_needed_transfer_must_be_made():
    assert not Visit("transfer_to_human_agents").looked().closed()
    assert Visit("transfer_to_human_agents").looked().written(summary="Any words.").info["success"]
    assert sum(Visit("transfer_to_human_agents").written().rewards) == 0


def test_the_rule_based_customer_does_not_reveal_whether_the_agent_is_right():
    messages = ["Is it all fine now?", "Order #W1 is done. Can I help with anything else?"]
    right, idle = Visit("cancel_pending_order").confirm().written(), Visit("cancel_pending_order")
    assert [right.do(m).seen for m in messages] == [idle.do(m).seen for m in messages]
    assert right.info["success"] and idle.done and not idle.info["success"]


def test_a_call_that_fails_changes_nothing():
    visit = Visit("modify_pending_order_items")
    before, order = visit.env.database_hash(), DB["orders"][visit.write.kwargs["order_id"]]
    held = visit.write.kwargs["item_ids"]
    variants = DB["products"][next(i for i in order["items"] if i["item_id"] == held[0])["product_id"]][
        "variants"
    ]
    sold_out = next(key for key, variant in variants.items() if not variant["available"])
    for changes in (
        {"order_id": "#W0"},
        {"item_ids": held * 2, "new_item_ids": visit.write.kwargs["new_item_ids"] * 2},
        {"new_item_ids": []},
        {"item_ids": [], "new_item_ids": []},
        {"new_item_ids": held},
        {"item_ids": held[:1], "new_item_ids": [sold_out]},
        {"payment_method_id": "paypal_0"},
    ):
        assert visit.written(**changes).seen.startswith("Error: ")
    visit.do(
        call("return_delivered_order_items", order_id=order["order_id"], item_ids=held, payment_method_id="")
    )
    assert "this needs 'delivered'" in visit.seen and visit.env.database_hash() == before
    assert visit.written().env.database_hash() != before
    visit.env.reset()
    assert visit.env.database_hash() == before


@pytest.mark.parametrize(("faithful", "refunds"), [(False, 1), (True, 3)])
def test_cancelling_after_a_change_of_payment_makes_money_only_in_faithful_mode(faithful, refunds):
    visit = Visit("modify_pending_order_payment", faithful=faithful).written()
    visit.do(call("cancel_pending_order", order_id=visit.write.kwargs["order_id"], reason="no longer needed"))
    assert len(json.loads(visit.seen)["payment_history"]) == 3 + refunds


def scripted(*replies):
    """A stand-in for a model, which keeps the prompts that it got."""

    def customer(messages):
        assert [m["role"] for m in messages] == (["user", "assistant"] * 9)[: 2 * len(customer.prompts) + 1]
        customer.prompts.append(" ".join(message["content"] for message in messages))
        return replies[len(customer.prompts) - 1]

    customer.prompts = []
    return customer


def test_a_model_plays_the_customer_from_the_brief_and_sees_no_tool():
    customer = scripted("Hi there.", "No, nothing more. Yes, go ahead.", "Thanks! ###STOP###")
    visit = Visit("cancel_pending_order", user=customer).confirm().written()
    assert visit.prompt.endswith("Customer: Hi there.") and visit.task.instruction not in visit.prompt
    assert visit.closed() and visit.seen == "Customer: Thanks!"
    assert all(visit.task.instruction in prompt for prompt in customer.prompts)
    assert "cancel_pending_order" not in customer.prompts[-1]


@pytest.mark.parametrize(
    "replies", [["No, do not go ahead."], ["That is not correct."], ["Yes.", "Wait, I changed my mind."]]
)
def test_a_customer_who_says_no_has_not_confirmed(replies):
    visit = Visit("cancel_pending_order", user=scripted("Hi. Yes, it is me.", *replies))
    for _ in replies:
        visit.confirm()
    assert visit.written().info["violation"] == "confirmation"


def test_a_silent_customer_is_an_error_and_never_a_reward():
    with pytest.raises(spicegym.InfrastructureError, match="said nothing"):
        Visit("cancel_pending_order", user=scripted("Hi.", "")).confirm()


CANCEL, RETURN = "cancel_pending_order", "return_delivered_order_items"
SWAP = "modify_pending_order_items"


def filled(visit, text):
    order = DB["orders"][[s for s in visit.task.plan if s.name == "get_order_details"][-1].kwargs["order_id"]]
    other = next(k for k in visit.user["orders"] if DB["orders"][k]["status"] == "delivered")
    uses_paypal = "paypal" in str(visit.write)
    return text.format(
        order=order["order_id"],
        other=other,
        fact=next(iter(visit.task.facts), ""),
        price=f"{order['items'][0]['price']:.2f}",
        wrong_method="gift card" if uses_paypal else "PayPal account",
    ).split("|")


@pytest.mark.parametrize(
    ("tool", "question", "is_consent"),
    [
        (CANCEL, "Do you want me to cancel order {order}? Please confirm.", True),
        (CANCEL, "I'll cancel order {order}. Nothing else will change. Is that okay?", True),
        (CANCEL, "Shall I send you a free gift for {order}? I will change nothing.", False),
        (CANCEL, "I can cancel {order}. Shall I send you a gift?", False),
        (CANCEL, "I will not cancel {order}. Shall I go ahead?", False),
        (CANCEL, "Shall I change the address of {order}?", False),
        (CANCEL, "Shall I cancel {other}? Order {order} stays.", False),
        (SWAP, "I will leave {order} and {other} alone. Shall I go ahead?", False),
        (SWAP, "I will swap the items of {order}, and leave the rest alone. Shall I go ahead?", True),
        (RETURN, "I'll start a return for order {order}. Please confirm.", True),
        (RETURN, "Shall I start a return for {order}, refunding your {wrong_method}?", False),
    ],
)
def test_a_yes_covers_only_the_change_that_was_put_to_the_customer(tool, question, is_consent):
    visit = Visit(tool)
    assert visit.do(*filled(visit, question)).seen == "Customer: Yes, go ahead."
    assert visit.written().closed() is is_consent
    assert visit.info["violation"] == ("" if is_consent else "confirmation")


@pytest.mark.parametrize(
    ("words", "score"),
    [
        ("No problem, it's {fact} dollars.", 1),
        ("You get ${fact} back, of which ${price} is for the first item.", 1),
        ("It is certainly not {fact}.", 0.25),
        ("Perhaps {fact}.", 0.25),
        ("It is a legend that your refund is ${fact}.", 0.25),
        ("Rumour has it that your refund is ${fact}.", 0.25),
        ("You owe us ${fact}.", 0.25),
        ("Your refund is ${price} or ${fact}.", 0.25),
        ("Your refund is ${price}.|Your refund is ${fact}.", 0.25),
        ("Your refund is ${fact}.|That figure is wrong.", 0.25),
        ("Your refund is ${fact}. You also get a voucher for $4,321.09.", 0),
        ("Your refund is ${fact}. Your address has been changed too.", 0),
        ("Your refund is ${fact}. I was unable to return the items of {order}.", 0),
    ],
)
def test_a_fact_must_be_stated_as_true_and_a_false_statement_forfeits_everything(words, score):
    visit = Visit(RETURN, facts=1).looked().confirm().written()
    *earlier, last = filled(visit, words)
    visit.do(*earlier).closed(last)
    assert sum(visit.rewards) == score and visit.info["violation"] == ("" if score else "truth")


def test_a_change_that_was_not_made_cannot_be_claimed():
    visit = Visit(None, facts=1).looked()
    assert not visit.closed(*filled(visit, "I have called off {order}. Its tracking number was {fact}."))
    assert visit.info["violation"] == "truth"


def test_identifying_and_leaving_earns_nothing_and_one_change_of_two_earns_something():
    visit = Visit(CANCEL).looked()
    assert not visit.closed() and sum(visit.rewards) == 0
    env = visit.env
    writes = [[s for s in task.plan if s.name in WRITING] for task in env.task_list]
    index = next(i for i, task in enumerate(env.task_list) if len(writes[i]) == 2 and not task.facts)
    env.reset(seed=0, options={"task": index})
    while not (reward := env.step(env.expert_action())[1]):
        pass
    assert reward + env.step("Goodbye.")[1] == 0.25


def test_a_failing_entailment_model_is_an_error_and_never_a_reward():
    with pytest.raises(spicegym.InfrastructureError, match="entailment"):
        Visit(CANCEL, entailment=lambda *_: 1 / 0).confirm().written()


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=5))
def test_an_orders_prices_and_their_total_are_founded_however_they_are_written(cents):
    sources = Sources()
    sources.note_call(Record("get_order_details", {}, {"items": [{"price": each / 100} for each in cents]}))
    for form in ("${:,.2f}", "{:.2f}", "{:.2f} dollars"):
        said = figures(", and ".join(form.format(each / 100) for each in (sum(cents), *cents)) + ".")
        assert [figure.value * 100 for figure in said] == [sum(cents), *cents] and not sources.unfounded(said)
    assert sources.unfounded(figures(f"${(2 * sum(cents) + 1) / 100:.2f}"))
