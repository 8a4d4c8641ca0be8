import random
import unicodedata

import pyarrow as pa

from entrepot.staging.clean_text import is_tidy


def test_only_columns_that_cleaning_would_leave_alone_are_tidy():
    pick, tidy = random.Random(7), 0
    letters = "aaaaaaaaaaaabéà \t\0\x85\xa0\u0301\u2009\ufeff\u212b"
    for _ in range(3000):
        values = [pick.choice([None, "".join(pick.choices(letters, k=pick.randint(0, 3)))]) for _ in range(4)]
        if is_tidy(pa.array(values, pa.string()).slice(1)):
            tidy += 1
            for value in filter(None, values[1:]):
                assert unicodedata.normalize("NFC", value.strip().strip("\ufeff").replace("\0", "")) == value
    assert tidy > 1000
    assert is_tidy(pa.array(["Chloé Martin", "", None, "x"]))
