"""A log's tail in Redis: one hash, so that an eviction or a failover cannot part the tip from the entries.

Its fields are `position`, `commit`, `root`, `root_number` and `root_position`, and each entry's number.
A second key exists while the log is followed. PUBLISH cannot tell that: in a cluster it counts only the
subscribers of one node.

A full Redis refuses a script's writes unless the first is a delete. Turns and new roots begin with one, since
only a fold lets a tail expire: without them, a Redis that had filled up would stay full.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from framewell_service.errors import NewerFormat, Unavailable
from framewell_service.index.connection import Connection
from framewell_service.index.tail import News, SharedTail
from framewell_service.log import Entry, RootRef, Tip
from framewell_service.log.floor import elapsed

_FOLLOWED_SECONDS = 5
"""How long a follower's mark lasts, and how long its absence is believed. It is renewed each second."""

_KEPT_SECONDS = 0.1
_STREAK = 16
"""A process that has made this many entries in a row keeps its turn between those that come quickly.
That halves its calls to Redis. If it then stops, a rival waits `_KEPT_SECONDS` at most."""

_MARK_FOLLOWED = f"redis.call('SET', KEYS[#KEYS], '', 'EX', {_FOLLOWED_SECONDS})"

_TIP = r"""
local news = redis.call('HMGET', KEYS[1], 'position', 'commit', 'root')
if not news[1] then
  -- Format 1 kept all the rows in a sorted set, with the tip last. It is still a witness to the log's length.
  local tip = redis.call('ZRANGE', KEYS[2], -1, -1)[1] or ''
  if string.byte(tip) ~= 255 then tip = '' end
  news = {tonumber(string.sub(tip, 18)) or 0, string.sub(tip, 2, 17), ''}
end
"""

_READ = (
    _TIP
    + r"""
local after = tonumber(ARGV[1])
for position = after + 1, math.min(tonumber(news[1]), after + 64) do
  local entry = redis.call('HGET', KEYS[1], position)
  if not entry then break end
  news[#news + 1] = entry
end
return news
"""
)

_TELL = rf"""
local turn, keep_ms, idle_ms, position, commit, root_number, root_position, root = unpack(ARGV, 1, 8)
local known = redis.call('HMGET', KEYS[1], 'position', 'root_number', 'root_position')
local furthest, folded = tonumber(known[1]) or -1, tonumber(known[3]) or -1
local was_folded, fields = furthest == folded, {{unpack(ARGV, 9)}}
local function set(name, value) fields[#fields + 1] = name; fields[#fields + 1] = value end

if not known[1] then
  redis.call('UNLINK', KEYS[2])
  -- A Redis that has lost the tail may have lost a follower's mark too.
  if tonumber(position) > 1 then {_MARK_FOLLOWED} end
end
if tonumber(position) > furthest then
  furthest = tonumber(position)
  set('position', position) set('commit', commit)
  redis.call('PUBLISH', KEYS[2], position)
end
local is_new_root = tonumber(root_number) > (tonumber(known[2]) or -1)
if is_new_root then
  folded = tonumber(root_position)
  redis.call('HDEL', KEYS[1], 'root')
  set('root_number', root_number) set('root_position', root_position) set('root', root)
end
-- The turn is given up even if Redis is too full for the entries.
local stored = #fields > 0 and redis.pcall('HSET', KEYS[1], unpack(fields))
local is_kept = 0
if turn ~= '' then
  local holder, waiter = unpack(redis.call('MGET', KEYS[3], KEYS[4]))
  if holder == turn and keep_ms ~= '0' and not waiter and furthest == tonumber(position) then
    is_kept = redis.call('PEXPIRE', KEYS[3], keep_ms)
  elseif holder == turn then
    redis.call('DEL', KEYS[3])
  end
end
if type(stored) == 'table' then return stored end

if is_new_root then
  -- The last small entries stay, so that a process that is a little behind need not fetch the root.
  for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do
    local age = folded - (tonumber(field) or math.huge)
    if age >= 32 or (age >= 0 and redis.call('HSTRLEN', KEYS[1], field) > 2048) then
      redis.call('HDEL', KEYS[1], field)
    end
  end
end
-- It may expire only while a root has all of it, since it is the one witness to later entries.
if furthest == folded then
  redis.call('PEXPIRE', KEYS[1], idle_ms)
elseif was_folded then
  redis.call('PERSIST', KEYS[1])
end
return {{furthest, redis.call('EXISTS', KEYS[5]), is_kept}}
"""

