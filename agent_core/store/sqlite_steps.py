"""Each of the store's steps in SQL. `redis_steps.lua` has the same ones."""

import sqlite3
from collections.abc import Mapping, Sequence
from time import time
from typing import Any

from pydantic_core import from_json

from agent_core.store.ops import MILLIONTHS, encode

SCHEMA = """
CREATE TABLE IF NOT EXISTS documents (space TEXT, key TEXT, expires REAL, value TEXT);
CREATE UNIQUE INDEX IF NOT EXISTS documents_by_key ON documents (space, key);
CREATE INDEX IF NOT EXISTS documents_by_age ON documents (expires) WHERE expires NOT NULL;
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, lane TEXT, entry TEXT);
CREATE INDEX IF NOT EXISTS entries_by_lane ON entries (lane);
CREATE TABLE IF NOT EXISTS lanes (
    lane TEXT PRIMARY KEY, route TEXT, ready REAL, holder TEXT,
    attempts INTEGER DEFAULT 0, checkpoint TEXT DEFAULT ''
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS lanes_waiting ON lanes (route, ready) WHERE holder IS NULL;
CREATE TABLE IF NOT EXISTS timers (
    key TEXT PRIMARY KEY, due REAL, lane TEXT, route TEXT, entry TEXT
);
CREATE INDEX IF NOT EXISTS timers_by_due ON timers (due);
CREATE TABLE IF NOT EXISTS workers (worker TEXT PRIMARY KEY, expires REAL);
CREATE TABLE IF NOT EXISTS leases (name TEXT PRIMARY KEY, worker TEXT);
CREATE TABLE IF NOT EXISTS reservations (
    worker TEXT, name TEXT, amount INTEGER, PRIMARY KEY (worker, name)
) WITHOUT ROWID;
"""
_GET = "SELECT value FROM documents WHERE space = ? AND key = ?"
_PUT = (
    "INSERT INTO documents VALUES (?1, ?2, ?3, ?4)"
    " ON CONFLICT (space, key) DO UPDATE SET expires = ?3, value = ?4"
)
#: No lane is told to wait this many seconds, so one that does has seen the clock step back.
LONGEST_WAIT = 90
Rows = list[Any]


