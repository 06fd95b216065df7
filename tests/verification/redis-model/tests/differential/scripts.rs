//! Small scripts that probe each conversion, the sandbox and `cmsgpack`.

use fastrand::Rng;

use crate::{START, assert_agreement, call};

/// One script on each line.
async fn assert_agreement_on(scripts: &str) {
    let eval = |script| call(START, &["EVAL", script, "2", "k", "h", "one", "2"]);
    assert_agreement(&scripts.trim().lines().map(eval).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn lua_values_become_the_same_replies() {
    assert_agreement_on(
        r"
        return
        return false
        return true
        return 'a\0\255'
        return 1, 2
        return {KEYS, ARGV}
        return {1.9, -1.9, -0.5, 2^53, 1e18, true, false, type, {}, {{'deep'}}}
        return {1, nil, 3}
        return {1, name = 2}
        return {ok = 'OK'}
        return {ok = 'two\nlines'}
        return {err = 'bare'}
        return {err = 'ERR two\r\nlines', ok = 'OK', 1}
        return {err = 1, ok = true, 2}
        return {{ok = 'FINE'}, {err = 'NOSCRIPT nested'}}",
    )
    .await;
}

#[tokio::test]
async fn commands_take_and_give_the_same_values() {
    assert_agreement_on(
        r"
        return type(redis.call('GET', 'k')) .. tostring(redis.call('MGET', 'k')[1])
        return {redis.call('set', 'k', 'v').ok, redis.call('PING').ok, tostring(redis.call('SET', 'k', 'v', 'NX'))}
        return {type(redis.call('EXISTS', 'k')), type(redis.call('TIME')[1]), #redis.call('HGETALL', 'h')}
        return {redis.pcall('HGET', 'k', 'f').err, select('#', redis.pcall('HGET', 'k', 'f'))}
        return select('#', redis.call('GET', 'k'))
        for _, n in ipairs{0, 7, -7, 0.1, -1.5, 1e-4, 1e-5, 1e15 + 0.5, 2^53, 1e17 - 16, 1e17, 1e100, 1/0, -1/0} do redis.call('PUBLISH', 'c', n) end
        redis.call('PUBLISH', 'c', tonumber('-0'))
        redis.call('SET', 'k', '9007199254740993') return redis.call('INCRBY', 'k', 0)
        local w = {} for i = 1, 7000 do w[i] = 'f' .. i end return redis.call('HSET', 'h', unpack(w))
        return {redis.pcall(), redis.pcall('GET'), redis.pcall('BOGUS')}
        return {redis.pcall('GET', {}), redis.pcall('GET', true), redis.pcall('GET', nil)}",
    )
    .await;
}

#[tokio::test]
async fn scripts_fail_in_the_same_ways() {
    assert_agreement_on(
        r"
        return (
        return undefined
        created = 1
        KEYS = 1
        error('plain')
        error('REFUSED without a position', 0)
        error({err = 'CUSTOM code'})
        return 1 + {}
        redis.call('SET', 'k', 'kept') redis.call('HGET', 'k', 'f') redis.call('DEL', 'k')
        return {pcall(redis.call, 'HGET', 'k', 'f')}
        return {pcall(function() return undefined end)}
        return {pcall(error, {err = 'A table'})}
        return {pcall(error, {'no err'})}
        return {pcall(unpack, {1, 2, 3})}",
    )
    .await;
}

#[tokio::test]
async fn cmsgpack_packs_the_same_bytes_and_reads_them_back() {
    let values = r"
        nil, true, false, type
        0, 127, 128, 255, 256, 65535, 65536, 2^32 - 1, 2^32, 1000000000123456, 2^62
        -1, -32, -33, -128, -129, -32768, -32769, -2^31, -2^31 - 1, -2^63
        1.5, 0.1, -0.1, 1e30, 2^64, 1/0, -1/0, tonumber('-0')
        '', '12', '\0\255', text(31), text(32), text(255), text(256), text(65535), text(65536)
        {}, list(15), list(16), list(65535), list(65536)
        {{'client', '1', -1, 1000000000123, false}, {}}, {}
        {name = {1}}, {[0] = 1}, {[2] = 1}, {[1.5] = 1}, {1, nil, 3}
        nest(15), nest(16), nest(17)";
    let round_trip = |values| {
        format!(
            "local function text(n) return string.rep('x', n) end
             local function list(n) local t = {{}} for i = 1, n do t[i] = i % 9 end return t end
             local function nest(n) return n == 0 and 1 or {{nest(n - 1)}} end
             local packed = cmsgpack.pack({values})
             return {{packed, cmsgpack.pack(cmsgpack.unpack(packed))}}"
        )
    };
    let eval = |values| call(START, &["EVAL", &round_trip(values), "0"]);
    assert_agreement(&values.trim().lines().map(eval).collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn cmsgpack_refuses_the_same_calls() {
    assert_agreement_on(
        r"
        local packed = cmsgpack.pack()
        local value = cmsgpack.unpack({})
        local value = cmsgpack.unpack('\193')
        return {pcall(cmsgpack.unpack, '\146\1')}
        return {pcall(cmsgpack.unpack, '')}
        return {pcall(cmsgpack.unpack, 12)}",
    )
    .await;
}

#[tokio::test]
async fn cmsgpack_reads_random_bytes_in_the_same_way() {
    // Not packed again, because NaN's bits and the order of a map need not survive.
    const DESCRIBE: &str = "
        local results = {pcall(cmsgpack.unpack, ARGV[1])}
        if not results[1] then return results[2] end
        for i = 2, 12 do
          local value = results[i]
          results[i] = type(value) == 'table' and 'table' or value ~= value and 'NaN' or tostring(value)
        end
        return results";
    let mut rng = Rng::with_seed(1);
    let random_call = |_| {
        let (now, mut words) = call(START, &["EVAL", DESCRIBE, "0"]);
        let ranges = [0..=2, 0..=255, 0xc0..=0xdf];
        words.push((0..rng.usize(1..12)).map(|i| rng.u8(ranges[(i + 2) % 3].clone())).collect());
        (now, words)
    };
    assert_agreement(&(0..1000).map(random_call).collect::<Vec<_>>()).await;
}
