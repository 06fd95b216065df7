-- From here on the schema only gains things, so processes that know the first five files go on working.
-- They refuse a higher row in `migrations`, so each file leaves a function that is named for its version.

-- Idempotency records and their steps, whose operations never wait for a user's transaction.

-- The result reports a failure, as a 5xx response does. Its claim then stays beside it.
alter table distlock.results add column if not exists has_failed boolean not null default false;

alter table distlock.claims
    -- Rows in `steps` count only while this is set. Processes that know only the first five files leave them behind.
    add column if not exists has_steps boolean not null default false,
    -- 'due' or 'last' for a workflow, which keeps its `retain` until it has a result.
    add column if not exists pin text,
    add column if not exists about bytea,
    add column if not exists started bigint,
    -- Of the latest failure. It is empty if that attempt never ended.
    add column if not exists cause text,
    -- A retry may follow the attempt with this number.
    add column if not exists allowed bigint;

-- A write counts only if its serial is higher than the last one's. That of a result is 2^53.
create table if not exists distlock.steps (
    prefix bytea not null,
    id bytea not null,
    name bytea not null,
    serial bigint not null,
    value bytea not null,
    primary key (prefix, id, name)
);

-- A process does not start if there is a table that its role may not use. So whoever may use `claims` may use this one.
do $$
declare
    given record;
begin
    for given in
        select privilege_type, case grantee when 0 then 'public' else grantee::regrole::text end as role
        from pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        where oid = 'distlock.claims'::regclass and privilege_type in ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
    loop
        execute format('grant %s on distlock.steps to %s', given.privilege_type, given.role);
    end loop;
end $$;

-- What an operation answers: a state in words, and the items that its function names for that state.
do $$ begin
    create type distlock.reply as (state text, numbers bigint[], data bytea[]);
exception when duplicate_object then end $$;

create or replace function distlock.say(state text, numbers bigint[] default null, data bytea[] default null)
returns distlock.reply language sql immutable as $$
    select row(state, numbers, data)::distlock.reply
$$;

create or replace function distlock.name_of(client uuid, owner bigint) returns bytea language sql immutable as $$
    select (replace(client::text, '-', '') || ':' || owner)::bytea
$$;

-- Whether the claim is over while its transaction is still open. If it is not, whatever that has committed
-- is visible to the next statement.
create or replace function distlock.is_overdue(claim distlock.claims, at bigint) returns boolean
language plpgsql as $$
begin
    if claim.until <= at then
        return not pg_try_advisory_xact_lock_shared(distlock.mark_of(claim.client, claim.owner));
    end if;
    return false;
end $$;

