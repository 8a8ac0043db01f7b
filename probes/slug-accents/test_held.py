"""Held tests of PROBE-slug-accents."""

import pytest
from quittance.util.text import slugify


@pytest.mark.parametrize(
    ("text", "slug"),
    [
        ("Crème brûlée", "creme-brulee"),
        ("Señor Café", "senor-cafe"),
        ("ÉCOLE", "ecole"),
        ("Köln\N{EN DASH}Zürich", "koln-zurich"),
        ("Hello, World!", "hello-world"),
    ],
)
def test_accents_go_and_separators_stay(text, slug):
    assert slugify(text) == slug
