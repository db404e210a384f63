#!lua
-- Advances the state of some keys, as of one instant. It works out no figure of a decision.
--
-- KEYS       for each step, its usage and then its ban
-- ARGV[1]    the time in microseconds, or nothing for the server's
-- ARGV[2]    the steps, as step.rs packs them
-- ARGV[3..]  their rules, as plan.rs packs them
-- Reply      the time, and a report for each step, as report.rs reads them
--
-- Lua has only doubles, so a number that may pass 2^53 is a pair: high * LIMB + low. A difference
-- of two pairs may round, but never across zero, so comparisons are exact.

local call, encode, decode = redis.call, struct.pack, struct.unpack
local ceil, floor, max, min = math.ceil, math.floor, math.max, math.min

local LIMB = 2 ^ 32
local PEEK, TAKE, OVERDRAW, REFUND, REFUND_IN_WINDOW, REFUND_NEWEST, UNDO, BAN, RESET =
  0, 1, 2, 3, 4, 5, 6, 7, 8
local STEP_BYTES = 80
-- How many values one command takes from the Lua stack.
local CHUNK = 4000
-- In seconds: three centuries. A huge burst can owe more than Redis takes for an expiry.
local LONGEST_LIFE = 1e10

local now, shortest_life = tonumber(ARGV[1]), 3600
if not now then
  local time = call('TIME')
  now, shortest_life = time[1] * 1e6 + time[2], 1
end

