-- Renews one replica's lease on one pool. KEYS[1] is a hash with a field for each
-- lease, and a field named "*" for their sums, so that a call reads two fields
-- however many replicas there are. Times are the store's, in milliseconds.
--
-- ARGV is the replica's ID and a leaseRequest, which store.go describes. Here its Total is
-- named cap, its Entitled due, and its Report told. share.go says what a quota is.
--
-- A lease is a list of:
--   when it expires, its call's number, and its policy's limits on slots and bytes
--   for each quota, what the replica holds
--   for each quota, what it is owed: the part of its entitlement that it does not hold yet
--   its report, which the store only adds up for the other replicas
--
-- The "*" field has:
--   count, sums, limits   the number of leases, their sums by position, and their lowest limits
--   called, swept         the times of the last call and the last sweep
--   relearnt              when relearning ends
--   claimant, claim       the replica that has the claim, and its waiter's priority
--   claimEnds, turnEnds   when the claim expires, and when an equal priority may take it over
local key, id, request = KEYS[1], ARGV[1], cjson.decode(ARGV[2])
-- Positions in a lease. The limits follow LIMITS, and the quotas follow HEAD.
local ENDS, CALL, LIMITS, HEAD = 1, 2, 2, 4
local RESOURCES = 2 -- slots and bytes
local KEY_LIFETIME = 12 -- in lease times, so a minute
local quotas = #request.held
local width = HEAD + 2 * quotas + #request.told
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local found = redis.call('HMGET', key, '*', id)
local pool = found[1] and cmsgpack.unpack(found[1]) or {called = 0, swept = 0, count = 0}
local old = found[2] and cmsgpack.unpack(found[2])

-- A call that was given up on can arrive after a later one.
if old and old[CALL] >= request.call then
  return redis.error_reply('ERR a later call has overtaken this one')
end

-- A store that was emptied, restarted or failed over may not know of every lease. The signs
-- are a long silence, a clock that has gone back, or a lease older than the replica's last answer.
-- It then grants nothing new until each replica has had time to call.
local silence = math.max(request.silence, pool.count * request.silenceEach)
if now - pool.called > silence or now < pool.called or (old and old[CALL] < request.answered) then
  pool.relearnt, pool.swept = now + math.max(request.relearn, silence), 0
end
pool.called = now

-- Adds a lease to the sums, or with a sign of -1 takes it out. Only a sweep can raise the limits again.
local function add(lease, sign)
  pool.count = pool.count + sign
  for i = HEAD + 1, width do
    pool.sums[i] = pool.sums[i] + sign * lease[i]
  end
  if sign > 0 then
    for r = 1, RESOURCES do
      pool.limits[r] = math.min(pool.limits[r] or math.huge, lease[LIMITS + r])
    end
  end
end

-- A sweep deletes expired leases and recomputes the sums. Either branch leaves this
-- replica's old lease out, so that the sums are those of the others.
if now - pool.swept >= request.sweep then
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
-- A higher priority (a lower number) takes the claim at once, and a negative one means no claim.
-- Equal priorities take turns, or a replica that always has such a request would starve the rest.
if pool.claimant and (pool.claimEnds <= now or pool.claimant == id and request.claim < 0) then pool.claimant = nil end
if request.claim >= 0 and pool.claimant ~= id
    and (not pool.claimant or request.claim < pool.claim or request.claim == pool.claim and pool.turnEnds <= now) then
  pool.claimant, pool.turnEnds = id, now + silence / 2
end
if pool.claimant == id then pool.claim, pool.claimEnds = request.claim, now + silence end

-- Nothing new is granted while relearning, or to a plan that assumed a higher limit than another replica has.
local relearning = now < pool.relearnt
local nothingNew = relearning
for r = 1, RESOURCES do
  nothingNew = nothingNew or request.cap[(r - 1) * quotas / RESOURCES + 1] > (pool.limits[r] or math.huge)
end

local lease, grants = {now + request.lease, request.call, request.limits[1], request.limits[2]}, {}
for i = 1, quotas do
  local free = request.cap[i] - pool.sums[HEAD + i]
  -- A replica may have more than its entitlement, but only out of what no other is owed.
  local most = math.min(free, math.max(request.due[i], free - pool.sums[HEAD + quotas + i]))
  if nothingNew then most = math.min(most, request.held[i]) end
  grants[i] = math.max(0, math.min(request.want[i], most))
  -- After a smaller grant it may still be using the old amount, so that stays counted until it reports less.
  lease[HEAD + i] = math.max(request.held[i], grants[i])
  lease[HEAD + quotas + i] = math.max(0, request.due[i] - lease[HEAD + i])
end
for i, figure in ipairs(request.told) do lease[HEAD + 2 * quotas + i] = figure end

local others = {unpack(pool.sums, HEAD + 2 * quotas + 1, width)}
add(lease, 1)
local head = {pool.count, pool.limits[1], pool.limits[2], pool.claimant == id and 1 or 0, relearning and 1 or 0}
if request.leaving then
  add(lease, -1)
  redis.call('HDEL', key, id)
else
  redis.call('HSET', key, id, cmsgpack.pack(lease))
end
redis.call('HSET', key, '*', cmsgpack.pack(pool))
redis.call('PEXPIRE', key, KEY_LIFETIME * request.lease)
return {head, grants, others}
