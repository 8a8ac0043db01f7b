import random
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.common.errors import Refused
from harness.store.ledger import Ceilings, Spending
from harness.store.store import open_store

A, B = Ceilings("a", 10, "tier", 15), Ceilings("b", 10, "tier", 15)


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / "store") as store, store.locks.hold("a"):
        yield store


def test_a_claim_needs_room_under_the_run_and_under_the_tier(store):
    assert store.ledger.claim(A, "1", 8, 8) == "claimed"
    assert store.ledger.claim(A, "2", 3, 3) == "no-room"
    assert store.ledger.claim(B, "2", 8, 8) == "no-room"
    assert store.ledger.claim(B, "1", 1, 1) == "taken"
    assert store.ledger.claim(B, "2", 1, 9) == "no-room"
    store.ledger.return_unspent("1")
    assert store.ledger.claim(B, "2", 1, 12) == "claimed"
    assert store.ledger.held("tier") == 10


def test_what_a_dead_run_had_in_flight_stays_spent_and_the_rest_of_its_claim_is_freed(store):
    with store.locks.hold("b"):
        store.ledger.claim(B, "1", 9, 9)
        store.ledger.settle(store.ledger.reserve(B, "1", 2, 2), Spending(0.5, 1.5))
        store.ledger.reserve(B, "1", 3, 3)
    assert store.ledger.claim(A, "1", 10, 10) == "claimed"
    assert store.ledger.spending(run="b") == store.ledger.spending(tier="tier") == Spending(3.5, 4.5)


def test_a_request_gets_what_is_left_and_nothing_of_another_sessions_claim(store):
    store.ledger.claim(A, "1", 2, 2)
    store.ledger.claim(A, "2", 7, 7)
    assert store.ledger.reserve(A, "1", 3.5, 5) is None
    assert store.ledger.reserve(A, "1", 1, 5).usd == 3
    store.ledger.return_unspent("2")
    assert store.ledger.reserve(A, "1", 1, 5).usd == 5


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.floats(0.01, 4), st.floats(0, 1), st.booleans()), max_size=40)
)
def test_no_order_of_requests_takes_the_ledger_past_a_ceiling_or_under_the_bill(tmp_path_factory, steps):
    bill = 0
    with open_store(tmp_path_factory.mktemp("store")) as store, store.locks.hold("a"), store.locks.hold("b"):
        for number, worst, share, settles in steps:
            ceilings, session = (A, B)[number % 2], str(number)
            if store.ledger.claim(ceilings, session, 1, 2) == "no-room":
                continue
            if ticket := store.ledger.reserve(ceilings, session, worst / 2, worst):
                bill += ticket.usd * share
                if settles:
                    store.ledger.settle(ticket, Spending(ticket.usd * share / 2, ticket.usd * share))
            assert store.ledger.spending(run=ceilings.run).at_most_usd <= 10
            assert bill - 1e-7 <= store.ledger.spending().at_most_usd <= 15 - store.ledger.held("tier") + 1e-9


def test_the_ledger_cannot_be_rewritten(store):
    store.ledger.claim(A, "1", 1, 1)
    store.ledger.reserve(A, "1", 1, 1)
    with closing(sqlite3.connect(store.folder / "store.sqlite")) as db:
        for statement in ("DELETE FROM ledger", "UPDATE ledger SET amount = 0"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                db.execute(statement)


def test_a_store_of_a_later_format_is_refused(store):
    with closing(sqlite3.connect(store.folder / "store.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(Refused, match="format 99"), open_store(store.folder):
        pass


@pytest.mark.parametrize(
    ("name", "message"), [("store.sqlite", "not a readable store"), ("work.txt", "other files")]
)
def test_a_folder_that_is_no_store_is_refused_and_left_alone(tmp_path, name, message):
    (tmp_path / name).write_text("someone's work, " * 20)
    with pytest.raises(Refused, match=message), open_store(tmp_path):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["someone's work, " * 20]


def test_a_requests_cover_is_kept_from_every_other_session_and_is_never_spent(tmp_path):
    ceilings = Ceilings("run", 10, "tier", 100)
    with open_store(tmp_path) as store, store.locks.hold("run"):
        ledger = store.ledger
        assert [ledger.claim(ceilings, session) for session in "12"] == ["claimed"] * 2
        first = ledger.reserve(ceilings, "1", 1, 2, 4)
        assert (
            ledger.reserve(ceilings, "2", 1, 2, 4) is None and ledger.reserve(ceilings, "1", 1, 2, 4) is None
        )
        assert ledger.reserve(ceilings, "2", 0.1, 2, 4).usd == 0.5
        assert (ledger.spending().at_most_usd, ledger.held("tier")) == (2.5, 7.5)
        ledger.settle(first, Spending(7, 7))
        ledger.release("2")
        assert (ledger.spending().at_most_usd, ledger.held("tier")) == (7.5, 1)


def test_sums_follow_what_another_process_enters_between_two_readings(tmp_path):
    draw, bills = random.Random(0), {"a": Spending(), "b": Spending()}
    with (
        open_store(tmp_path) as first,
        open_store(tmp_path) as second,
        first.locks.hold("a"),
        second.locks.hold("b"),
    ):
        for number in range(60):
            store, ceilings = draw.choice([(first, A), (second, B)])
            assert store.ledger.claim(ceilings, f"s{number}") == "claimed"
            cost = Spending(1 / 64, draw.choice([1, 2]) / 64)
            store.ledger.settle(store.ledger.reserve(ceilings, f"s{number}", 0.5, 0.5), cost)
            store.ledger.release(f"s{number}")
            bills[ceilings.run] += cost
            reader, run = draw.choice([first, second]).ledger, draw.choice("ab")
            assert reader.spending(run=run) == bills[run]
            assert reader.spending(tier="tier") == bills["a"] + bills["b"]
