-- The way in for a client's own connections.

-- For the earlier files' functions that answer whether something was there.
create or replace function distlock.say_if_there(answer bigint[]) returns distlock.reply language sql immutable as $$
    select distlock.say(case answer[1] when 1 then 'there' when 0 then 'gone' else 'locked' end)
$$;

-- `n` has an operation's numbers, in the order of its function's parameters. What the earlier files' functions
-- answer in numbers gets its name here.
create or replace function distlock.carry_out(
    c distlock.caller, op text, name bytea, at bigint, n bigint[], word bytea, data bytea
) returns distlock.reply language plpgsql as $$
declare
    numbers bigint[];
    answer distlock.answer;
    -- The start of a word that has two parts.
    verb text;
begin
    case op
        when 'acquire' then
            numbers := distlock.acquire(c, name, at, n[1], n[2], n[3], n[4], n[5], n[6:]);
            if numbers[1] = 1 then
                -- With whether others wait.
                return distlock.say('granted', numbers[2:] || ((distlock.first_waiter(c, name, at)).client is not null)::integer::bigint);
            end if;
            return distlock.say(case numbers[1] when 0 then 'busy' else 'other permits' end, numbers[2:]);
        when 'release' then return distlock.say_if_there(distlock.release(c, name, at, n[1], n[2], n[3]));
        when 'begin_attempt' then
            return distlock.begin_attempt(c, name, at, n[1], n[2], n[3], n[4] = 1, n[5] = 1, n[6], n[7] = 1, word, data);
        when 'save_step' then return distlock.save_step(c, name, at, n[1], n[2], n[3], n[4] = 1, word, data);
        when 'end_attempt' then
            verb := split_part(encode(word, 'escape'), ' ', 1);
            return distlock.end_attempt(c, name, at, n[1], n[2], verb, encode(substring(word from length(verb) + 2), 'escape'), data);
        when 'send' then
            numbers := distlock.send(c, name, at, n[1], n[2], n[3], word, data);
            return distlock.say(case when numbers[1] < 0 then 'locked' else 'sent' end, numbers);
        when 'take' then
            answer := distlock.take(c, name, at, n[1], n[2], n[3], n[4], word);
            if answer.data is null then
                return distlock.say('nothing', answer.numbers[2:]);
            end if;
            -- Its last attempt, after a lease that ended, is not for a consumer that has other messages in hand.
            if n[5] = 1 and answer.numbers[2] >= n[3]
                and (select error from distlock.messages where id = answer.numbers[1]) = word
            then
                perform distlock.conclude(c, name, at, n[1], answer.numbers[1], 'unseen', 0, word);
                return distlock.say('suspect');
            end if;
            return distlock.say('taken', answer.numbers, answer.data);
        when 'conclude' then
            return distlock.say_if_there(distlock.conclude(c, name, at, n[1], n[2], encode(word, 'escape'), n[3], data));
        when 'renew' then return distlock.renew(c, encode(word, 'escape'), name, at, n[1], n[2], n[3]);
        when 'send_all' then return distlock.say('sent', distlock.send_all(c, name, at, n, data));
        when 'drop_claims' then perform distlock.drop_claims(c, word, n);
        when 'announce' then perform distlock.announce(c, name, at);
        when 'stop_watching' then perform distlock.stop_watching(c, name, at, n[1]);
        when 'withdraw' then return distlock.say_if_there(distlock.withdraw(c, name, at, n[1]));
        when 'force_release' then return distlock.say_if_there(distlock.force_release(c, name, at, n[1]));
        when 'inspect_lock' then
            answer := distlock.inspect_lock(c, name, at);
            return distlock.say('listed', at || answer.numbers, answer.data);
        when 'list_locks' then return distlock.say('listed', null, distlock.list_locks(c, word, at));
        when 'read_result' then return distlock.read_result(c, name, word);
        when 'repair_record' then
            verb := split_part(encode(word, 'escape'), ' ', 1);
            return distlock.repair_record(c, name, at, n[1] = 1, n[2], verb, substring(word from length(verb) + 2), data);
        when 'list_failed' then return distlock.list_failed(c, word, at);
        when 'list_queues' then return distlock.say('listed', null, distlock.list_queues(c, word));
        when 'describe_record' then return distlock.describe_record(c, name, at);
        when 'end_overdue' then return distlock.end_backend(n[1], null);
        when 'end_own' then return distlock.end_backend(distlock.mark_of(c.client, n[1]), null);
        when 'edit' then return distlock.say_if_there(distlock.edit(c, name, at, n[1], encode(word, 'escape')));
        when 'count_page' then return distlock.count_page(c, name, at, n[1], n[2], n[3]);
        when 'list_dead' then
            answer := distlock.list_dead(c, name, n[1]);
            return distlock.say('listed', answer.numbers, answer.data);
        when 'sweep_table' then return distlock.sweep_table(encode(word, 'escape'), at);
        when 'ping' then
            lock table distlock.holders in row exclusive mode nowait;
            perform distlock.ping(c, n[1] = 1);
            return distlock.say('alive', array[distlock.place()]);
    end case;
    return distlock.say('done');
