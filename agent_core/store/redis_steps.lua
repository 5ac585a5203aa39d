-- Each of the store's steps on Redis; sqlite_steps.py has the same ones. One run is one batch.
-- ARGV: the keys' prefix, the calls as JSON, and for writes the client's id and the batch's number.
--
--   d:SPACE  hash of documents      k:SPACE  their keys, in order    spaces  their names, in order
--   q:LANE   list of entries        l:LANE   route, holder, attempts, checkpoint     lanes  names
--   ready:ROUTE  lanes by time      held:WORKER  its lanes           depth   entries by route
--   expiry, timers, workers  by time           timer  their entries  leases  workers by name
--   reserved:WORKER  amounts by name           format  the data's format number
local P = ARGV[1]
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local steps, changed, woken = {}, false, false

local MILLIONTHS, LONGEST_WAIT = 1e6, 90

-- Redis has no rollback, so each write first notes the command that undoes it.
local undo, inverse = {}, {}

local function note(...) undo[#undo + 1] = {...} end

local function note_field(key, field)
  local old = redis.call('HGET', key, field)
  if old then note('HSET', key, field, old) else note('HDEL', key, field) end
end

local function note_score(key, ...)
  local member = select(-1, ...)
  local old = redis.call('ZSCORE', key, member)
  if old then note('ZADD', key, old, member) else note('ZREM', key, member) end
end

local function note_member(key, member)
  note(redis.call('SISMEMBER', key, member) == 1 and 'SADD' or 'SREM', key, member)
end

local function note_whole(key)
  local old = redis.call('DUMP', key)
  if old then note('RESTORE', key, 0, old, 'REPLACE') else note('DEL', key) end
end

inverse.HSET, inverse.HSETNX, inverse.HDEL, inverse.HINCRBY = note_field, note_field, note_field, note_field
inverse.ZADD, inverse.ZREM, inverse.SADD, inverse.SREM = note_score, note_score, note_member, note_member
inverse.SET, inverse.DEL = note_whole, note_whole

function inverse.RENAME(from, to) note('RENAME', to, from) end

function inverse.RPUSH(key)
  redis.call('LLEN', key)  -- fails if the push would
  note('RPOP', key)
end

function inverse.LTRIM(key, count)
  local gone = count > 0 and redis.call('LRANGE', key, 0, count - 1) or {}
  for _, entry in ipairs(gone) do note('LPUSH', key, entry) end
end

local function call(name, ...)
  if inverse[name] then inverse[name](...) end
  return redis.call(name, ...)
end

-- A key that may be large is moved aside, and deleted once its commit has gone through.
local trash = {}

local function discard(key)
  if call('EXISTS', key) == 0 then return end
  trash[#trash + 1] = P .. 'trash:' .. #trash
  call('RENAME', key, trash[#trash])
end

local function score(time) return string.format('%.6f', time) end

local function pairs_of(flat)
  local rows = {}
  for i = 1, #flat, 2 do rows[#rows + 1] = {flat[i], flat[i + 1]} end
  return rows
end

local function value(space, key) return call('HGET', P .. 'd:' .. space, key) or '' end

local function entries(lane, most) return call('LRANGE', P .. 'q:' .. lane, 0, (most or 0) - 1) end

-- Reads

function steps.get(places)
  local found = {}
  for i, place in ipairs(places) do found[i] = value(place[1], place[2]) end
  return found
end

function steps.range(space, start, stop, limit, reverse, room)
  local index, rows, keys = P .. 'k:' .. space, {}, nil
  if reverse then keys = call('ZREVRANGEBYLEX', index, '(' .. stop, '[' .. start, 'LIMIT', 0, limit)
  else keys = call('ZRANGEBYLEX', index, '[' .. start, '(' .. stop, 'LIMIT', 0, limit) end
  for i, key in ipairs(keys) do
    rows[i] = {key, value(space, key)}
    room = room - #rows[i][2]
    if room <= 0 then break end
  end
  return rows
end

function steps.count(space, start, stop, most)
  return math.min(most, call('ZLEXCOUNT', P .. 'k:' .. space, '[' .. start, '(' .. stop))
end

function steps.spaces(start, stop, limit)
  return call('ZRANGEBYLEX', P .. 'spaces', '[' .. start, '(' .. stop, 'LIMIT', 0, limit)
end

function steps.documents(space, ...)
  local rows = steps.range(space, ...)
  for _, row in ipairs(rows) do
    local expires = call('ZSCORE', P .. 'expiry', space .. '\0' .. row[1])
    row[3] = expires and math.max(expires - now, 1) or 0
  end
  return rows
end

function steps.format() return call('GET', P .. 'format') end

function steps.reserved(name)
  local total = 0
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, -1)) do
    total = total + (call('HGET', P .. 'reserved:' .. worker, name) or 0)
  end
  return total
end

function steps.length(lane) return call('LLEN', P .. 'q:' .. lane) end

function steps.depth() return pairs_of(call('HGETALL', P .. 'depth')) end

function steps.lanes()
  local rows = {}
  for i, lane in ipairs(call('ZRANGE', P .. 'lanes', 0, -1)) do
    local about = call('HMGET', P .. 'l:' .. lane, 'route', 'checkpoint')
    rows[i] = {lane, about[1], about[2] or '', entries(lane)}
  end
  return rows
end

function steps.timers()
  local rows = pairs_of(call('ZRANGE', P .. 'timers', 0, -1, 'WITHSCORES'))
  for _, row in ipairs(rows) do
    row[3], row[4], row[5] = unpack(cjson.decode(call('HGET', P .. 'timer', row[1])))
  end
  return rows
end

-- Guards

local guards = {}

function guards.expect(space, key, text) return value(space, key) == text end

function guards.holds(lane, worker) return call('HGET', P .. 'l:' .. lane, 'holder') == worker end

function guards.shorter(lane, than) return steps.length(lane) < than end

function guards.at_most(space, key, field, most)
  local counted = cjson.decode(call('HGET', P .. 'd:' .. space, key) or '{}')[field] or 0
  return counted + steps.reserved(space .. ' ' .. key .. ' ' .. field) / MILLIONTHS <= most
end

-- Documents

function steps.set_format(number) call('SET', P .. 'format', number) end

function steps.put(space, key, text, ttl)
  local new = call('HSET', P .. 'd:' .. space, key, text) == 1
  if new then
    call('ZADD', P .. 'k:' .. space, 0, key)
    call('ZADD', P .. 'spaces', 0, space)
  end
  if ttl > 0 then call('ZADD', P .. 'expiry', score(now + ttl), space .. '\0' .. key)
  elseif not new then call('ZREM', P .. 'expiry', space .. '\0' .. key) end
end

function steps.delete(space, key)
  call('HDEL', P .. 'd:' .. space, key)
  call('ZREM', P .. 'k:' .. space, key)
  call('ZREM', P .. 'expiry', space .. '\0' .. key)
  if call('ZCARD', P .. 'k:' .. space) == 0 then call('ZREM', P .. 'spaces', space) end
end

function steps.add(space, key, counts)
  local total = cjson.decode(call('HGET', P .. 'd:' .. space, key) or '{}')
  for name, count in pairs(counts) do total[name] = (total[name] or 0) + count end
  steps.put(space, key, cjson.encode(total), 0)
end

function steps.drop(prefix)
  local spaces = steps.spaces(prefix .. '/', prefix .. '0', -1)  -- '0' follows '/'
  spaces[#spaces + 1] = prefix
  for _, space in ipairs(spaces) do
    for _, key in ipairs(call('HKEYS', P .. 'd:' .. space)) do
      call('ZREM', P .. 'expiry', space .. '\0' .. key)
    end
    discard(P .. 'd:' .. space)
    discard(P .. 'k:' .. space)
    call('ZREM', P .. 'spaces', space)
  end
end

-- Lanes

function steps.enqueue(lane, route, entry, hold)
  local ready = score(now + hold)
  if call('RPUSH', P .. 'q:' .. lane, entry) == 1 then
    call('HSET', P .. 'l:' .. lane, 'route', route)
    call('ZADD', P .. 'lanes', 0, lane)
    call('ZADD', P .. 'ready:' .. route, ready, lane)
    woken = true
  else
    route = call('HGET', P .. 'l:' .. lane, 'route')
    if hold > 0 then call('ZADD', P .. 'ready:' .. route, 'XX', 'GT', ready, lane) end
  end
  call('HINCRBY', P .. 'depth', route, 1)
end

function steps.timer(key, due, lane, route, entry)
  call('ZADD', P .. 'timers', score(due), key)
  call('HSET', P .. 'timer', key, cjson.encode({lane, route, entry}))
end

function steps.cancel_timer(key)
  call('ZREM', P .. 'timers', key)
  call('HDEL', P .. 'timer', key)
end

function steps.checkpoint(lane, state)
  if call('EXISTS', P .. 'l:' .. lane) == 1 then call('HSET', P .. 'l:' .. lane, 'checkpoint', state) end
end

function steps.release(lane, pause, forgiven)
  local about = call('HMGET', P .. 'l:' .. lane, 'route', 'holder')
  call('SREM', P .. 'held:' .. (about[2] or ''), lane)
  call('HDEL', P .. 'l:' .. lane, 'holder')
  if forgiven > 0 then call('HINCRBY', P .. 'l:' .. lane, 'attempts', -1) end
  call('ZADD', P .. 'ready:' .. about[1], score(now + pause), lane)
  woken = true
end

function steps.finish(lane, count)
  local about = call('HMGET', P .. 'l:' .. lane, 'route', 'holder')
  call('LTRIM', P .. 'q:' .. lane, count, -1)
  call('HINCRBY', P .. 'depth', about[1], -count)
  if guards.shorter(lane, 1) then
    call('SREM', P .. 'held:' .. (about[2] or ''), lane)
    call('DEL', P .. 'l:' .. lane)
    call('ZREM', P .. 'lanes', lane)
  else
    call('HDEL', P .. 'l:' .. lane, 'attempts')
    call('HDEL', P .. 'l:' .. lane, 'checkpoint')
    steps.release(lane, 0, 0)
  end
end

function steps.claim(worker, routes, most, most_entries)
  for _, key in ipairs(call('ZRANGEBYSCORE', P .. 'timers', '-inf', score(now), 'LIMIT', 0, 500)) do
    local lane, route, entry = unpack(cjson.decode(call('HGET', P .. 'timer', key)))
    steps.cancel_timer(key)
    steps.enqueue(lane, route, entry, 0)
  end
  local ready, claims = {}, {}
  if not call('ZSCORE', P .. 'workers', worker) then return claims end
  for _, route in ipairs(routes) do
    local lanes = call(
      'ZRANGEBYSCORE', P .. 'ready:' .. route, '-inf', score(now), 'WITHSCORES', 'LIMIT', 0, most)
    for i = 1, #lanes, 2 do ready[#ready + 1] = {tonumber(lanes[i + 1]), lanes[i], route} end
  end
  table.sort(ready, function(a, b) return a[1] < b[1] end)
  for i = 1, math.min(#ready, most) do
    local _, lane, route = unpack(ready[i])
    call('ZREM', P .. 'ready:' .. route, lane)
    call('SADD', P .. 'held:' .. worker, lane)
    call('HSET', P .. 'l:' .. lane, 'holder', worker)
    local attempts = call('HINCRBY', P .. 'l:' .. lane, 'attempts', 1)
    local state = call('HGET', P .. 'l:' .. lane, 'checkpoint') or ''
    claims[i] = {lane, route, attempts, state, entries(lane, most_entries)}
    changed = true
  end
  return claims
end

-- Workers

function steps.join(worker, ttl) call('ZADD', P .. 'workers', score(now + ttl), worker) end

function steps.give_up(lease, worker)
  if call('HGET', P .. 'leases', lease) == worker then call('HDEL', P .. 'leases', lease) end
end

function steps.reserve(name, worker, amount)
  local key = P .. 'reserved:' .. worker
  if call('HINCRBY', key, name, string.format('%d', amount)) <= 0 then call('HDEL', key, name) end
end

function steps.leave(worker)
  discard(P .. 'reserved:' .. worker)
  for _, lane in ipairs(call('SMEMBERS', P .. 'held:' .. worker)) do steps.release(lane, 0, 0) end
  for _, lease in ipairs(call('HKEYS', P .. 'leases')) do steps.give_up(lease, worker) end
  call('ZREM', P .. 'workers', worker)
end

function steps.renew(worker, ttl, wants, dead)
  if not call('ZSCORE', P .. 'workers', worker) then return nil end
  steps.join(worker, ttl)
  for _, other in ipairs(dead) do steps.leave(other) end
  for _, other in ipairs(call('ZRANGEBYSCORE', P .. 'workers', '-inf', score(now))) do
    steps.leave(other)
  end
  for _, name in ipairs(wants) do call('HSETNX', P .. 'leases', name, worker) end
  for _, route in ipairs(call('HKEYS', P .. 'depth')) do  -- the clock has stepped back
    local ready = P .. 'ready:' .. route
    for _, lane in ipairs(call('ZRANGEBYSCORE', ready, score(now + LONGEST_WAIT), '+inf')) do
      call('ZADD', ready, score(now), lane)
    end
  end
  for _, place in ipairs(call('ZRANGEBYSCORE', P .. 'expiry', '-inf', score(now), 'LIMIT', 0, 3000)) do
    local cut = string.find(place, '\0', 1, true)
    steps.delete(string.sub(place, 1, cut - 1), string.sub(place, cut + 1))
  end
  return {call('ZRANGE', P .. 'workers', 0, -1), pairs_of(call('HGETALL', P .. 'leases'))}
end

-- The copy expires, in case its reader dies before deleting it.
function steps.copy(to)
  local names = {'format', 'spaces', 'expiry', 'lanes', 'depth', 'timers', 'timer'}
  for index, kinds in pairs({spaces = {'d:', 'k:'}, lanes = {'q:', 'l:'}}) do
    for _, name in ipairs(call('ZRANGE', P .. index, 0, -1)) do
      names[#names + 1] = kinds[1] .. name
      names[#names + 1] = kinds[2] .. name
    end
  end
  for _, name in ipairs(names) do
    call('COPY', P .. name, to .. name)
    call('EXPIRE', to .. name, 86400)
  end
end

local function run(ops)
  local result
  for index, op in ipairs(ops) do
    local name = op[1]
    if not guards[name] then
      result = steps[name](unpack(op[2]))
      changed = changed or name ~= 'claim'
    elseif not guards[name](unpack(op[2])) then
      return index - 1
    end
  end
  return result
end

-- A client whose connection broke sends its batch again, and gets the first run's results.
local receipt = ARGV[3] and P .. 'receipt:' .. ARGV[3]
if receipt then
  local last = call('HMGET', receipt, 'number', 'results')
  if last[1] == ARGV[4] then return last[2] end
end
local results = {}
for i, ops in ipairs(cjson.decode(ARGV[2])) do
  local ok, result = pcall(run, ops)
  if not ok then
    -- Redis refuses a script's first write when it is full or read-only: that is an outage. Any
    -- other error fails this call alone, since running the batch again would double the others.
    local text = type(result) == 'table' and result.err or tostring(result)
    for _, outage in ipairs({'OOM', 'READONLY', 'MISCONF', 'NOREPLICAS'}) do
      if string.find(text, outage, 1, true) then return redis.error_reply(text) end
    end
    for last = #undo, 1, -1 do redis.pcall(unpack(undo[last])) end
    result = {error = text}
  end
  for _, key in ipairs(trash) do redis.call('UNLINK', key) end
  undo, trash = {}, {}
  results[i] = result or cjson.null
end
results = cjson.encode(results)
if receipt and changed then
  redis.call('HSET', receipt, 'number', ARGV[4], 'results', results)
  call('EXPIRE', receipt, 86400)
end
if woken then call('PUBLISH', P .. 'work', '') end
return results