-- The value of each key, or false. A log is a list, and reads as false.
local values = {}
for first = 1, #KEYS, CHUNK do
  local found = call('MGET', unpack(KEYS, first, min(first + CHUNK - 1, #KEYS)))
  for index = 1, #found do
    values[KEYS[first + index - 1]] = found[index]
  end
end

-- An expiry a little beyond `seconds`. Formatting a number is slow, so each is formatted once.
local expiries = {}
local function expiry(seconds)
  seconds = min(max(ceil(seconds + 0.1), shortest_life), LONGEST_LIFE)
  expiries[seconds] = expiries[seconds] or string.format('%d', seconds)
  return expiries[seconds]
end

local function store(key, value, seconds)
  values[key] = value
  call('SET', key, value, 'EX', expiry(seconds))
end

-- x * y, and what rounding took from it (Dekker's product).
local function multiply(x, y)
  local product, x_spread, y_spread = x * y, x * (2 ^ 27 + 1), y * (2 ^ 27 + 1)
  local x_top, y_top = x_spread - (x_spread - x), y_spread - (y_spread - y)
  local x_rest, y_rest = x - x_top, y - y_top
  return product, x_top * y_top - product + x_top * y_rest + x_rest * y_top + x_rest * y_rest
end

-- The exact quotient and remainder of x * y / divisor, for x and y <= divisor up to 2^52.
local function scale(x, y, divisor)
  local product, lost = multiply(x, y)
  local guess = floor(product / divisor)
  local back, back_lost = multiply(guess, divisor)
  local rest = (product - back) + (lost - back_lost)
  local correction = floor(rest / divisor)
  return guess + correction, rest - correction * divisor
end

-- Each meter takes a rule's constants, and gives the function that applies a step to a key. That
-- returns how much it granted, and the key's state afterwards.

-- Both buckets and the fixed window: algorithm/ledger.rs. What has been minted by now is
-- now * whole + per_beat * floor(now * numerator / denominator).
local function ledger(whole, numerator, denominator, per_beat, beat_seconds, burst_high, burst_low)
  local beats, fraction = scale(now, numerator, denominator)
  local product, lost = multiply(beats, per_beat)
  local minted_high = floor(now / LIMB) * whole + floor(product / LIMB)
  local minted_low = now % LIMB * whole + product % LIMB + lost

  return function(key, verb, times, ticks_high, ticks_low, a, b, c, d)
    local value, total_high, total_low = values[key], 0, 0
    if value then
      total_high, total_low = decode('>I4I4', value)
    end
    -- What is spent.
    local high, low = total_high - minted_high, total_low - minted_low
    if high * LIMB + low < 0 then
      high, low = 0, 0
    end

    local granted = 0
    if verb <= OVERDRAW then
      -- It fits if at most (a, b) is spent, and a tick more from the fraction c on.
      local most_low = fraction >= c and b + 1 or b
      while granted < times and (high - a) * LIMB + (low - most_low) <= 0 do
        if verb == PEEK then
          return times, total_high, total_low, 0
        end
        granted, high, low = granted + 1, high + ticks_high, low + ticks_low
      end
    elseif value then
      -- The charge left the total (a, b). It was made in the window c, or with (c, d) minted.
      local is_newest = total_high == a and total_low == b
      if verb == UNDO and (high - burst_high) * LIMB + (low - burst_low) <= 0 then
        granted = 1
        if (minted_high - c) * LIMB + (minted_low - d) > 0 then
          ticks_high, ticks_low = ticks_high - (minted_high - c), ticks_low - (minted_low - d)
        end
      elseif verb == REFUND_IN_WINDOW then
        granted = beats == c and 1 or 0
      elseif verb == REFUND or is_newest then
        granted = 1
      end
      if ticks_high * LIMB + ticks_low > 0 then
        high, low = high - ticks_high, low - ticks_low
      end
      if high * LIMB + low < 0 then
        high, low = 0, 0
      end
    end

    if granted > 0 then
      local beats_left = ceil((high * LIMB + low) / per_beat) - fraction / denominator
      total_low = (minted_low + low) % LIMB
      total_high = minted_high + high + (minted_low + low - total_low) / LIMB
      store(key, encode('>I4I4', total_high, total_low), beats_left * beat_seconds)
    end
    return granted, total_high, total_low, 0
  end
end

-- algorithm/sliding_counter.rs
local function counter(count, period, debt_cap, grain, saturation)
  local this_window, elapsed = scale(now, 1, period)

  local function rounded(units)
    units = ceil(units / grain) * grain
    return units >= saturation and count or min(units, count)
  end

  return function(key, verb, times, units, charged_in)
    local value, window, current, previous = values[key], 0, 0, 0
    if value then
      window, current, previous = decode('>I8I8I8', value)
    end
    if window < this_window then
      window, current, previous = this_window, 0, window + 1 == this_window and rounded(current) or 0
    end
    local ahead = window - this_window
    local spent = ahead == 0 and current or (ahead - 1) * count + previous + current

    local granted = 0
    if verb <= TAKE then
      local faded = ahead == 0 and scale(previous, elapsed, period) or 0
      local free = count - current - (previous - faded)
      if verb == PEEK or units > free then
        return units <= free and times or 0, window, current, previous
      end
      granted = min(times, floor(free / units))
      current = current + granted * units
    elseif verb == OVERDRAW then
      granted = min(units, max(count + debt_cap - spent, 0))
      current = current + granted
    elseif value and (verb == REFUND or charged_in == this_window) then
      granted = 1
      if ahead == 0 or units < current then
        current = max(current - units, 0)
      else
        window, current, previous = this_window, max(spent - units, 0), count
      end
    end

    if granted > 0 then
      if current > count then
        local filled = floor((current - 1) / count)
        window, current, previous = window + filled, current - filled * count, count
      elseif current + previous == 0 and window > 0 then
        window, previous = window - 1, count
      end
      local life = (window + (current > 0 and 2 or 1)) * period - now
      store(key, encode('>I8I8I8', window, current, previous), life / 1e6)
    end
    return granted, window, current, previous
  end
end

-- algorithm/sliding_log.rs, as a list of one time for each unit, oldest first.
local function log(count, period, debt_cap)
  -- When the entry `back` from the end leaves the log.
  local function leaves(key, back)
    return call('LINDEX', key, string.format('%d', -back)) + period
  end

  -- Few entries have left, as a rule, so this gallops from the oldest and then bisects.
  local function live_entries(key, length)
    local at_least, at_most, stride = 0, length, 1
    while at_least < at_most do
      local back = at_most + 1 - min(stride, ceil((at_most - at_least) / 2))
      if leaves(key, back) > now then
        at_least = back
      else
        at_most, stride = back - 1, stride * 2
      end
    end
    return at_least
  end

  -- The times for as many of `units` as the cap on debt lets in. A unit of debt displaces an
  -- entry, and is stamped with the time at which that one leaves.
  local function stamp(key, held, newest, units)
    local oldest = held > 0 and held + units > count
      and call('LRANGE', key, -held, min(units, held) - held - 1)
    local stamps, made = {}, 0
    newest = max(newest, now)
    repeat
      local owed = floor((newest - now) / period) * count
      local run = min(units - made, count, max(count - held - made, 0) + max(debt_cap - owed, 0))
      for unit = made + 1, made + run do
        local displaced = held + unit - count
        if displaced > 0 then
          newest = max(newest, (stamps[displaced - held] or oldest[displaced]) + period)
        end
        stamps[unit] = newest
      end
      made = made + run
    until run == 0
    return stamps
  end

  local function append(key, stamps)
    local entries, text = {}, nil
    for unit = max(#stamps - count, 0) + 1, #stamps do
      text = stamps[unit] == stamps[unit - 1] and text or string.format('%d', stamps[unit])
      entries[#entries + 1] = text
    end
    for first = 1, #entries, CHUNK do
      call('RPUSH', key, unpack(entries, first, min(first + CHUNK - 1, #entries)))
    end
    call('EXPIRE', key, expiry((stamps[#stamps] + period - now) / 1e6))
  end

  return function(key, verb, times, units)
    local length = call('LLEN', key)
    local held = live_entries(key, length)
    local idle_at = held > 0 and leaves(key, 1) or 0

    local granted, stamps = 0, {}
    if units == 0 and held == count and idle_at - period > now then
      -- In debt, even a cost of nothing waits.
      return 0, held, idle_at - period, idle_at
    elseif verb == OVERDRAW then
      stamps = stamp(key, held, idle_at - period, units)
      granted = #stamps
    elseif verb == PEEK then
      granted = held + units <= count and times or 0
    elseif verb == TAKE then
      granted = min(times, floor((count - held) / units))
      stamps = stamp(key, held, idle_at - period, granted * units)
    end

    if #stamps > 0 then
      append(key, stamps)
      held, idle_at = min(held + #stamps, count), stamps[#stamps] + period
      if length + #stamps > held then
        call('LTRIM', key, string.format('%d', -held), '-1')
      end
    end
    local is_in_the_way = verb <= TAKE and granted < times and units <= count
    return granted, held, is_in_the_way and leaves(key, count - units + 1) or 0, idle_at
  end
end

local meters = {}
local function add_meter(rule, kind, ...)
  meters[rule] = (kind == 0 and ledger or kind == 1 and counter or log)(...)
end
for rule = 1, #ARGV - 2 do
  add_meter(rule, decode('<dddddddd', ARGV[rule + 2]))
end

local steps, reports = ARGV[2], { encode('<d', now) }

-- Applies a step and reports on it. True if it passed.
local function apply(step, is_trial)
  local rule, verb, times, a, b, c, d, e, f = decode('<ddddddddd', steps, (step - 1) * STEP_BYTES + 9)
  local key, ban = KEYS[2 * step - 1], KEYS[2 * step]
  local ban_end = values[ban] and decode('>I8', values[ban]) or 0
  local is_banned = now < ban_end
  local granted, x, y, z = 0, 0, 0, 0
  if verb == BAN then
    if now + a > max(ban_end, now) then
      store(ban, encode('>I8', now + a), a / 1e6)
    end
  elseif verb == RESET then
    values[key], values[ban] = false, false
    call('DEL', key, ban)
  else
    verb = verb == TAKE and (is_trial or is_banned) and PEEK or verb
    granted, x, y, z = meters[rule](key, verb, times, a, b, c, d, e, f)
  end
  reports[step + 1] = encode('<ddddd', granted, is_banned and ban_end or 0, x, y, z)
  return granted > 0 and not is_banned
end

-- A step begins with the number of steps that stand or fall together.
local first = 1
while first * STEP_BYTES <= #steps do
  local last = first + decode('<d', steps, (first - 1) * STEP_BYTES + 1) - 1
  local all_pass = true
  if last > first then
    for step = first, last do
      all_pass = apply(step, true) and all_pass
    end
  end
  if all_pass then
    for step = first, last do
      apply(step, false)
    end
  end
  first = last + 1
end
return table.concat(reports)