end $$;

-- Runs a group of operations in the caller's transaction, until their answers reach a megabyte or half of the
-- caller's patience is spent. They come sorted by name, so no two groups deadlock. An operation with no subject takes
-- no lock. `sizes` has two items for each answer: how many of `numbers` and of `data` belong to it.
-- The planner's settings keep a plan that was made for an empty table good for a full one.
create or replace function distlock.serve(
    prefix bytea, client text, label bytea, patience bigint,
    ops text[], subjects text[], names bytea[], arguments text[], words bytea[], payloads bytea[],
    out states text[], out sizes integer[], out numbers bigint[], out data bytea[]
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
set plan_cache_mode = force_generic_plan
-- Whoever waits for a table or a row keeps a connection from the others, so it soon gives up and is sent again.
set lock_timeout = '100ms' as $$
declare
    c distlock.caller := (prefix, client::uuid, label);
    at bigint := distlock.clock();
    give_up bigint := at + patience;
    key bigint;
    reply distlock.reply;
    item bytea;
    bytes bigint := 0;
begin
    states := '{}';
    sizes := '{}';
    numbers := '{}';
    data := '{}';
    perform distlock.commit_durably();
    for i in 1..cardinality(ops) loop
        if subjects[i] <> '' and (subjects[i], names[i]) is distinct from (subjects[i - 1], names[i - 1]) then
            key := distlock.key_of(subjects[i], prefix, names[i]);
            -- Another group has a name until its commit, which is worth a longer wait.
            if not pg_try_advisory_xact_lock(key) and not distlock.wait_for(key, patience / 4) then
                raise 'another call has had the name for too long' using errcode = 'lock_not_available';
            end if;
        end if;
        at := distlock.clock();
        reply := distlock.carry_out(c, ops[i], names[i], at, arguments[i]::bigint[], words[i], payloads[i]);
        states := states || reply.state;
        sizes := sizes || array[coalesce(cardinality(reply.numbers), 0), coalesce(cardinality(reply.data), 0)];
        numbers := numbers || reply.numbers;
        foreach item in array coalesce(reply.data, '{}') loop
            data := data || item;
            bytes := bytes + length(item);
        end loop;
        exit when bytes >= 1048576 or at > give_up - patience / 2;
        -- It may have waited with its queue's lock in hand, so others get their turn first.
        exit when ops[i] = 'send' and reply.state = 'locked';
    end loop;
    -- The client may have sent an undo by now.
    if distlock.clock() > give_up then
        raise 'the call took longer than its client waits' using errcode = 'lock_not_available';
    end if;
end $$;

-- `serve` in a transaction of its own, which ends before the reply is sent: a client that freezes holds no lock.
create or replace procedure distlock.serve_and_commit(
    prefix bytea, client text, label bytea, patience bigint,
    ops text[], subjects text[], names bytea[], arguments text[], words bytea[], payloads bytea[],
    out states text[], out sizes integer[], out numbers bigint[], out data bytea[]
) language plpgsql as $$
declare
    cancelled_after interval := nullif(current_setting('statement_timeout'), '0');
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        commit;
        set transaction isolation level read committed;
    end if;
    select * into states, sizes, numbers, data
    from distlock.serve(prefix, client, label, patience, ops, subjects, names, arguments, words, payloads);
    commit;
    -- A commit whose wait for the standby is cancelled still reports success.
    if clock_timestamp() >= statement_timestamp() + cancelled_after then
        raise 'the commit outlasted statement_timeout' using errcode = 'query_canceled';
    end if;
end $$;

create or replace function distlock.version_9() returns void language sql as '';
