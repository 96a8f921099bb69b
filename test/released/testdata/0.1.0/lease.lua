-- Renews one replica's lease on one pool. KEYS[1] is a hash with a field for each
-- lease, and a field named "*" for their sums, so that a call reads two fields
-- however many replicas there are. Times are the store's, in milliseconds.
--
-- A lease is a list: when it ends, its call's number, and its policy's two limits;
-- then, for each lane, what it holds; then what it is owed; then the figures that
-- replicas only tell each other.
local key, id, ask = KEYS[1], ARGV[1], cjson.decode(ARGV[2])
local ENDS, CALL, LIMITS, HEAD = 1, 2, 2, 4
local lanes = #ask.held
local width = HEAD + 2 * lanes + #ask.told
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local found = redis.call('HMGET', key, '*', id)
local pool = found[1] and cmsgpack.unpack(found[1]) or {called = 0, swept = 0, count = 0}
local old = found[2] and cmsgpack.unpack(found[2])

-- A call that was given up on can arrive after a later one.
if old and old[CALL] >= ask.call then
  return redis.error_reply('ERR a later call has overtaken this one')
end

-- A store that was emptied, restarted or failed over may not know of every lease.
-- It grants nothing new until each replica has had time to call.
local silence = math.max(ask.silence, pool.count * ask.silenceEach)
if now - pool.called > silence or now < pool.called or (old and old[CALL] < ask.answered) then
  pool.relearnt, pool.swept = now + math.max(ask.relearn, silence), 0
end
pool.called = now

local function add(lease, sign)
  pool.count = pool.count + sign
  for i = HEAD + 1, width do
    pool.sums[i] = pool.sums[i] + sign * lease[i]
  end
  if sign > 0 then
    for r = 1, 2 do
      pool.limits[r] = math.min(pool.limits[r] or math.huge, lease[LIMITS + r])
    end
  end
end

if now - pool.swept >= ask.sweep then
  pool.swept, pool.count, pool.sums, pool.limits = now, 0, {}, {}
  for i = 1, width do pool.sums[i] = 0 end
  local all = redis.call('HGETALL', key)
  for i = 1, #all, 2 do
    if all[i] ~= '*' and all[i] ~= id then
      local lease = cmsgpack.unpack(all[i + 1])
      if lease[ENDS] > now then add(lease, 1) else redis.call('HDEL', key, all[i]) end
    end
  end
elseif old then
  add(old, -1)
end

-- One replica at a time may claim room for a request that its share is too small for.
-- Equals take turns, or one that always has such a request would starve the rest.
if pool.claimant and (pool.claimEnds <= now or pool.claimant == id and ask.claim < 0) then pool.claimant = nil end
if ask.claim >= 0 and pool.claimant ~= id
    and (not pool.claimant or ask.claim < pool.claim or ask.claim == pool.claim and pool.turnEnds <= now) then
  pool.claimant, pool.turnEnds = id, now + silence / 2
end
if pool.claimant == id then pool.claim, pool.claimEnds = ask.claim, now + silence end

-- A call that was planned for a higher limit than another replica's gets nothing new either.
local relearning = now < pool.relearnt
local barred = relearning
for r = 1, 2 do
  barred = barred or ask.cap[(r - 1) * lanes / 2 + 1] > (pool.limits[r] or math.huge)
end

local lease, grants = {now + ask.lease, ask.call, ask.limits[1], ask.limits[2]}, {}
for i = 1, lanes do
  local free = ask.cap[i] - pool.sums[HEAD + i]
  -- More than its due may be borrowed, out of what nobody else is owed.
  local most = math.min(free, math.max(ask.due[i], free - pool.sums[HEAD + lanes + i]))
  if barred then most = math.min(most, ask.held[i]) end
  grants[i] = math.max(0, math.min(ask.want[i], most))
  -- What it held stays its own until it says that it has stopped using it.
  lease[HEAD + i] = math.max(ask.held[i], grants[i])
  lease[HEAD + lanes + i] = math.max(0, ask.due[i] - lease[HEAD + i])
end
for i, figure in ipairs(ask.told) do lease[HEAD + 2 * lanes + i] = figure end

local others = {unpack(pool.sums, HEAD + 2 * lanes + 1, width)}
add(lease, 1)
local head = {pool.count, pool.limits[1], pool.limits[2], pool.claimant == id and 1 or 0, relearning and 1 or 0}
if ask.leaving then
  add(lease, -1)
  redis.call('HDEL', key, id)
else
  redis.call('HSET', key, id, cmsgpack.pack(lease))
end
redis.call('HSET', key, '*', cmsgpack.pack(pool))
redis.call('PEXPIRE', key, 12 * ask.lease)
return {head, grants, others}