_TAKE_TURN = (
    r"""
local holder, waiter = unpack(redis.call('MGET', KEYS[3], KEYS[4]))
local first = not waiter or waiter == ARGV[1]
if holder ~= ARGV[1] and (holder or not first) then
  -- The first to wait goes next, so that a busy process cannot keep the turn for ever.
  if first then redis.call('DEL', KEYS[4]) redis.call('SET', KEYS[4], ARGV[1], 'PX', 50) end
  return 0
end
redis.call('DEL', KEYS[3]) redis.call('SET', KEYS[3], ARGV[1], 'PX', 1000)
if waiter and first then redis.call('DEL', KEYS[4]) end
"""
    + _TIP
    + "return news"
)

_END_TURN = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"

_TAKE_FOLD = """
if (tonumber(redis.call('GET', KEYS[1])) or 0) >= tonumber(ARGV[1]) then return 0 end
redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], ARGV[1], 'PX', 5000)
return 1
"""

_EVERYTHING = "return redis.call('HGETALL', KEYS[1])"

_BEYOND_ANY_POSITION = 10**15
_decode_root = msgspec.msgpack.Decoder(RootRef).decode


def _news(reply: list[bytes]) -> News:
    position, commit, root, *stored = reply
    entries: list[Entry] = []
    # An entry that cannot be read here is read from the store, which says what is wrong with it.
    with suppress(ValueError, zlib.error, msgspec.DecodeError, NewerFormat):
        for data in stored:
            entries.append(Entry.decode("", data))
    return News(Tip(int(position), commit.decode()), _decode_root(root) if root else None, entries)


class RedisTail(SharedTail):
    def __init__(self, connection: Connection, name: str, idle_seconds: float) -> None:
        self._redis = connection
        self._idle_ms = max(1, int(idle_seconds * 1000))
        # The braces keep a log's keys on one node of a cluster.
        self._channel = base = f"framewell:{{{name}}}"
        self._keys = [f"{base}:tail", base, f"{base}:turn", f"{base}:next"]
        self._followed_key = f"{base}:followed"
        self._unfollowed_at = -math.inf
        self._last_turn = (-math.inf, Tip())
        """When this process last ended a turn with a commit, and the tip that it made."""
        self._streak = 0
        self._is_turn_kept = False

    async def read(self, after: int | None) -> News:
        after = _BEYOND_ANY_POSITION if after is None else after
        return _news(await self._redis.run(_READ, self._keys[:2], [after]))

    async def tell(self, tip: Tip, root: RootRef, entries: Sequence[Entry], turn: str = "") -> int:
        keep_ms = 0
        if turn:
            (before, told), now = self._last_turn, elapsed()
            self._streak = self._streak + 1 if told.position + 1 == tip.position else 0
            self._last_turn = now, tip
            if self._streak >= _STREAK and now - before < _KEPT_SECONDS:
                keep_ms = int(_KEPT_SECONDS * 1000)
        args: list[bytes | str | int] = [turn, keep_ms, self._idle_ms, *tip, root.number, root.tip.position]
        args.append(msgspec.msgpack.encode(root))
        for entry in entries:
            args += entry.position, entry.encoded
        try:
            furthest, is_followed, is_kept = await self._redis.run(
                _TELL, [*self._keys, self._followed_key], args
            )
        except Unavailable:
            self._unfollowed_at = -math.inf
            raise
        self._unfollowed_at = -math.inf if is_followed else elapsed()
        self._is_turn_kept |= bool(is_kept)
        return int(furthest)

    async def kept_entries(self) -> dict[int, bytes]:
        reply = await self._redis.run(_EVERYTHING, self._keys[:1], [])
        fields = zip(reply[::2], reply[1::2], strict=True)
        return {int(name): value for name, value in fields if name.isdigit()}

    async def take_turn(self, turn: str) -> News | None:
        reply = await self._redis.run(_TAKE_TURN, self._keys, [turn])
        return _news(reply) if reply else None

    def resume_turn(self, tip: Tip) -> bool:
        is_kept, self._is_turn_kept = self._is_turn_kept, False
        ended, told = self._last_turn
        return is_kept and told == tip and elapsed() - ended < _KEPT_SECONDS / 2

    async def end_turn(self, turn: str) -> None:
        await self._redis.run(_END_TURN, [self._keys[2]], [turn])

    async def take_fold(self, root_number: int) -> bool:
        return bool(await self._redis.run(_TAKE_FOLD, [f"{self._channel}:fold"], [root_number]))

    async def mark_followed(self) -> None:
        with suppress(Unavailable):
            await self._redis.run(_MARK_FOLLOWED, [self._followed_key], [])

    @property
    def may_be_followed(self) -> bool:
        return elapsed() - self._unfollowed_at > _FOLLOWED_SECONDS

    def subscribe(self, on_position: Callable[[int], None]) -> Callable[[], None]:
        return self._redis.subscribe(self._channel, lambda message: on_position(int(message)))
