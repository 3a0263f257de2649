alter table payouts add column sent_at integer;

-- Format 1 did not mark its attempts, so any payout that is under way may have been tried until its errand was due.
update payouts set sent_at = coalesce((select due_at from outbox where outbox.id = 'msg_' || payouts.id), created_at)
where state = 'pending' and reference is null;
