from datetime import date

from quittance import Money, NumberSeries, Terms
from quittance.dunning import reminder_level
from quittance.payments import Payment, instalments, outstanding


def test_the_total_is_net_plus_tax(invoice):
    assert invoice.total == Money.of("79.18", "EUR")


def test_end_of_month_terms_count_from_the_last_day():
    assert Terms(10, end_of_month=True).due(date(2026, 3, 2)) == date(2026, 4, 10)


def test_numbers_count_up():
    series = NumberSeries("INV", 2026)
    assert [series.take(), series.take()] == ["INV-2026-00001", "INV-2026-00002"]


def test_a_payment_lowers_what_is_outstanding(invoice):
    payment = Payment(invoice.number, Money.of(50, "EUR"), date(2026, 3, 9))
    assert outstanding(invoice, [payment]) == Money.of("29.18", "EUR")


def test_instalments_cover_the_total(invoice):
    assert [part.minor for part in instalments(invoice, 3)] == [2640, 2639, 2639]


def test_reminders_follow_the_schedule(invoice):
    assert reminder_level(invoice, [1, 2, 100], today=date(2026, 4, 20)) == 2
