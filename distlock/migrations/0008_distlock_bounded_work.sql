-- Operations that wait for nothing, or do a bounded part of a large job.

-- Renews a lease of any `kind`. Answers `there`, `gone`, or `locked` if another call has its row.
-- It waits for no table, row or name, so all renewals can share one connection. That is safe, because a holder
-- stops before its deadline here: a renewal that commits after that is of no use to it.
create or replace function distlock.renew(
    c distlock.caller, kind text, subject bytea, at bigint, asker bigint, first_token bigint, ttl bigint
) returns distlock.reply language plpgsql as $$
begin
    if kind = 'lock' then
        lock table distlock.holders in row exclusive mode nowait;
        -- Such a late renewal leaves its row beside that of the next holder.
        perform from distlock.holders as own join distlock.holders as later using (prefix, name)
        where prefix = c.prefix and name = subject and own.token = first_token and later.token > first_token
            and 0 in (own.mode, later.mode);
        if found then
            return distlock.say('gone');
        end if;
        perform from distlock.holders
        where prefix = c.prefix and name = subject and token = first_token and client = c.client and owner = asker
            and deadline > at
        for no key update skip locked;
        if found then
            perform distlock.renew_lock(c, subject, at, asker, first_token, ttl);
            return distlock.say('there');
        end if;
        perform from distlock.holders
        where prefix = c.prefix and name = subject and token = first_token and client = c.client and owner = asker
            and deadline > at;
    elsif kind = 'record' then
        lock table distlock.claims in row exclusive mode nowait;
        perform from distlock.claims
        where prefix = c.prefix and id = subject and client = c.client and owner = asker and until > at and not has_ended
        for no key update skip locked;
        if found then
            perform distlock.renew_claim(c, subject, at, asker, ttl);
            return distlock.say('there');
        end if;
        perform from distlock.claims
        where prefix = c.prefix and id = subject and client = c.client and owner = asker and until > at and not has_ended;
    else
        lock table distlock.messages in row exclusive mode nowait;
        perform from distlock.messages where client = c.client and owner = asker and deadline > at
        for no key update skip locked;
        if found then
            perform distlock.renew_delivery(c, at, asker, ttl);
            return distlock.say('there');
        end if;
        perform from distlock.messages where client = c.client and owner = asker and deadline > at;
    end if;
    return distlock.say(case when found then 'locked' else 'gone' end);
end $$;

-- `put` for a timer, whose row a user's transaction may have for long. Answers -1 if one has.
create or replace function distlock.put_unless_locked(
    of_prefix bytea, of_queue bytea, timer bytea, message bytea, delay bigint, not_before bigint, at bigint
) returns bigint language plpgsql
-- A row that is not yet committed shows only as a wait.
set lock_timeout = '20ms' as $$
begin
    perform from distlock.messages where prefix = of_prefix and queue = of_queue and key = timer for update nowait;
    return distlock.put(of_prefix, of_queue, timer, message, delay, not_before, at);
exception when lock_not_available then
    return -1;
end $$;

-- It keeps its answers, for the processes that know only the first five files.
create or replace function distlock.send(
    c distlock.caller, of_queue bytea, at bigint,
    asker bigint, delay bigint, not_before bigint, timer bytea, message bytea
) returns bigint[] language plpgsql as $$
declare
    sent bigint;
begin
    select answer into sent from distlock.receipts where client = c.client and owner = asker for key share;
    if found then
        return array[sent];
    elsif timer is null then
        sent := distlock.put(c.prefix, of_queue, null, message, delay, not_before, at);
    else
        sent := distlock.put_unless_locked(c.prefix, of_queue, timer, message, delay, not_before, at);
    end if;
    if sent >= 0 then
        insert into distlock.receipts values (c.client, asker, sent, at);
        if message is not null then
            perform distlock.announce_if_first(c, of_queue, at, greatest(at + delay, not_before));
        end if;
    end if;
    return array[sent];
end $$;