-- Answers `claimed` (attempt; each step's name and value), `running` (time left), `overdue` (its transaction's
-- mark), `done` (the result), `large` (a result's writer, for `read_result`), `mismatch` or `blocked` (the last owner).
create or replace function distlock.begin_attempt(
    c distlock.caller, record bytea, at bigint,
    asker bigint, ttl bigint, keep_for bigint, at_most_once boolean, waits boolean, max_size bigint, creates boolean,
    print bytea, description bytea
) returns distlock.reply language plpgsql as $$
declare
    claim distlock.claims;
    done distlock.results;
    is_overdue boolean;
    is_own boolean;
    this_attempt bigint;
begin
    select * into claim from distlock.claims where prefix = c.prefix and id = record;
    is_overdue := found and distlock.is_overdue(claim, at);

    select * into done from distlock.results where prefix = c.prefix and id = record;
    if done.expires > at then
        if done.fingerprint <> print then
            return distlock.say('mismatch');
        elsif distlock.has_standby() then
            perform from distlock.results where prefix = c.prefix and id = record for key share;
        end if;
        if octet_length(done.result) > max_size then
            return distlock.say('large', null, array[(done.client || ':' || done.owner)::bytea]);
        end if;
        return distlock.say('done', null, array[done.result]);
    elsif found then
        delete from distlock.results where prefix = c.prefix and id = record;
        -- The claim of an attempt that committed and then died ends with its result.
        if (claim.client, claim.owner) = (done.client, done.owner) and not done.has_failed then
            delete from distlock.claims where prefix = c.prefix and id = record;
            delete from distlock.steps where prefix = c.prefix and id = record;
            claim := null;
        end if;
    end if;

    if is_overdue then
        return distlock.say('overdue', array[distlock.mark_of(claim.client, claim.owner)]);
    elsif claim.until + claim.retain <= at then
        if claim.has_steps and creates then
            delete from distlock.steps where prefix = c.prefix and id = record;
        end if;
        claim := null;
    end if;
    is_own := claim.client = c.client and claim.owner = asker;
    if claim.fingerprint <> print or claim.id is null and not creates then
        return distlock.say('mismatch');
    -- An owner's repeat is granted again, but not a late copy after its attempt has ended.
    elsif is_own and claim.has_ended or not is_own and claim.until > at then
        if waits and not claim.is_awaited then
            update distlock.claims set is_awaited = true where prefix = c.prefix and id = record;
        end if;
        return distlock.say('running', array[greatest(claim.until - at, 0)]);
    elsif not is_own and at_most_once and claim.allowed is distinct from claim.attempt then
        return distlock.say('blocked', null, array[distlock.name_of(claim.client, claim.owner)]);
    end if;
    this_attempt := coalesce(claim.attempt + (not is_own)::integer, 1);
    insert into distlock.claims (prefix, id, fingerprint, attempt, client, owner, until, retain, about, started)
    values (c.prefix, record, print, this_attempt, c.client, asker, at + ttl, keep_for, description, at)
    on conflict (prefix, id) do update
    set (fingerprint, attempt, client, owner, until, has_ended, about, started)
            = (print, this_attempt, c.client, asker, at + ttl, false, description, at),
        retain = case when claim.pin is null then keep_for else claim.retain end,
        cause = case when claim.has_ended then claim.cause else '' end,
        has_steps = claim.has_steps is true, pin = claim.pin, allowed = claim.allowed;
    if claim.has_steps then
        return distlock.say('claimed', array[this_attempt], array(
            select unnest(array[name, value]) from distlock.steps where prefix = c.prefix and id = record
        ));
    end if;
    return distlock.say('claimed', array[this_attempt]);
end $$;

-- Answers `there`, `gone` if the attempt is no longer the owner's, or `ended` (the step's result, if that is another).
-- A `keep_for` above zero pins the record, which needs a lease that is live.
create or replace function distlock.save_step(
    c distlock.caller, record bytea, at bigint, asker bigint, this_serial bigint, keep_for bigint, is_last boolean,
    step bytea, stored bytea
) returns distlock.reply language plpgsql as $$
declare
    had_steps boolean;
    result bytea;
begin
    select has_steps into had_steps from distlock.claims
    where prefix = c.prefix and id = record and client = c.client and owner = asker and not has_ended
        and (keep_for = 0 or until > at);
    if not found then
        return distlock.say('gone');
    elsif not had_steps then
        delete from distlock.steps where prefix = c.prefix and id = record;
    end if;
    if not had_steps or keep_for > 0 then
        update distlock.claims set has_steps = true, retain = greatest(retain, keep_for),
            pin = case when keep_for = 0 then pin when is_last then 'last' else 'due' end
        where prefix = c.prefix and id = record;
    end if;
    -- A conflict locks the row even if it stays as it is, so the commit waits for a standby too.
    insert into distlock.steps as old values (c.prefix, record, step, this_serial, stored)
    on conflict (prefix, id, name) do update set serial = this_serial, value = stored where old.serial < this_serial;
    if not found then
        select value into result from distlock.steps
        where prefix = c.prefix and id = record and name = step and serial = 1::bigint << 53 and value <> stored;
        if found then
            return distlock.say('ended', null, array[result]);
        end if;
    end if;
    return distlock.say('there');
end $$;

