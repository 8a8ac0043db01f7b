from quittance import Money, allocate
from quittance.discount import spread


def test_shares_add_up_to_the_amount():
    assert [share.minor for share in allocate(Money(100, "EUR"), [1, 1, 1])] == [34, 33, 33]


def test_a_discount_follows_the_size_of_each_line():
    nets = spread(Money(100, "EUR"), [Money(3000, "EUR"), Money(1000, "EUR")])
    assert [net.minor for net in nets] == [2925, 975]