class Steps:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.dropped = False

    def run(self, sql: str, *args: object) -> Rows:
        return self.db.execute(sql, args).fetchall()

    def _value(self, space: str, key: str) -> str:
        rows = self.db.execute(_GET, (space, key)).fetchall()
        return rows[0][0] if rows else ""

    def _entries(self, lane: str, most: int = -1) -> list[str]:
        rows = self.run("SELECT entry FROM entries WHERE lane = ? ORDER BY id LIMIT ?", lane, most)
        return [entry for (entry,) in rows]

    def _page(
        self, columns: str, space: str, start: str, end: str, limit: int, reverse: bool, room: int
    ) -> Rows:
        where = "space = ? AND key >= ? AND key < ?"
        order = f"ORDER BY key {'DESC' if reverse else ''} LIMIT ?"
        sql, rows = f"SELECT {columns} FROM documents WHERE {where} {order}", []
        cursor = self.db.execute(sql, (space, start, end, limit))
        for row in cursor:
            rows.append(row)
            if (room := room - len(row[1])) <= 0:
                cursor.close()
                break
        return rows

    # Reads

    def get(self, places: Sequence[tuple[str, str]]) -> list[str]:
        return [self._value(*place) for place in places]

    def range(self, *page: Any) -> Rows:
        return self._page("key, value", *page)

    def count(self, space: str, start: str, end: str, most: int) -> Any:
        rows = "SELECT 1 FROM documents WHERE space = ? AND key >= ? AND key < ? LIMIT ?"
        return self.run(f"SELECT count(*) FROM ({rows})", space, start, end, most)[0][0]

    def spaces(self, start: str, end: str, limit: int) -> list[str]:
        sql = "SELECT DISTINCT space FROM documents WHERE space >= ? AND space < ? ORDER BY space"
        return [space for (space,) in self.run(f"{sql} LIMIT ?", start, end, limit)]

    def documents(self, *page: Any) -> Rows:
        rows, now = self._page("key, value, expires", *page), time()
        return [(key, value, max(until - now, 1) if until else 0) for key, value, until in rows]

    def format(self) -> Any:
        return self.run("PRAGMA user_version")[0][0]

    def reserved(self, name: str) -> Any:
        sql = "SELECT total(amount) FROM workers CROSS JOIN reservations USING (worker)"
        return self.run(f"{sql} WHERE name = ?", name)[0][0]

    def length(self, lane: str) -> int:
        return int(self.run("SELECT count(*) FROM entries WHERE lane = ?", lane)[0][0])

    def depth(self) -> Rows:
        return self.run("SELECT route, count(*) FROM entries JOIN lanes USING (lane) GROUP BY 1")

    def lanes(self) -> Rows:
        rows = self.run("SELECT lane, route, checkpoint FROM lanes ORDER BY lane")
        return [(*row, self._entries(row[0])) for row in rows]

    def timers(self) -> Rows:
        return self.run("SELECT key, due, lane, route, entry FROM timers ORDER BY due, key")

    # Guards

    def expect(self, space: str, key: str, value: str) -> bool:
        return self._value(space, key) == value

    def holds(self, lane: str, worker: str) -> bool:
        return bool(self.run("SELECT 1 FROM lanes WHERE lane = ? AND holder = ?", lane, worker))

    def shorter(self, lane: str, than: int) -> bool:
        return self.length(lane) < than

    def at_most(self, space: str, key: str, field: str, most: float) -> bool:
        counted = from_json(self._value(space, key) or "{}").get(field, 0)
        return bool(counted + self.reserved(f"{space} {key} {field}") / MILLIONTHS <= most)

    # Documents

    def set_format(self, number: int) -> None:
        self.run(f"PRAGMA user_version = {number:d}")

    def put(self, space: str, key: str, value: str, ttl: float) -> None:
        self.db.execute(_PUT, (space, key, time() + ttl if ttl else None, value))

    def delete(self, space: str, key: str) -> None:
        self.run("DELETE FROM documents WHERE space = ? AND key = ?", space, key)

    def add(self, space: str, key: str, counts: Mapping[str, float]) -> None:
        total = from_json(self._value(space, key) or "{}")
        for name, count in counts.items():
            total[name] = total.get(name, 0) + count
        self.put(space, key, encode(total), 0)

    def drop(self, prefix: str) -> None:
        below = "space > ?1 || '/' AND space < ?1 || '0'"  # '0' follows '/'
        self.run(f"DELETE FROM documents WHERE space = ?1 OR ({below})", prefix)
        self.dropped = True

    # Lanes

    def enqueue(self, lane: str, route: str, entry: str, hold: float) -> None:
        self.run("INSERT INTO entries (lane, entry) VALUES (?, ?)", lane, entry)
        sql = "INSERT INTO lanes (lane, route, ready) VALUES (?1, ?2, ?3) ON CONFLICT (lane) DO"
        self.run(
            f"{sql} UPDATE SET ready = max(ready, ?3) WHERE ?4", lane, route, time() + hold, hold
        )

    def timer(self, key: str, due: float, lane: str, route: str, entry: str) -> None:
        self.run("REPLACE INTO timers VALUES (?, ?, ?, ?, ?)", key, due, lane, route, entry)

    def cancel_timer(self, key: str) -> None:
        self.run("DELETE FROM timers WHERE key = ?", key)

    def checkpoint(self, lane: str, state: str) -> None:
        self.run("UPDATE lanes SET checkpoint = ? WHERE lane = ?", state, lane)

    def finish(self, lane: str, entries: int) -> None:
        first = "SELECT id FROM entries WHERE lane = ? ORDER BY id LIMIT ?"
        self.run(f"DELETE FROM entries WHERE id IN ({first})", lane, entries)
        if self.shorter(lane, 1):
            self.run("DELETE FROM lanes WHERE lane = ?", lane)
        else:
            fresh = "holder = NULL, attempts = 0, checkpoint = '', ready = max(ready, ?)"
            self.run(f"UPDATE lanes SET {fresh} WHERE lane = ?", time(), lane)

    def release(self, lane: str, pause: float, forgiven: int) -> None:
        sql = "UPDATE lanes SET holder = NULL, ready = ?, attempts = attempts - ? WHERE lane = ?"
        self.run(sql, time() + pause, forgiven, lane)

    def claim(self, worker: str, routes: Sequence[str], most: int, entries: int) -> Rows:
        now = time()
        due = "SELECT key, lane, route, entry FROM timers WHERE due <= ? ORDER BY due LIMIT 500"
        for key, lane, route, entry in self.run(due, now):
            self.cancel_timer(key)
            self.enqueue(lane, route, entry, 0)
        waiting = (
            "SELECT ready, lane, route, attempts + 1, checkpoint FROM lanes"
            " WHERE holder IS NULL AND route = ? AND ready <= ? ORDER BY ready LIMIT ?"
        )
        ready = sorted(row for route in routes for row in self.run(waiting, route, time(), most))
        if not ready or not self.run("SELECT 1 FROM workers WHERE worker = ?", worker):
            return []
        take = "UPDATE lanes SET holder = ?, attempts = attempts + 1 WHERE lane = ?"
        self.db.executemany(take, [(worker, row[1]) for row in ready[:most]])
        return [(*row[1:], self._entries(row[1], entries)) for row in ready[:most]]

    # Workers

    def join(self, worker: str, ttl: float) -> None:
        self.run("REPLACE INTO workers VALUES (?, ?)", worker, time() + ttl)

    def give_up(self, lease: str, worker: str) -> None:
        self.run("DELETE FROM leases WHERE name = ? AND worker = ?", lease, worker)

    def reserve(self, name: str, worker: str, amount: int) -> None:
        sql = "INSERT INTO reservations VALUES (?1, ?2, ?3) ON CONFLICT DO"
        self.run(f"{sql} UPDATE SET amount = amount + ?3", worker, name, amount)
        if amount < 0:
            sql = "DELETE FROM reservations WHERE worker = ? AND name = ? AND amount <= 0"
            self.run(sql, worker, name)

    def leave(self, worker: str) -> None:
        self.run("DELETE FROM reservations WHERE worker = ?", worker)
        self.run("UPDATE lanes SET holder = NULL WHERE holder = ?", worker)
        self.run("DELETE FROM leases WHERE worker = ?", worker)
        self.run("DELETE FROM workers WHERE worker = ?", worker)

    def renew(self, worker: str, ttl: float, wants: Sequence[str], dead: Sequence[str]) -> Any:
        now, workers = time(), dict(self.run("SELECT worker, expires FROM workers"))
        if worker not in workers:
            return None
        self.join(worker, ttl)
        gone = [w for w, until in workers.items() if w != worker and (until < now or w in dead)]
        for other in gone:
            self.leave(other)
        for name in wants:
            self.run("INSERT OR IGNORE INTO leases VALUES (?, ?)", name, worker)
        self.run("UPDATE lanes SET ready = ? WHERE ready > ?", now, now + LONGEST_WAIT)
        expired = "SELECT rowid FROM documents WHERE expires < ? LIMIT 3000"
        self.run(f"DELETE FROM documents WHERE rowid IN ({expired})", now)
        return [w for w in workers if w not in gone], self.run("SELECT name, worker FROM leases")
