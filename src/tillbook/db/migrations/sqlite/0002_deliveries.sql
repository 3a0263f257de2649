create index outbox_dead on outbox (destination) where state = 'dead';
