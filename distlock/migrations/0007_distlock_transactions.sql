-- What runs in a user's transaction, and what ends one from outside.
-- `enable_seqscan = off` keeps a plan that was made for an empty table good for a full one.

-- As in the first file. A function in SQL with a WHERE is planned anew at every call.
create or replace function distlock.commit_durably() returns void language plpgsql as $$
begin
    if current_setting('synchronous_commit') in ('off', 'local') then
        perform set_config('synchronous_commit', 'on', true);
    end if;
end $$;

-- Tells this database from every other, on any server. It changes when the server restarts.
create or replace function distlock.place() returns bigint language sql stable as $$
    select hashtextextended(current_database(), (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint)
$$;

-- The other transaction that has this advisory lock to itself. A stored pid would not do, because a pooler
-- reuses backends.
create or replace function distlock.holder_of(key bigint, out pid integer, out transaction text) language sql as $$
    select pid, virtualtransaction from pg_locks
    where locktype = 'advisory' and mode = 'ExclusiveLock' and granted and objsubid = 1 and pid <> pg_backend_pid()
        and database = (select oid from pg_database where datname = current_database())
        and (classid::bigint << 32) | objid::bigint = key
$$;

-- Takes the advisory lock if no transaction has it to itself. A later fence can find only an exclusive holder.
create or replace function distlock.is_let_go(key bigint, is_fence boolean) returns boolean language sql as $$
    select case when is_fence then pg_try_advisory_xact_lock(key) else pg_try_advisory_xact_lock_shared(key) end
$$;

-- Ends the backend that has this advisory lock, but if `only_this` is given, only in that transaction. It does
-- not wait. Answers `over` if there was none, `signalled` or `forbidden`.
create or replace function distlock.end_backend(key bigint, only_this text) returns distlock.reply
language plpgsql as $$
declare
    own_role text := current_setting('role');
    actor text;
    holder record;
begin
    if distlock.is_let_go(key, only_this is not null) then
        return distlock.say('over');
    end if;
    -- The server compares the caller's present role with the other's login role.
    foreach actor in array array[own_role, 'none'] loop
        select * into holder from distlock.holder_of(key);
        begin
            perform set_config('role', actor, true);
            -- The lock is tried last, since reading pg_locks takes long enough for a backend to move on.
            if holder.transaction = coalesce(only_this, holder.transaction)
                and not distlock.is_let_go(key, only_this is not null)
            then
                perform pg_terminate_backend(holder.pid);
            end if;
            perform set_config('role', own_role, true);
            return distlock.say('signalled');
        exception when insufficient_privilege then
            continue;
        end;
    end loop;
    return distlock.say('forbidden');
end $$;

-- Waits up to `patience` for a transaction that has fenced the name before. `source` numbers the store that gave
-- the token, and `is_ordered` says whether a later holder's token is always greater there.
-- Answers `fenced`, `superseded`, `other store`, `sibling`, or `rival` (its transaction).
create or replace function distlock.put_up_fence(
    of_prefix bytea, lock bytea, ours bigint, source integer, is_ordered boolean, patience bigint
) returns distlock.reply language plpgsql set enable_seqscan = off as $$
declare
    key bigint := distlock.key_of('fence', of_prefix, lock);
    -- The transactions of one holder take turns here, so that none ends another.
    siblings bigint := distlock.key_of('fence' || ours || ' ' || source, of_prefix, lock);
    -- With its source, an advisory lock that shows others where an open transaction's tokens are from.
    of_sources integer := 1684632436;
    day bigint := 86400000000;
    rival record;
    is_new boolean;
begin
    perform pg_advisory_xact_lock_shared(of_sources, source);
    if not pg_try_advisory_xact_lock(siblings) and not distlock.wait_for(siblings, patience) then
        return distlock.say('sibling');
    elsif not pg_try_advisory_xact_lock(key) and not distlock.wait_for(key, patience) then
        select * into rival from distlock.holder_of(key);
        if (select bool_and(objid::bigint <> source) from pg_locks
            where locktype = 'advisory' and objsubid = 2 and classid::bigint = of_sources and pid = rival.pid)
        then
            return distlock.say('other store');
        end if;
        return distlock.say('rival', null, array[coalesce(rival.transaction, '')::bytea]);
    end if;

    -- `fenced_at` is rounded to the day, and its remainder is the source, or 0 if that is not known. A new column
    -- could not be added while any fenced transaction is open.
    perform from distlock.fences where prefix = of_prefix and name = lock and fenced_at % day not in (0, source);
    if found then
        return distlock.say('other store');
    end if;
    insert into distlock.fences as old values (of_prefix, lock, ours, distlock.clock() / day * day + source)
    on conflict (prefix, name) do update set token = ours, fenced_at = excluded.fenced_at
    where old.token <= ours or not is_ordered
    returning xmax = 0 into is_new;
    if not found or is_new and is_ordered and ours < (select token from distlock.floors where of = 'fences') then
        return distlock.say('superseded');
    end if;
    return distlock.say('fenced');
end $$;

-- Deletes the waiting message of `timer`, if there is that key, and adds `message`, if there is one. Answers with
-- the new id, or else with how many it deleted. Callers with one key take turns on its row: an advisory lock for
-- each would fill the server's table of locks.
create or replace function distlock.put(
    of_prefix bytea, of_queue bytea, timer bytea, message bytea, delay bigint, not_before bigint, at bigint
) returns bigint language plpgsql set enable_seqscan = off as $$
declare
    deleted bigint;
    added bigint;
begin
    -- It goes round again if it has waited for a transaction that set the timer anew.
    loop
        if timer is not null then
            -- A delete that waited for a consumer's `take` finds nothing, yet keeps the row locked
            -- unless it is rolled back.
            begin
                delete from distlock.messages where prefix = of_prefix and queue = of_queue and key = timer
                returning 1 into strict deleted;
            exception when no_data_found then
                deleted := 0;
            end;
        end if;
        -- Even with no message, since only an insert waits for a row that is not yet committed.
        insert into distlock.messages (prefix, queue, due, key, payload)
        values (of_prefix, of_queue, greatest(at + delay, not_before), timer, coalesce(message, ''))
        on conflict (prefix, queue, key) where key is not null do nothing
        returning id into added;
        exit when found;
    end loop;
    if message is not null then
        return added;
    end if;
    delete from distlock.messages where id = added;
    return deleted;
end $$;

-- By the user's own code, and not by the server's state.
create or replace function distlock.was_made_read_only() returns boolean language sql as $$
    select current_setting('transaction_read_only') = 'on'
        and not (pg_is_in_recovery() or current_setting('default_transaction_read_only') = 'on')
$$;

-- Replaces the very mark that the step began with, which is what forbids two commits. Answers whether that was there.
create or replace function distlock.store_step(of_prefix bytea, record bytea, step bytea, mark bigint, stored bytea)
returns boolean language plpgsql set enable_seqscan = off as $$
begin
    update distlock.steps set serial = 1::bigint << 53, value = stored
    where prefix = of_prefix and id = record and name = step and serial = mark;
    return found;
end $$;

-- Last in a transaction that distlock has begun. It stores the result of a `step` if there is one, else that of a
-- `record`, and with neither it only checks that the transaction can commit. The caller has changed its role for this call,
-- and gets `users_role` back. Answers `stored`, `stored with standby`, `superseded`, `read only`, or `elsewhere` in another
-- database than `place`.
create or replace function distlock.store(
    place bigint, users_role text, of_prefix bytea, by_client text, by_owner bigint, record bytea, stored bytea,
    print bytea, this_attempt bigint, retain bigint, step bytea, mark bigint
) returns text language plpgsql as $$
declare
    state text := case when distlock.has_standby() then 'stored with standby' else 'stored' end;
begin
    perform distlock.commit_durably();
    if record is not null and distlock.was_made_read_only() then
        state := 'read only';
    elsif place <> distlock.place() then
        state := 'elsewhere';
    elsif step is not null then
        if not distlock.store_step(of_prefix, record, step, mark, stored) then
            state := 'superseded';
        end if;
    elsif record is not null then
        insert into distlock.results
        values (of_prefix, record, print, this_attempt, by_client::uuid, by_owner, distlock.clock() + retain, stored);
    end if;
    users_role := set_config('role', users_role, true);
    return state;
end $$;

-- The way in for the other calls in a user's transaction. The call is in settings, where a statement with parameters has
-- put it, so that the statement which calls this can have none and be sent together with two changes of role.
-- An operation that belongs to a client's database answers `elsewhere` in any other.
create or replace function distlock.in_transaction(out state text, out number bigint, out word text)
language plpgsql as $$
declare
    op text := nullif(current_setting('distlock.op', true), '');
    b bytea[] := nullif(current_setting('distlock.bytes', true), '');
    n bigint[] := nullif(current_setting('distlock.numbers', true), '');
    reply distlock.reply;
begin
    if op is null then
        reply.state := 'no transaction';
    elsif distlock.was_made_read_only() then
        reply.state := 'read only';
    elsif op = 'fence' then
        reply := distlock.put_up_fence(b[1], b[2], n[1], n[2]::integer, n[3] = 1, n[4]);
    elsif op = 'end_rival' then
        reply := distlock.end_backend(distlock.key_of('fence', b[1], b[2]), encode(b[3], 'escape'));
    elsif n[1] <> distlock.place() then
        reply.state := 'elsewhere';
    else
        reply := distlock.say('sent', array[distlock.put(b[1], b[2], b[3], b[4], n[2], n[3], distlock.clock())]);
    end if;
    state := reply.state;
    number := reply.numbers[1];
    word := encode(reply.data[1], 'escape');
end $$;

create or replace function distlock.version_7() returns void language sql as '';