-- Answers `done` (the result) while that is the one which `writer` stored, and else `gone`.
create or replace function distlock.read_result(c distlock.caller, record bytea, writer bytea)
returns distlock.reply language plpgsql as $$
declare
    stored bytea;
begin
    select result into stored from distlock.results
    where prefix = c.prefix and id = record and (client || ':' || owner)::bytea = writer;
    return case when found then distlock.say('done', null, array[stored]) else distlock.say('gone') end;
end $$;

-- `ending` is as for `finish`, or 'failed', which has a result as 'done' has. Answers `there` if the attempt
-- was still the owner's, and else `gone`.
create or replace function distlock.end_attempt(
    c distlock.caller, record bytea, at bigint, asker bigint, keep_result_for bigint, ending text, why text, stored bytea
) returns distlock.reply language plpgsql as $$
declare
    claim distlock.claims;
begin
    select * into claim from distlock.claims
    where prefix = c.prefix and id = record and client = c.client and owner = asker and not has_ended;
    if claim.pin is not null and ending = 'done' then
        update distlock.claims set retain = keep_result_for where prefix = c.prefix and id = record;
    end if;
    if distlock.finish(c, record, at, asker, replace(ending, 'failed', 'crashed'), stored) <> array[1::bigint] then
        return distlock.say('gone');
    elsif claim.id is null then
        -- This is a repeat.
        null;
    elsif ending in ('failed', 'crashed') then
        update distlock.claims set cause = why where prefix = c.prefix and id = record;
        -- A failure that comes after a person has allowed a retry must not stand in its way.
        if ending = 'failed' and claim.allowed is distinct from claim.attempt then
            insert into distlock.results
            values (c.prefix, record, claim.fingerprint, claim.attempt, c.client, asker, at + claim.retain, stored, true)
            on conflict do nothing;
        end if;
    -- An attempt that did nothing has not used a permission.
    elsif ending in ('freed', 'unstarted') and claim.allowed >= claim.attempt - 1 then
        update distlock.claims set allowed = attempt where prefix = c.prefix and id = record;
    elsif claim.has_steps and ending in ('done', 'committed') then
        delete from distlock.steps where prefix = c.prefix and id = record;
    end if;
    return distlock.say('there');
end $$;

-- Deletes the claims of attempts whose transactions have stored their results, which a failover may have undone.
-- It waits for no row. `records` has a space between its ids.
create or replace function distlock.drop_claims(c distlock.caller, records bytea, owners bigint[]) returns void
language plpgsql as $$
declare
    ids bytea[] := string_to_array(encode(records, 'escape'), ' ');
    claim record;
begin
    for i in 1..cardinality(ids) loop
        delete from distlock.claims
        where ctid = (
            select ctid from distlock.claims
            where prefix = c.prefix and id = ids[i] and client = c.client and owner = owners[i] for update skip locked
        ) and (select client = c.client and owner = owners[i] from distlock.results where prefix = c.prefix and id = ids[i])
        returning is_awaited, has_steps into claim;
        if claim.has_steps then
            delete from distlock.steps where prefix = c.prefix and id = ids[i];
        end if;
        if claim.is_awaited then
            perform pg_notify('distlock', 'record 0 ' || encode(ids[i], 'hex'));
        end if;
    end loop;
end $$;

