alter table accounts add column booked_at timestamptz;
