create table rail_marks (
    rail       text primary key,
    read_until integer not null
);

create index payments_of_rail on payments (rail, created_at, id);

-- Format 1 said only in an item's message that its payment was made in test mode.
update reviews set proposal = json_set(proposal, '$.live', json('false'))
where kind = 'unmatched_payment' and proposal is not null and message like '% in test mode came by %';
