"""A list that stays in the database until a part of it is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from msgspec import convert

from jobtrail.store.database import Database

T = TypeVar("T")

PAGE = "LIMIT {limit:UInt64} OFFSET {offset:UInt64}"
# This many attempt ids fit in a request.
_MOST_FOUND_FIRST = 500
_NEWEST = 2000
# It has no row if there are fewer jobs.
_OLDEST_OF_THE_NEWEST = f"SELECT job_id FROM job_folds ORDER BY job_id DESC LIMIT 1 OFFSET {_NEWEST}"


@dataclass(frozen=True)
class Rows(Generic[T]):
    database: Database
    row_type: type[T]
    sql: str
    order: str
    parameters: Mapping[str, Any]
    # For a list of jobs, a cheaper query of the same attempts without their verdicts.
    counted_by: str = ""
    # The rows take far longer to work out than to hold, so one pass gives both a page and their number.
    is_costly: bool = False
    # How many there are, if that is known already.
    total: int | None = None

    def fetch(self, limit: int | None = None, offset: int | None = None) -> list[T]:
        """By default, the page that its selection asked for."""
        page = {name: value for name, value in (("limit", limit), ("offset", offset)) if value is not None}
        values = {**self.parameters, **page}

        def among(condition: str) -> list[T]:
            sql = f"SELECT * FROM ({self.sql}) WHERE {condition} ORDER BY {self.order} {PAGE}"
            return self.database.rows(self.row_type, sql, **values)

        if self._is_found_first(values["limit"]):
            return self._found_first(values)[0]
        # Sorting every job for one page takes a hundred times as long as sorting the newest.
        if self._is_newest_jobs_first and not self.is_costly and values["limit"] + values["offset"] < _NEWEST:
            for first in self.database.column(int, _OLDEST_OF_THE_NEWEST):
                if len(newest := among(f"job_id >= {first}")) == values["limit"]:
                    return newest
        return among("1")

    def first_page(self, limit: int) -> tuple[list[T], int]:
        """Its rows, and how many there are in all."""
        if self._is_found_first(limit):
            return self._found_first({**self.parameters, "limit": limit, "offset": 0})
        if not self.is_costly:
            rows = self.fetch(limit, 0)
            return rows, len(rows) if len(rows) < limit else self.count()
        sql = f"SELECT *, count() OVER () AS all_rows FROM ({self.sql}) ORDER BY {self.order} {PAGE}"
        found = self.database.dicts(sql, **{**self.parameters, "limit": limit, "offset": 0})
        return [convert(row, self.row_type, strict=False) for row in found], found[0]["all_rows"] if found else 0

    @property
    def _is_newest_jobs_first(self) -> bool:
        return bool(self.counted_by) and self.order.startswith("job_id DESC")

    def _is_found_first(self, limit: int) -> bool:
        """Costly jobs lie all over the store. So a page's ids are found first, and only those are read in full."""
        return self._is_newest_jobs_first and self.is_costly and limit <= _MOST_FOUND_FIRST

    def _found_first(self, values: Mapping[str, Any]) -> tuple[list[T], int]:
        sql = f"SELECT job_id, attempt_id, count() OVER () FROM ({self.counted_by}) ORDER BY {self.order} {PAGE}"
        if not (found := self.database.tuples(tuple[int, str, int], sql, **values)):
            return [], 0
        job_ids, attempt_ids, totals = zip(*found, strict=True)
        sql = f"""SELECT * FROM jobs WHERE job_id IN {{job_ids:Array(UInt64)}} AND attempt_id IN {{attempt_ids:Array(String)}}
                  ORDER BY {self.order}"""
        return self.database.rows(self.row_type, sql, job_ids=job_ids, attempt_ids=attempt_ids), totals[0]

    def count(self) -> int:
        if self.total is not None:
            return self.total
        return self.database.column(int, f"SELECT count() FROM ({self.counted_by or self.sql})", **self.parameters)[0]

    def sorted_by(self, column: str, descending: bool) -> "Rows[T]":
        return replace(self, order=f"`{column}` {'DESC' if descending else 'ASC'}, {self.order}")

    def matching(self, words: Sequence[str], hosts: Sequence[str], columns: Sequence[str]) -> "Rows[T]":
        """Those that have every word in some column and, if hosts are given, one of them."""
        texts = [
            "arrayStringConcat(nodes, ' ')" if name == "nodes" else f"ifNull(toString(`{name}`), '')"
            for name in columns
        ]
        names = (
            "nodes"
            if "nodes" in columns
            else next((f"[`{name}`]" for name in ("node", "host") if name in columns), "[]")
        )
        text = f"lowerUTF8(concatWithSeparator(' ', {', '.join(texts)}))"
        conditions = [f"position({text}, {{word_{place}:String}}) > 0" for place in range(len(words))]
        conditions += [f"arrayExists(one -> lower(one) IN {{searched:Array(String)}}, {names})"] * bool(hosts)
        values = {f"word_{place}": word for place, word in enumerate(words)} | {"searched": hosts}
        sql = f"SELECT * FROM ({self.sql}) WHERE {' AND '.join(conditions)}"
        narrowed = replace(self, sql=sql, parameters={**self.parameters, **values}, counted_by="", total=None)
        return narrowed if conditions else self