-- Counts a page of the waiting messages and one of the dead, from where the last call stopped. Answers `more` or
-- `counted`: ready, delayed, dead; where it stopped; and of all leased messages, those that are over and the rest.
create or replace function distlock.count_page(
    c distlock.caller, of_queue bytea, at bigint, after_due bigint, after_id bigint, after_dead bigint
) returns distlock.reply language sql as $$
    select distlock.say(
        case when 50000 in (waiting.total, dead.total) then 'more' else 'counted' end,
        array[waiting.past, waiting.total - waiting.past, dead.total]
            || coalesce(waiting.last, array[after_due, after_id])
            || array[coalesce(dead.last, after_dead), leased.past, leased.total - leased.past]
    )
    from (select count(*) as total, count(*) filter (where due <= at) as past, max(array[due, id]) as last from (
            select due, id from distlock.messages
            where prefix = c.prefix and queue = of_queue and state = 'waiting' and (due, id) > (after_due, after_id)
            order by due, id limit 50000
        ) as page) as waiting,
        (select count(*) as total, max(id) as last from (
            select id from distlock.messages
            where prefix = c.prefix and queue = of_queue and state = 'dead' and id > after_dead order by id limit 50000
        ) as page) as dead,
        (select count(*) as total, count(*) filter (where deadline <= at) as past from distlock.messages
            where prefix = c.prefix and queue = of_queue and state = 'leased') as leased
$$;

-- A page of the names of the queues that have a message, in order. Each state has an index of its own.
create or replace function distlock.list_queues(c distlock.caller, after bytea) returns bytea[] language plpgsql as $$
declare
    names bytea[] := '{}';
begin
    while cardinality(names) < 1000 loop
        after := least(
            (select queue from distlock.messages where prefix = c.prefix and queue > after and state = 'waiting' order by 1 limit 1),
            (select queue from distlock.messages where prefix = c.prefix and queue > after and state = 'leased' order by 1 limit 1),
            (select queue from distlock.messages where prefix = c.prefix and queue > after and state = 'dead' order by 1 limit 1)
        );
        exit when after is null;
        names := names || after;
    end loop;
    return names;
end $$;

-- Deletes rows that nothing needs any more from one table: at most 1,000, and about 4 MB. Answers `more` or `swept`.
create or replace function distlock.sweep_table(target text, at bigint) returns distlock.reply language plpgsql
set enable_seqscan = on set enable_tidscan = on as $$
declare
    -- Longer than a client goes on resending.
    long_ago bigint := at - 60000000;
    day bigint := 86400000000;
    rule record;
    has_more boolean;
    greatest_token bigint;
begin
    if not pg_try_advisory_xact_lock(distlock.key_of('sweep', '', target::bytea)) then
        return distlock.say('swept');
    end if;
    select * into strict rule from (values
        ('holders', 'deadline < $1', at - 5000000, 'token + tokens', '0'),
        -- A token that is a plain count, as Redisson's are, has no floor.
        ('fences', 'fenced_at < $1 and token > 1e15', at - 8 * day, 'token', '0'),
        ('waiters', 'deadline < $1', at, '0', '0'),
        ('watchers', 'deadline < $1', at, '0', '0'),
        ('claims', 'until + retain < $1
            and not (has_steps and exists (select from distlock.steps where (prefix, id) = (claims.prefix, claims.id) offset 0))',
            long_ago, '0', '0'),
        ('results', 'expires < $1', long_ago, '0', 'pg_column_size(result)'),
        ('steps', '(prefix, id) in (select prefix, id from distlock.claims where has_steps and until + retain < $1 limit 1000)',
            long_ago, '0', 'pg_column_size(value)'),
        ('receipts', 'made < $1', long_ago, '0', '0')
    ) as rules (name, is_over, limit_, token, size) where name = target;
    execute format(
        'with expired as materialized (select ctid, %4$s as size from distlock.%1$I where %2$s limit 1000 for update skip locked),
        summed as (select ctid, sum(size) over (rows unbounded preceding) - size as before from expired),
        swept as (
            delete from distlock.%1$I where ctid = any(array(select ctid from summed where before < 4000000))
            returning %3$s as token
        )
        select count(*) = 1000 or count(*) < (select count(*) from expired), max(token) from swept',
        rule.name, rule.is_over, rule.token, rule.size
    ) into has_more, greatest_token using rule.limit_;
    if greatest_token > 0 then
        insert into distlock.floors as old values (target, greatest_token)
        on conflict (of) do update set token = greatest(old.token, greatest_token);
    end if;
    return distlock.say(case when has_more then 'more' else 'swept' end);
end $$;

create or replace function distlock.version_8() returns void language sql as '';
