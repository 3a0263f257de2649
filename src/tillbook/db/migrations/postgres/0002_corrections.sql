alter table charges add column markups json;
alter table charges add column refund_surplus bigint;
alter table charges add column added_payee text;
alter table grants add column origin bigint;
alter table grants add column charge_id text collate "C";
drop index listings_of_models;
create index listings_of_models on listings (id) where kind = 'model';
create index reviews_about on reviews (account, coalesce(charge_id, about));
create index reviews_of_marks on reviews (about) where kind = 'unpriced_usage';

-- Format 1 forgot the refunds that a correction left above a charge's amount. The journal has them.
update charges set refund_surplus = nullif(
    (select sum(amount) from entries where charge_id = charges.id and kind <> 'charge' and kind = 'refund') - refunded, 0
) where id in (select charge_id from entries where kind <> 'charge' and kind = 'refund');

-- A hold has its call's markups. Where there is no hold, the account's present markups are the best that is known.
update charges set markups = (select markups from accounts where id = charges.account)
where account in (select id from accounts where markups is not null) and not byok
    and not exists (select 1 from holds where id = 'hold_' || substr(charges.id, 5));
update charges set markups = (select markups from holds where id = 'hold_' || substr(charges.id, 5))
where id in (select 'chg_' || substr(id, 6) from holds where markups is not null and not byok);

-- Format 1 left an item open after the refund that it asked for.
update reviews set resolution = 'mended', (resolved_by, resolved_at) = (
    select actor, booked_at from entries
    where charge_id = reviews.charge_id and kind <> 'charge' and kind = 'refund' and booked_at >= reviews.created_at
    order by sequence limit 1
) where resolution is null and kind in ('release_after_charge', 'never_settled') and exists (
    select 1 from entries
    where charge_id = reviews.charge_id and kind <> 'charge' and kind = 'refund' and booked_at >= reviews.created_at
);

-- It also left an item open after its call had been billed. A charge that a release took back has the digest 0.
update reviews set resolution = 'mended', resolved_by = 'tillbook', resolved_at = (
    select case when booked_at > reviews.created_at then booked_at else reviews.created_at end
    from charges where id = reviews.charge_id
) where resolution is null and kind in ('settle_after_release', 'unconfirmed_call')
    and exists (select 1 from charges where id = reviews.charge_id and digest <> 0);
