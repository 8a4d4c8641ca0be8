"""Searches text for many values at once, as whole words, whatever their letter case, accents and punctuation.

A phrase is a value reduced to its words: "Quorn, Zélda" gives "quorn zelda". The search is a hash join on
words, so its cost hardly grows with the number of values.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import pyarrow as pa

from entrepot.privacy.search import Search
from entrepot.sql import quote, text, union

_WORD = r"\p{Han}|(?:[^\PL\p{Han}]|\pN)+"  # Chinese has no spaces, so each character counts as a word
_MAX_PREFILTER_WORDS = 24  # with more, a LIKE for each costs more than it saves
_BEFORE_ADDRESS = r"(^|[^\pL\pN._+-])"
_AFTER_ADDRESS = r"($|[^\pL\pN.-]|[.-]($|[^\pL\pN]))"


def words_sql(value: str) -> str:
    """Return local SQL for the list of a text's words, in lower case and without accents."""
    folded = f"replace(lower(upper(strip_accents({value}))), 'ß', 'ss')"
    return (
        f"CASE WHEN strlen({value}) = length({value}) THEN regexp_extract_all(lower({value}), '[a-z0-9]+') "
        f"ELSE regexp_extract_all({folded}, {text(_WORD)}) END"
    )


def select_words(texts: str) -> str:
    """Return a subquery with a row for each `_word` of `said`, with its place `_at` among the `_words`."""
    return f"""(
        SELECT *, unnest(_words) AS _word, generate_subscripts(_words, 1) AS _at
        FROM (SELECT *, {words_sql("said")} AS _words FROM {texts}))"""


def store_texts(search: Search, texts: Iterable[str]) -> str:
    """Return a local table with these texts in its column `said`."""
    search.local.register("texts", pa.table({"said": pa.array(set(texts), pa.string())}))
    table = search.temp_table("FROM texts")
    search.local.unregister("texts")
    return table


class Phrases:
    """The values to search for. Their local table has a row for each way of writing one:

    - `phrase`: its words, with a space between.
    - `value`: the phrase of the value as it was stored.
    - `address`: the value in lower case, if it is an e-mail address.
    """

    def __init__(self, search: Search, table: str) -> None:
        self.search, self.table = search, table

    def __bool__(self) -> bool:
        return self.search.count_rows(self.table) > 0

    def select_matches(self, texts: str, *, whole_addresses: bool = True) -> str:
        """Return a subquery of the rows of `texts`, once with each `phrase` and `value` that is in `said`.

        With `whole_addresses`, ann@example.org is not found in jo.ann@example.org.
        """
        pattern = f"{text(_BEFORE_ADDRESS)} || regexp_escape(p.address) || {text(_AFTER_ADDRESS)}"
        is_whole = f"CASE WHEN p.address IS NULL THEN true ELSE regexp_matches(lower(said), {pattern}) END"
        return f"""(
            SELECT DISTINCT w.* EXCLUDE (_words, _word, _at), p.phrase, p.value
            FROM {select_words(texts)} AS w
            JOIN (
                SELECT DISTINCT split_part(phrase, ' ', 1) AS _word, len(string_split(phrase, ' ')) AS size
                FROM {self.table}
            ) AS s USING (_word)
            JOIN {self.table} AS p ON p.phrase = array_to_string(_words[_at : _at + s.size - 1], ' ')
            WHERE {is_whole if whole_addresses else "true"})"""

    def find_in(self, texts: Iterable[str]) -> dict[str, list[str]]:
        """Return those of some texts, such as file names, that hold a value, each with its phrases."""
        matches = self.select_matches(store_texts(self.search, texts), whole_addresses=False)
        return dict(
            self.search.local.execute(f"SELECT said, list(phrase) FROM {matches} GROUP BY 1").fetchall()
        )

    @cached_property
    def _longest_words(self) -> list[str] | None:
        """The longest word of each phrase, or None if there are too many to filter by."""
        if self.search.count_rows(self.table) > _MAX_PREFILTER_WORDS:
            return None
        phrases = self.search.local.execute(f"SELECT phrase FROM {self.table}").fetchall()
        return sorted({max(phrase.split(" "), key=len) for (phrase,) in phrases})

    def _prefilter_sql(self, value: str) -> str:
        """Return a cheap condition, for any engine, that is true of every text that may hold a value.

        Engines disagree on the letter case of anything but ASCII, so all other text passes.
        """
        if self._longest_words is None:
            return f"{value} IS NOT NULL"
        likes = [f"lower({value}) LIKE '%{word}%'" for word in self._longest_words if word.isascii()]
        return f"({' OR '.join([f'bit_length({value}) <> 8 * length({value})', *likes])})"

    def download_candidates(self, table: str, columns: Sequence[str], others: Sequence[str] = ()) -> str:
        """Download, in one scan, the rows of a warehouse table in whose `columns` a value may be.

        The result has those columns as text, and the `others`. It lasts until the transaction ends.
        """
        engine = self.search.engine
        texts = [engine.dialect.cast(quote(column), "text") for column in columns]
        shown = [f"{cast} AS {quote(column)}" for cast, column in zip(texts, columns, strict=True)]
        return engine.download(
            "candidates",
            f"SELECT {', '.join([*shown, *map(quote, others)])} FROM {table} "
            f"WHERE {' OR '.join(map(self._prefilter_sql, texts))}",
        )

    def count_matches(self, rows: str, columns: Mapping[str, str]) -> str:
        """Return a local table of the texts in local `rows` that hold a value. `columns` maps names to SQL.

        It has the `place` (that name), the text as `said`, its `copies`, and the `phrase` and `value` found.
        """
        texts = union(
            f"SELECT {text(name)} AS place, said, count(*) AS copies "
            f"FROM (SELECT {sql} AS said FROM {rows}) WHERE {self._prefilter_sql('said')} GROUP BY said"
            for name, sql in columns.items()
        )
        return self.search.temp_table(f"FROM {self.select_matches(f'({texts})')}")
