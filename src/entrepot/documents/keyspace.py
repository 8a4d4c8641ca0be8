"""Reading and writing the keys of one set of documents in Redis.

Two more keys are stored next to the documents. The index is a set of their keys, so that no other key is ever
touched. The marker says which warehouse owns them, and which checkpoint they are at. Every change is one
MULTI, which fails if the marker has changed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from entrepot.documents.places import Place
from entrepot.errors import EntrepotError, ProjectError
from entrepot.ledger import Ledger, state
from entrepot.secrets import expand_variables

if TYPE_CHECKING:
    from redis.client import Pipeline

CHUNK_SIZE = 500


class RedisFailure(EntrepotError):
    """Redis cannot be reached, or refuses a command."""


class LoginRefused(RedisFailure):
    """Redis refuses the user or the password."""

    pass


class Keyspace:
    """The documents under one prefix of a Redis database."""

    def __init__(self, client: Any, place: Place, owner: str) -> None:
        self.client, self.place, self.owner = client, place, owner.encode()
        self.marker, self.index = f"entrepot:state:{place.prefix}", f"entrepot:keys:{place.prefix}"
        self._writing_token = f"writing {uuid4().hex}"

    def is_foreign(self) -> bool:
        """True if the marker names another owner."""
        return self.client.hget(self.marker, "owner") not in (None, self.owner)

    def read_marker(self) -> str | None:
        """Return the checkpoint that the marker records, if any. Raise if it names another owner."""
        owner, seen = self.client.hmget(self.marker, ["owner", "seen"])
        if owner not in (None, self.owner):
            raise RedisFailure(
                f"The documents {self.place.description} are another project's, so they were left alone. "
                "Choose another `prefix` or database. If that project is gone, take over with "
                f"DEL {self.marker}"
            )
        return seen.decode() if seen else None

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return the document of each key, or None for a key that is not in the index."""
        pipe = self.client.pipeline()
        ours, found = pipe.smismember(self.index, keys).mget(keys).execute()
        return [value if own else None for own, value in zip(ours, found, strict=True)]

    def list_keys(self) -> list[bytes]:
        return list(set(self.client.sscan_iter(self.index, count=10 * CHUNK_SIZE)))

    @contextmanager
    def mark_writing(self, seen: str) -> Iterator[None]:
        """Allow changes within the block, and then record the checkpoint `seen` in the marker.

        Meanwhile the marker matches no checkpoint, so the next run repeats an interrupted write.
        """
        with self.client.pipeline() as pipe:
            pipe.watch(self.marker)
            self.read_marker()
            pipe.multi()
            pipe.hset(self.marker, mapping={"owner": self.owner, "seen": self._writing_token}).execute()
        yield
        with self._transaction() as pipe:
            pipe.hset(self.marker, "seen", seen)

    def put(self, documents: Mapping[str, str]) -> None:
        """Write documents, given by key. Raise if a key exists that is not in the index."""
        new = [key for key, own in self._check_ownership(list(documents)) if not own]
        with self._transaction(new) as pipe:
            pipe.mset(documents)
            if new:
                pipe.sadd(self.index, *new)

    def remove(self, keys: Sequence[Any]) -> None:
        """Delete those of the keys that are in the index."""
        for start in range(0, len(keys), CHUNK_SIZE):
            if ours := [key for key, own in self._check_ownership(keys[start : start + CHUNK_SIZE]) if own]:
                with self._transaction() as pipe:
                    pipe.delete(*ours)
                    pipe.srem(self.index, *ours)

    def clear(self) -> None:
        """Delete all the documents, the index and the marker."""
        with self.mark_writing("cleared"):
            self.remove(self.list_keys())
        self.client.delete(self.marker)

    def _check_ownership(self, keys: Sequence[Any]) -> Iterator[tuple[Any, int]]:
        """Pair each key with whether it is in the index."""
        return zip(keys, self.client.smismember(self.index, keys), strict=True)

    @contextmanager
    def _transaction(self, new: Sequence[str] = ()) -> Iterator[Pipeline]:
        """Run the block's commands in one MULTI, if this is still the writer and no `new` key exists."""
        from redis import WatchError

        with self.client.pipeline() as pipe:
            pipe.watch(self.marker, *new)
            if pipe.hget(self.marker, "seen") != self._writing_token.encode():
                raise WatchError
            if new and pipe.exists(*new):
                raise RedisFailure(
                    f"Some keys {self.place.description} were not made by these documents, so they were left "
                    "alone. Delete them, or choose another `prefix` or database."
                )
            pipe.multi()
            yield pipe
            pipe.execute()


@contextmanager
def open_keyspace(ledger: Ledger, place: Place, store: str) -> Iterator[Keyspace]:
    """Connect to the Redis at the URL `store`, and turn its errors into Entrepot's.

    The client's own messages are never shown: they quote the command, and so keys and documents.
    """
    try:
        import redis
    except ImportError:
        raise ProjectError("A store in Redis needs its client. Install entrepot[redis].") from None
    where = f"Redis at {place.address}"
    try:
        client = redis.Redis.from_url(expand_variables(store), socket_connect_timeout=5, socket_timeout=60)
        client.connection_pool.make_connection()  # the client checks the URL's options only here
    except (ValueError, TypeError, redis.RedisError):
        raise ProjectError(f"documents.{place.name}.store has a wrong option. Correct the URL.") from None
    try:
        with client:
            yield Keyspace(client, place, f"{ledger.get(state.WAREHOUSE_ID)}/{place.name}")
    except redis.AuthenticationError:
        raise LoginRefused(f"{where} refuses the user or the password. Correct them in `store`.") from None
    except (redis.ConnectionError, redis.TimeoutError):
        raise RedisFailure(
            f"{where} cannot be reached. Start it or correct `store`, and try again."
        ) from None
    except redis.WatchError:
        raise RedisFailure(f"{where} was changed or lost while it was being written. Try again.") from None
    except redis.RedisError as error:
        reason, remedy = {
            "OutOfMemoryError": ("is full", "Raise its maxmemory"),
            "ReadOnlyError": ("is a replica", "Name the primary in `store`"),
            "NoPermissionError": ("refuses a command or a key", "Give the user the rights that it needs"),
        }.get(
            type(error).__name__,
            ("refuses", "See that it is one server of version 6.2 or later, with that database"),
        )
        raise RedisFailure(f"{where} {reason}. {remedy}, and try again.") from None