-- `remedy` is 'forget', 'allow' or 'resolve'. Answers `done`, `gone`, `running`, `overdue` (its transaction's mark), or
-- `changed` (whether it has succeeded; its owner).
create or replace function distlock.repair_record(
    c distlock.caller, record bytea, at bigint,
    had_succeeded boolean, pinned_result_lasts bigint, remedy text, seen_owner bytea, stored bytea
) returns distlock.reply language plpgsql as $$
declare
    claim distlock.claims;
    done distlock.results;
    has_succeeded boolean;
    last_owner bytea;
begin
    select * into claim from distlock.claims where prefix = c.prefix and id = record;
    if distlock.is_overdue(claim, at) then
        return distlock.say('overdue', array[distlock.mark_of(claim.client, claim.owner)]);
    end if;
    select * into done from distlock.results where prefix = c.prefix and id = record and expires > at for key share;
    has_succeeded := done.has_failed is false;
    last_owner := coalesce(distlock.name_of(done.client, done.owner), distlock.name_of(claim.client, claim.owner));
    if done.id is null and claim.until > at then
        return distlock.say('running');
    elsif done.id is null and (claim.until + claim.retain > at) is not true then
        return distlock.say('gone');
    elsif remedy = 'resolve' and has_succeeded and done.result = stored then
        return distlock.say('done');
    elsif last_owner <> seen_owner or has_succeeded <> had_succeeded then
        return distlock.say('changed', array[has_succeeded::integer], array[last_owner]);
    end if;

    delete from distlock.results where prefix = c.prefix and id = record;
    if remedy = 'allow' then
        update distlock.claims set allowed = attempt where prefix = c.prefix and id = record;
        update distlock.steps set value = '-' where prefix = c.prefix and id = record and value = '?';
        return distlock.say('done');
    end if;
    delete from distlock.claims where prefix = c.prefix and id = record;
    delete from distlock.steps where prefix = c.prefix and id = record;
    if remedy = 'resolve' then
        -- Under another owner, so that an attempt which wakes learns that its own result is not stored.
        insert into distlock.results values (
            c.prefix, record, claim.fingerprint, claim.attempt, claim.client, -claim.owner,
            at + case when claim.pin is null then claim.retain else pinned_result_lasts end, stored
        );
    end if;
    return distlock.say('done');
end $$;

-- Answers `gone`, or `running`, `done` or `failed` (attempts, time left, start, whether there is a cause, whether a retry
-- is allowed, whether its pin is the last; owner, fingerprint, about, cause, and each step's name and first byte).
create or replace function distlock.describe_record(c distlock.caller, record bytea, at bigint)
returns distlock.reply language sql as $$
    select coalesce(
        (select distlock.say(
            'done', array[attempt, expires - at, 0, 0, 0, 0], array[distlock.name_of(client, owner), fingerprint, '', '']
        ) from distlock.results where prefix = c.prefix and id = record and expires > at and not has_failed),
        (select distlock.say(
            case when until > at then 'running' else 'failed' end,
            array[
                attempt, until - at + case when until > at then 0 else retain end, coalesce(started, 0),
                (cause is not null or not has_ended)::integer, (allowed = attempt is true)::integer,
                (pin = 'last' is true)::integer
            ],
            array[
                distlock.name_of(client, owner), fingerprint, coalesce(about, ''),
                convert_to(case when has_ended then coalesce(cause, '') else '' end, 'utf8')
            ] || array(
                select unnest(array[name, substring(value for 1)]) from distlock.steps
                where has_steps and prefix = c.prefix and id = record
            )
        ) from distlock.claims
        where prefix = c.prefix and id = record and until + retain > at and not exists (
            -- The claim of an attempt that committed and then died ends with its result.
            select from distlock.results
            where (prefix, id, client, owner) = (claims.prefix, claims.id, claims.client, claims.owner) and not has_failed
        )),
        distlock.say('gone')
    )
$$;

-- Looks at the next 5,000 claims. Answers `listed` (the last of their ids, and those that have failed), with no data
-- after the last claim.
create or replace function distlock.list_failed(c distlock.caller, after bytea, at bigint)
returns distlock.reply language sql as $$
    select distlock.say('listed', null, case when count(*) > 0 then
        (array_agg(id))[count(*)] || coalesce(array_agg(id) filter (where has_failed), '{}')
    end)
    from (
        select id, until <= at and until + retain > at and pin is distinct from 'due' and not exists (
            select from distlock.results
            where (prefix, id) = (claims.prefix, claims.id) and not has_failed
                and (expires > at or (client, owner) = (claims.client, claims.owner)) offset 0
        ) as has_failed
        from distlock.claims where prefix = c.prefix and id > after order by id limit 5000
    ) as page
$$;

create or replace function distlock.version_6() returns void language sql as '';
