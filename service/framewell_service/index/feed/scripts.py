"""The feed's keys in Redis, and the scripts that use them. Times are Unix microseconds.

KEYS[1] is a sorted set of logs, by when each last changed. The feed's own numbers are in the same set, below
zero, so that an eviction cannot take the logs and leave the claim that they are complete.
KEYS[2] is a hash of each log's position. KEYS[3] is a sorted set of intents to commit, by their deadline.
"""

_START = r"""
-- A full Redis takes a script's writes only after a delete. Without the feed, no webhook would be delivered.
redis.call('ZREM', KEYS[3], '')
local function get(name) return -(tonumber(redis.call('ZSCORE', KEYS[1], '#' .. name)) or 0) end
local function set(name, value) redis.call('ZADD', KEYS[1], -value, '#' .. name) return value end
local now, seen_epoch, seen_sequence = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local epoch, sequence, clock, has_news = get('epoch'), get('sequence'), get('clock'), false

-- Race: Redis fails over or restarts from a snapshot, and has forgotten marks that it acknowledged.
if epoch == 0 or epoch < seen_epoch or (epoch == seen_epoch and sequence < seen_sequence) then
  if epoch == 0 then redis.call('UNLINK', KEYS[2]) end
  epoch = set('epoch', math.max(now, epoch + 1, seen_epoch + 1))
  clock = set('clock', math.max(now, clock))
  set('listed', 0) set('next_listing', 0)
end

local function advance(log, position)
  local is_further = tonumber(position) > (tonumber(redis.call('HGET', KEYS[2], log)) or 0)
  if is_further then redis.call('HSET', KEYS[2], log, position) end
  return is_further
end
-- Later than any mark before it, whatever the caller's clock says, so that no reader has passed it.
local function mark(log)
  clock = set('clock', math.max(now, clock + 1))
  sequence = set('sequence', sequence + 1)
  redis.call('ZADD', KEYS[1], clock, log)
  has_news = true
end
"""


def _script(body: str) -> str:
    """The reply is the epoch, the sequence, then what `body` returns."""
    return f"""{_START}
local reply = (function() {body} end)()
if has_news then redis.call('PUBLISH', KEYS[1], '') end
return {{epoch, sequence, reply or 0}}
"""


MARK = _script(r"""
local intents_from = 5 + 2 * tonumber(ARGV[4])
for at = 5, intents_from - 1, 2 do advance(ARGV[at], ARGV[at + 1]) mark(ARGV[at]) end
for at = intents_from, #ARGV do redis.call('ZREM', KEYS[3], ARGV[at]) end
""")

INTEND = "redis.call('ZREM', KEYS[1], '') redis.call('ZADD', KEYS[1], ARGV[1], ARGV[2])"

STATUS = _script(r"""
local overdue = redis.call('ZRANGEBYSCORE', KEYS[3], 0, now, 'LIMIT', 0, 64)
return {clock, get('listed'), get('next_listing'), overdue}
""")

PENDING = _script("return {get('listed'), redis.call('ZRANGE', KEYS[3], 0, -1)}")

READ = _script(r"""
local from, upto, logs = tonumber(epoch == tonumber(ARGV[4]) and ARGV[5] or ARGV[6]) + 1, clock, {}
local last = redis.call('ZRANGEBYSCORE', KEYS[1], from, upto, 'WITHSCORES', 'LIMIT', ARGV[7], 1)[2]
upto = tonumber(last) or upto
for _, log in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], from, upto)) do
  logs[#logs + 1] = {log, tonumber(redis.call('HGET', KEYS[2], log)) or 0}
end
return {logs, upto, last and 1 or 0, from <= get('floor') and 1 or 0, get('listed')}
""")

FOUND = _script(r"""
local is_lost = get('listed') == 0
for at = 4, #ARGV, 3 do
  local log, modified = ARGV[at], math.min(now, tonumber(ARGV[at + 2]))
  local is_further = advance(log, ARGV[at + 1])
  if not is_lost then
    if is_further then mark(log) end
  elseif modified > (tonumber(redis.call('ZSCORE', KEYS[1], log)) or 0) then
    redis.call('ZADD', KEYS[1], modified, log)
    sequence = set('sequence', sequence + 1)
    clock = set('clock', math.max(clock, modified))
  end
end
""")

LISTED = _script(r"""
-- Race: the feed is lost again during the listing, and with it what the listing had found so far.
if epoch ~= tonumber(ARGV[4]) then return end
if get('listed') == 0 then
  -- What was found lies behind the readers. A new epoch sends them back for it.
  epoch = set('epoch', math.max(now, epoch + 1))
  set('floor', tonumber(ARGV[5]))
  has_news = true
end
set('listed', tonumber(ARGV[6])) set('next_listing', tonumber(ARGV[7]))
""")

TRIM = _script(r"""
local old = redis.call('ZRANGEBYSCORE', KEYS[1], 1, ARGV[4], 'WITHSCORES', 'LIMIT', 0, 1000)
for at = 1, #old, 2 do redis.call('ZREM', KEYS[1], old[at]) redis.call('HDEL', KEYS[2], old[at]) end
if #old > 0 then set('floor', math.max(get('floor'), tonumber(old[#old]))) end
return #old
""")
