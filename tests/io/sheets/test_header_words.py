"""Headers are split into the same words however their accents are stored."""

import unicodedata

import pytest

from standwise.io.sheets.names import words_of


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_an_accent_does_not_end_a_word(form):
    header = unicodedata.normalize(form, "Počet_stromů (Stückzahl)")
    assert words_of(header) == ["pocet", "stromu", "stuckzahl"]
