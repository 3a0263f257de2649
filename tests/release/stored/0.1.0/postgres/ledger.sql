--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: refuse_change(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    raise exception '% is append-only', tg_table_name;
end
$$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: accounts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.accounts (
    id text NOT NULL COLLATE pg_catalog."C",
    credit_limit bigint,
    paused boolean NOT NULL,
    allowance json,
    low_balance bigint,
    display json,
    card json,
    auto_refill json,
    payee text,
    markups json,
    budgeted boolean NOT NULL,
    created_at timestamp with time zone NOT NULL,
    balance bigint NOT NULL,
    held bigint NOT NULL,
    sequence bigint NOT NULL,
    debt bigint NOT NULL,
    borrowed bigint NOT NULL,
    repaid bigint NOT NULL,
    recovery_debt bigint NOT NULL,
    refill_due_at timestamp with time zone,
    due_at timestamp with time zone,
    waiting boolean NOT NULL
)
WITH (fillfactor='50');


--
-- Name: accruals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.accruals (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    amount bigint NOT NULL,
    house text NOT NULL,
    about text NOT NULL COLLATE pg_catalog."C",
    listing text,
    "grant" bigint,
    matures_at timestamp with time zone NOT NULL,
    booked_at timestamp with time zone NOT NULL
);


--
-- Name: append_only_tables; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.append_only_tables AS
 SELECT ((pg_trigger.tgrelid)::regclass)::text AS name
   FROM pg_trigger
  WHERE ((pg_trigger.tgfoid = ('public.refuse_change'::regproc)::oid) AND (pg_trigger.tgenabled <> 'D'::"char"));


--
-- Name: budgets; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.budgets (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    scope text NOT NULL COLLATE pg_catalog."C",
    series text NOT NULL COLLATE pg_catalog."C",
    counts_from timestamp with time zone NOT NULL,
    "limit" bigint NOT NULL,
    "window" text NOT NULL,
    timezone text NOT NULL,
    "user" text,
    key text,
    run text,
    feature text,
    model text,
    per text,
    include_byok boolean NOT NULL,
    alert_only boolean NOT NULL,
    notify_at json NOT NULL,
    throttle_at bigint NOT NULL
);


--
-- Name: charges; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.charges (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    amount bigint NOT NULL,
    cost bigint NOT NULL,
    refunded bigint NOT NULL,
    absorbed bigint NOT NULL,
    held bigint,
    model text,
    served_model text,
    service_tier text,
    usage json,
    lines json NOT NULL,
    estimated boolean NOT NULL,
    price_book bigint NOT NULL,
    markup_bps bigint NOT NULL,
    discount_bps bigint,
    payees json,
    earnings json,
    owed_until bigint,
    provider_request_id text COLLATE pg_catalog."C",
    occurred_at timestamp with time zone NOT NULL,
    booked_at timestamp with time zone NOT NULL,
    reconciled_at timestamp with time zone,
    entry_id text,
    draws json NOT NULL,
    digest bigint NOT NULL,
    "user" text,
    feature text,
    run text,
    app text,
    key_id text,
    byok boolean NOT NULL,
    request_id text COLLATE pg_catalog."C",
    description text,
    metadata json
);


--
-- Name: charge_earnings; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.charge_earnings AS
 SELECT charges.id,
    charges.account,
    (earning.value ->> 'owner'::text) AS owner,
    ((earning.value ->> 'amount'::text))::bigint AS amount
   FROM public.charges,
    LATERAL json_array_elements(charges.earnings) earning(value);


--
-- Name: charge_sums; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.charge_sums AS
 SELECT charges.id,
    charges.account,
    charges.amount,
    charges.cost,
    charges.refunded,
    charges.absorbed,
    charges.reconciled_at,
    billed.lines_cost,
    billed.lines_amount,
    drawn.drawn
   FROM public.charges,
    LATERAL ( SELECT sum(((line.value ->> 4))::bigint) AS lines_cost,
            sum(((line.value ->> 5))::bigint) AS lines_amount
           FROM json_array_elements(charges.lines) line(value)) billed,
    LATERAL ( SELECT COALESCE(sum(((draw.value ->> 1))::bigint), (0)::numeric) AS drawn
           FROM json_array_elements(charges.draws) draw(value)) drawn;


--
-- Name: charge_usage; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.charge_usage AS
 SELECT charges.id,
    charges.account,
    charges.amount,
    charges.cost,
    charges.refunded,
    charges.absorbed,
    charges.held,
    charges.model,
    charges.served_model,
    charges.service_tier,
    charges.usage,
    charges.lines,
    charges.estimated,
    charges.price_book,
    charges.markup_bps,
    charges.discount_bps,
    charges.payees,
    charges.earnings,
    charges.owed_until,
    charges.provider_request_id,
    charges.occurred_at,
    charges.booked_at,
    charges.reconciled_at,
    charges.entry_id,
    charges.draws,
    charges.digest,
    charges."user",
    charges.feature,
    charges.run,
    charges.app,
    charges.key_id,
    charges.byok,
    charges.request_id,
    charges.description,
    charges.metadata,
    to_char((charges.occurred_at AT TIME ZONE 'UTC'::text), 'YYYY-MM-DD'::text) AS day,
    ((charges.usage ->> 'input_tokens'::text))::bigint AS input_tokens,
    ((charges.usage ->> 'output_tokens'::text))::bigint AS output_tokens,
    ((charges.usage ->> 'cache_read_tokens'::text))::bigint AS cache_read_tokens,
    ((charges.usage ->> 'cache_write_tokens'::text))::bigint AS cache_write_tokens
   FROM public.charges;


--
-- Name: entries; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.entries (
    id text NOT NULL,
    account text NOT NULL COLLATE pg_catalog."C",
    sequence bigint NOT NULL,
    kind text NOT NULL,
    amount bigint NOT NULL,
    balance_after bigint NOT NULL,
    house text NOT NULL,
    moves json NOT NULL,
    currency text,
    rate bigint,
    local_amount bigint,
    charge_id text COLLATE pg_catalog."C",
    corrects text,
    reason text,
    actor text,
    payment_id text COLLATE pg_catalog."C",
    idempotency_key text,
    occurred_at timestamp with time zone NOT NULL,
    booked_at timestamp with time zone NOT NULL
);


--
-- Name: entry_moves; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.entry_moves AS
 SELECT entries.account,
    entries.sequence,
    entries.kind,
    entries.booked_at,
    ((move.value ->> 0))::bigint AS grant_number,
    ((move.value ->> 1))::bigint AS amount
   FROM public.entries,
    LATERAL json_array_elements(entries.moves) move(value);


--
-- Name: grants; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.grants (
    account text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    kind text NOT NULL,
    amount bigint NOT NULL,
    remaining bigint NOT NULL,
    live boolean NOT NULL,
    expires_at timestamp with time zone,
    draw_order bigint NOT NULL,
    from_allowance boolean NOT NULL,
    awaited bigint NOT NULL
)
WITH (fillfactor='50');


--
-- Name: holds; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.holds (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    amount bigint NOT NULL,
    byok_cost bigint NOT NULL,
    state text NOT NULL,
    settling text,
    model text,
    alternatives json,
    service_tier text,
    max_output_tokens bigint,
    price_book bigint NOT NULL,
    markup_bps bigint NOT NULL,
    markups json,
    payees json,
    provider_request_id text,
    usage_so_far json,
    amount_so_far bigint,
    ttl bigint NOT NULL,
    idempotency_key text,
    placed_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    closed_at timestamp with time zone,
    "user" text,
    feature text,
    run text,
    app text,
    key_id text,
    byok boolean NOT NULL,
    request_id text,
    description text,
    metadata json
);


--
-- Name: house_entries; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.house_entries (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    about text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL,
    target text NOT NULL,
    amount bigint NOT NULL,
    occurred_at timestamp with time zone NOT NULL,
    booked_at timestamp with time zone NOT NULL
);


--
-- Name: inbox; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.inbox (
    id text NOT NULL COLLATE pg_catalog."C",
    rail text NOT NULL,
    payment_id text NOT NULL COLLATE pg_catalog."C",
    fact json NOT NULL,
    created_at timestamp with time zone NOT NULL,
    is_flagged boolean NOT NULL
);


--
-- Name: keys; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.keys (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    secret_hash text NOT NULL COLLATE pg_catalog."C",
    role text NOT NULL,
    name text,
    "user" text,
    feature text,
    app text,
    models json,
    created_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone,
    revoked_at timestamp with time zone
);


--
-- Name: listings; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.listings (
    id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    owner text NOT NULL COLLATE pg_catalog."C",
    markup_bps bigint NOT NULL,
    share_bps bigint NOT NULL,
    hosted boolean NOT NULL,
    active boolean NOT NULL
);


--
-- Name: outbox; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.outbox (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    destination text NOT NULL COLLATE pg_catalog."C",
    body json NOT NULL,
    charge json,
    state text NOT NULL,
    attempts bigint NOT NULL,
    error text,
    lease text,
    review_id text,
    created_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone NOT NULL
);


--
-- Name: payments; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.payments (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    "grant" bigint NOT NULL,
    entry_id text NOT NULL,
    rail text NOT NULL,
    top_up text COLLATE pg_catalog."C",
    is_provisional boolean NOT NULL,
    amount bigint NOT NULL,
    fee bigint NOT NULL,
    currency text NOT NULL,
    rate bigint NOT NULL,
    local_amount bigint NOT NULL,
    local_fee bigint NOT NULL,
    local_step bigint NOT NULL,
    refunds json NOT NULL,
    disputes json NOT NULL,
    clawed_back bigint NOT NULL,
    fee_returned bigint NOT NULL,
    taken json NOT NULL,
    owed bigint NOT NULL,
    created_at timestamp with time zone NOT NULL
);


--
-- Name: payment_sums; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.payment_sums AS
 SELECT payments.id,
    payments.account,
    payments."grant",
    payments.entry_id,
    payments.rail,
    payments.top_up,
    payments.is_provisional,
    payments.amount,
    payments.fee,
    payments.currency,
    payments.rate,
    payments.local_amount,
    payments.local_fee,
    payments.local_step,
    payments.refunds,
    payments.disputes,
    payments.clawed_back,
    payments.fee_returned,
    payments.taken,
    payments.owed,
    payments.created_at,
    refunded.asked_here,
    refunded.elsewhere,
    ( SELECT COALESCE(sum(((draw.value ->> 1))::bigint), (0)::numeric) AS "coalesce"
           FROM json_array_elements(payments.taken) draw(value)) AS covered,
    ( SELECT count(*) AS count
           FROM json_array_elements(payments.disputes) d(value)
          WHERE ((d.value ->> 'state'::text) = ANY (ARRAY['open'::text, 'lost'::text]))) AS disputed
   FROM public.payments,
    LATERAL ( SELECT COALESCE(sum(((r.value ->> 'amount'::text))::bigint), (0)::numeric) AS asked_here,
            COALESCE(sum(((r.value ->> 'local_amount'::text))::bigint) FILTER (WHERE ((r.value -> 'amount'::text) IS NULL)), (0)::numeric) AS elsewhere
           FROM json_array_elements(payments.refunds) r(value)
          WHERE ((r.value ->> 'state'::text) <> ALL (ARRAY['rejected'::text, 'failed'::text]))) refunded;


--
-- Name: payouts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.payouts (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    method text NOT NULL,
    amount bigint NOT NULL,
    state text NOT NULL,
    payee text,
    reference text,
    failure text,
    actor text,
    created_at timestamp with time zone NOT NULL,
    checked_at timestamp with time zone
);


--
-- Name: price_books; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.price_books (
    number bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    source text NOT NULL,
    settings json NOT NULL,
    providers json NOT NULL,
    undone json NOT NULL
);


--
-- Name: rates; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.rates (
    currency text NOT NULL COLLATE pg_catalog."C",
    day text NOT NULL COLLATE pg_catalog."C",
    rate bigint NOT NULL
);


--
-- Name: receipts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.receipts (
    scope text NOT NULL COLLATE pg_catalog."C",
    operation text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    digest bigint NOT NULL,
    target text NOT NULL
);


--
-- Name: repayments; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.repayments (
    account text NOT NULL COLLATE pg_catalog."C",
    start bigint NOT NULL,
    stop bigint NOT NULL,
    "grant" bigint NOT NULL
);


--
-- Name: reviews; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.reviews (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    message text NOT NULL,
    charge_id text COLLATE pg_catalog."C",
    about text,
    message_id text,
    unbooked json,
    proposal json,
    created_at timestamp with time zone NOT NULL,
    resolution text,
    resolved_by text,
    resolved_at timestamp with time zone
);


--
-- Name: rollups; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.rollups (
    account text NOT NULL COLLATE pg_catalog."C",
    grain text NOT NULL COLLATE pg_catalog."C",
    period text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C",
    key_id text NOT NULL COLLATE pg_catalog."C",
    byok boolean NOT NULL,
    shard bigint NOT NULL,
    calls bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    cost bigint NOT NULL,
    amount bigint NOT NULL
)
WITH (fillfactor='70');


--
-- Name: runs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.runs (
    id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    subject text,
    started_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone,
    error text,
    result json
);


--
-- Name: sign_ins; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.sign_ins (
    secret_hash text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL,
    token_id text,
    link_hash text,
    account text,
    base_url text,
    return_url text,
    expires_at timestamp with time zone NOT NULL
);


--
-- Name: tallies; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.tallies (
    series text NOT NULL COLLATE pg_catalog."C",
    period bigint NOT NULL,
    subject text NOT NULL COLLATE pg_catalog."C",
    shard bigint NOT NULL,
    spent bigint NOT NULL,
    held bigint NOT NULL,
    notified bigint NOT NULL,
    refused_at bigint NOT NULL
)
WITH (fillfactor='50');


--
-- Name: tally_totals; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.tally_totals AS
 SELECT tallies.series,
    tallies.period,
    ''::text AS subject,
    0 AS shard,
    (sum(tallies.spent))::bigint AS spent,
    (sum(tallies.held))::bigint AS held,
    0 AS notified,
    0 AS refused_at
   FROM public.tallies
  GROUP BY tallies.series, tallies.period;


--
-- Name: tillbook_versions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.tillbook_versions (
    version integer NOT NULL
);


--
-- Name: top_ups; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.top_ups (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    rail text NOT NULL,
    kind text NOT NULL,
    method text,
    live boolean NOT NULL,
    state text NOT NULL,
    amount bigint NOT NULL,
    fee bigint NOT NULL,
    currency text NOT NULL,
    rate bigint NOT NULL,
    local_amount bigint NOT NULL,
    local_fee bigint NOT NULL,
    local_step bigint NOT NULL,
    url text,
    return_url text,
    reference text,
    card json,
    payment_id text COLLATE pg_catalog."C",
    failure text,
    created_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL
);


--
-- Name: variances; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.variances (
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    provider text NOT NULL,
    day text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL,
    reported json NOT NULL,
    reported_at timestamp with time zone NOT NULL,
    ours json NOT NULL,
    price_book bigint NOT NULL,
    markup_bps bigint NOT NULL,
    amount bigint NOT NULL,
    draws json NOT NULL,
    waiting bigint,
    review_id text
);


--
-- Name: writers; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.writers (
    id text NOT NULL COLLATE pg_catalog."C",
    batch bigint NOT NULL,
    used_at timestamp with time zone NOT NULL
)
WITH (fillfactor='10');


--
-- Data for Name: accounts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.accounts (id, credit_limit, paused, allowance, low_balance, display, card, auto_refill, payee, markups, budgeted, created_at, balance, held, sequence, debt, borrowed, repaid, recovery_debt, refill_due_at, due_at, waiting) FROM stdin;
late-200-1	0	f	\N	\N	\N	\N	\N	\N	\N	f	2026-12-21 12:00:00+00	-5	0	1	5	5	0	0	\N	\N	f
late-400-8	0	f	\N	\N	\N	\N	\N	\N	\N	f	2026-12-21 18:00:00+00	-5	0	1	5	5	0	0	\N	\N	f
early	0	f	{"account":"early","amount":5000000,"rollover_cap":2000000,"timezone":"UTC","period_start":"2026-12-01T00:00:00Z","renews_at":"2027-01-01T00:00:00Z","rolled_over":2000000,"replayed":false}	\N	\N	\N	\N	\N	\N	f	2026-11-29 12:00:00+00	6999900	0	5	0	0	0	0	\N	2027-01-01 00:00:00+00	f
late-400-1	0	f	\N	\N	\N	\N	\N	\N	\N	f	2026-12-23 18:00:00+00	-5	0	1	5	5	0	0	\N	\N	f
refiller	0	f	\N	\N	\N	{"rail":"stripe","customer":"cus_35","method":"pm_38","description":"visa ending in 4242","top_up":"top_663924b4d5c003fd28638180001"}	{"account":"refiller","enabled":true,"threshold":1000000,"amount":10000000,"monthly_cap":50000000,"operators_cap":50000000,"month":"2026-12","spent":10000000,"attempt":"top_663924b4d5c0042db3646320001","declines":0,"paused_until":null,"replayed":false}	\N	\N	f	2026-12-24 00:00:00+00	0	0	0	0	0	0	0	\N	\N	f
imported	0	f	\N	\N	\N	\N	\N	\N	\N	f	2026-12-24 00:00:00+00	12500000	0	1	0	0	0	0	\N	\N	f
owing	0	t	\N	\N	\N	\N	\N	\N	\N	f	2026-12-24 00:00:00+00	-3000000	0	1	3000000	3000000	0	0	\N	\N	f
fan	0	f	\N	\N	{"currency":"gems","credit_value":10000,"carried":5000000000000000}	\N	\N	\N	\N	f	2026-12-24 00:00:00+00	20000000	0	2	0	0	0	0	\N	\N	f
debtor	10000000	f	\N	\N	\N	\N	\N	\N	\N	f	2026-12-24 00:00:00+00	-2000000	0	2	2000000	3000000	1000000	0	\N	\N	f
ada	0	f	\N	\N	\N	\N	\N	17ab77fb-fd5c-4530-bd88-ac6e231bb928	\N	f	2026-12-24 00:00:00+00	2000000	0	1	0	0	0	0	\N	\N	f
disputer	0	f	\N	\N	\N	\N	\N	\N	\N	f	2026-12-24 00:00:00+00	-10000000	0	3	0	0	0	10000000	\N	\N	f
tōkyō	0	f	\N	\N	{"currency":"JPY","credit_value":null,"carried":6482500000000000}	\N	\N	\N	\N	f	2026-12-24 00:00:00+00	37987655	0	4	0	0	0	0	\N	\N	f
globex	\N	f	\N	\N	\N	\N	\N	\N	\N	f	2026-12-24 00:00:00+00	-18885	0	2	18885	18885	0	0	\N	\N	f
acme	0	f	{"account":"acme","amount":5000000,"rollover_cap":2000000,"timezone":"Europe/Paris","period_start":"2026-12-24T00:00:00Z","renews_at":"2026-12-31T23:00:00Z","rolled_over":0,"replayed":false}	500000000	\N	\N	\N	\N	{"lab/*":3000}	t	2026-12-24 00:00:00+00	343042920	344400	21	0	0	0	0	\N	2026-12-27 00:19:00+00	f
\.


--
-- Data for Name: accruals; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.accruals (id, account, owner, kind, amount, house, about, listing, "grant", matures_at, booked_at) FROM stdin;
acr_66355e3792000bec8fb1c680003	fan	ada	charge	28000000	revenue	chg_66355e3792000bec8fb1c680001	poet	1	2026-12-25 00:00:00+00	2026-12-24 00:00:00+00
acr_66355e3792000abe3ffd7f00003	disputer	ada	charge	3500000	revenue	chg_66355e3792000abe3ffd7f00001	poet	1	2026-12-25 00:00:00+00	2026-12-24 00:00:00+00
acr_66355e37920000167b6f1d70003	disputer	ada	chargeback	-3500000	revenue	pi_29	\N	1	1970-01-01 00:00:00+00	2026-12-24 00:00:00+00
acr_663924b4d5c00c69f6a157b0003	ada	ada	payout	-2000000	earnings	pay_663924b4d5c00c69f6a157b0001	\N	\N	1970-01-01 00:00:00+00	2026-12-27 00:04:00+00
acr_663924b4d5c002817b59a790002	ada	ada	payout	-3000000	cash:manual	pay_663924b4d5c002817b59a790001	\N	\N	1970-01-01 00:00:00+00	2026-12-27 00:04:00+00
acr_663924b4d5c00b42d36ea060002	ada	ada	payout	-4000000	cash:routable	pay_663924b4d5c00b42d36ea060001	\N	\N	1970-01-01 00:00:00+00	2026-12-27 00:04:00+00
\.


--
-- Data for Name: budgets; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.budgets (id, account, scope, series, counts_from, "limit", "window", timezone, "user", key, run, feature, model, per, include_byok, alert_only, notify_at, throttle_at) FROM stdin;
service			bud_66355e379200055919e53610001	2026-11-30 15:00:00+00	10000000000	month	Asia/Tokyo	\N	\N	\N	\N	\N	\N	t	f	[50,80,100]	90
each-user	acme		bud_66355e3792000680d0946320001	2026-12-21 00:00:00+00	50000000	week	UTC	\N	\N	\N	\N	\N	user	t	f	[50,80,100]	90
tight	acme		bud_66355e37920003b032d85d70001	1970-01-01 00:00:00+00	100	lifetime	UTC	\N	\N	\N	tight	\N	\N	t	f	[50]	90
\.


--
-- Data for Name: charges; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.charges (id, account, amount, cost, refunded, absorbed, held, model, served_model, service_tier, usage, lines, estimated, price_book, markup_bps, discount_bps, payees, earnings, owed_until, provider_request_id, occurred_at, booked_at, reconciled_at, entry_id, draws, digest, "user", feature, run, app, key_id, byok, request_id, description, metadata) FROM stdin;
chg_6632398deb000bf4135ee790004	early	100	0	0	50	100	\N	\N	\N	\N	[]	f	1	0	\N	\N	\N	\N	\N	2026-12-21 12:00:00+00	2026-12-21 12:00:00+00	\N	ent_6632398deb000e4d43374990001	[[2,100,0]]	-7323924714732158585	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_6632398deb0003d3c61da1a0001	late-200-1	5	0	0	0	\N	\N	\N	\N	\N	[]	f	1	0	\N	\N	\N	\N	\N	2026-12-21 12:00:00+00	2026-12-21 12:00:00+00	\N	ent_6632398deb0003d3c61da1a0002	[[0,5,0]]	-4960030519658639090	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66328a05488005c57849fb90001	late-400-8	5	0	0	0	\N	\N	\N	\N	\N	[]	f	1	0	\N	\N	\N	\N	\N	2026-12-21 18:00:00+00	2026-12-21 18:00:00+00	\N	ent_66328a05488005c57849fb90002	[[0,5,0]]	-4960030519658639090	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66350dc03480041f0f70ef80001	late-400-1	5	0	0	0	\N	\N	\N	\N	\N	[]	f	1	0	\N	\N	\N	\N	\N	2026-12-23 18:00:00+00	2026-12-23 18:00:00+00	\N	ent_66350dc03480041f0f70ef80002	[[0,5,0]]	-4960030519658639090	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66355e3792000a4d3feaa8f0001	acme	60	0	0	0	\N	\N	\N	\N	\N	[]	f	2	550	\N	\N	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e3792000a4d3feaa8f0002	[[2,60,0]]	1144195485777618084	\N	tight	\N	\N	\N	f	\N	\N	\N
chg_66355e379200079646e8b310001	acme	500	1000	0	0	\N	\N	\N	\N	\N	[]	f	2	550	\N	\N	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e379200079646e8b310002	[[2,500,0]]	-201226588695605456	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66355e37920009b8b87dcef0001	acme	0	260	0	0	\N	own/llama	\N	\N	{"input_tokens":1000,"cache_read_tokens":200,"output_tokens":100}	[["input_tokens",1000,200000,0,200,0],["output_tokens",100,600000,0,60,0]]	f	2	0	\N	\N	\N	\N	\N	2026-12-23 23:00:00+00	2026-12-24 00:00:00+00	\N	\N	[]	4926489700004014745	\N	\N	\N	\N	\N	t	\N	\N	\N
chg_66355e379200054162c621a0001	acme	7174	6800	0	0	\N	shop/varied	\N	flex	{"input_tokens":1000,"cache_read_tokens":200,"output_tokens":100}	[["input_tokens",1000,6000000,6330000,6000,6330],["output_tokens",100,8000000,8440000,800,844]]	f	2	550	\N	\N	\N	\N	call-2	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e379200054162c621a0002	[[2,7174,0]]	4926489700004014745	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66355e3792000f2ee6b9f590001	acme	12	10	0	0	\N	lab/two	\N	\N	{"input_tokens":5,"web_searches":1}	[["input_tokens",5,1980000,2400000,10,12]]	f	2	2000	100	\N	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e3792000f2ee6b9f590002	[[2,12,0]]	3852701581115814130	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66355e37920003eb45c60dd0001	globex	2005	1881	0	0	\N	lab/one	\N	\N	{"input_tokens":1000,"cache_read_tokens":200,"output_tokens":100}	[["input_tokens",800,990000,1055000,792,844],["cache_read_tokens",200,495000,527500,99,106],["output_tokens",100,9900000,10550000,990,1055]]	f	2	550	100	\N	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e37920003eb45c60dd0002	[[0,2005,0]]	4926489700004014745	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66355e379200034698c485a0001	debtor	3000000	0	0	0	\N	\N	\N	\N	\N	[]	f	2	550	\N	\N	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e379200034698c485a0002	[[0,3000000,0]]	-5174330918529488640	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66355e37920002749fdc0560001	tōkyō	12345	0	0	0	\N	\N	\N	\N	\N	[]	f	2	550	\N	\N	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e37920002749fdc0560002	[[1,12345,0]]	8085783069827516288	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66355e3792000bec8fb1c680001	fan	80000000	0	0	0	\N	\N	\N	\N	\N	[]	f	2	550	\N	[{"kind":"app","listing":"poet","owner":"ada","markup_bps":10000,"share_bps":7000,"hosted":false}]	[{"listing":"poet","grant":1,"owner":"ada","amount":28000000,"matures_at":"2026-12-25T00:00:00Z"}]	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e3792000bec8fb1c680002	[[1,80000000,0]]	966919220216539707	\N	\N	\N	poet	\N	f	\N	\N	\N
chg_66355e3792000abe3ffd7f00001	disputer	10000000	0	0	0	\N	\N	\N	\N	\N	[]	f	2	550	\N	[{"kind":"app","listing":"poet","owner":"ada","markup_bps":10000,"share_bps":7000,"hosted":false}]	[{"listing":"poet","grant":1,"owner":"ada","amount":3500000,"matures_at":"2026-12-25T00:00:00Z"}]	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	\N	ent_66355e3792000abe3ffd7f00002	[[1,10000000,0]]	906848689525206965	\N	\N	\N	poet	\N	f	\N	\N	\N
chg_66355e3792000047260713e0001	acme	12	10	0	0	8400	lab/one	\N	\N	{"input_tokens":10}	[["input_tokens",10,990000,1200000,10,12]]	t	2	2000	100	\N	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:01:00+00	\N	ent_663924092c700d2cbba719b0001	[[2,12,0]]	-7369571904763505398	\N	\N	\N	\N	\N	f	\N	\N	\N
chg_66355e37920002297fe27f70001	acme	2880	2376	100	0	8400	lab/one	\N	\N	{"input_tokens":1000,"cache_read_tokens":200,"output_tokens":150}	[["input_tokens",800,990000,1200000,792,960],["cache_read_tokens",200,495000,600000,99,120],["output_tokens",150,9900000,12000000,1485,1800]]	f	2	2000	100	\N	\N	\N	call-1	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00	2026-12-27 00:01:00+00	ent_66355e37920002dafb3d65d0001	[[2,2180,0],[4,600,0]]	4926489700004014745	zoë	chat	run-1	\N	\N	f	req-1	値段	{"nested":[1,{"é":null}]}
\.


--
-- Data for Name: entries; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.entries (id, account, sequence, kind, amount, balance_after, house, moves, currency, rate, local_amount, charge_id, corrects, reason, actor, payment_id, idempotency_key, occurred_at, booked_at) FROM stdin;
ent_66169085c7000a1815498f80001	early	1	grant	5000000	5000000	promotions	[[1,5000000]]	\N	\N	\N	\N	\N	monthly allowance	\N	\N	\N	2026-11-29 12:00:00+00	2026-11-29 12:00:00+00
ent_6632398deb000bf4135ee790001	early	2	rollover	0	5000000	promotions	[[1,-2000000],[2,2000000]]	\N	\N	\N	\N	\N	allowance rolled over	tillbook	\N	\N	2026-12-01 00:00:00+00	2026-12-21 12:00:00+00
ent_6632398deb000bf4135ee790002	early	3	expiry	-3000000	2000000	expired	[[1,-3000000]]	\N	\N	\N	\N	\N	credit expired	tillbook	\N	\N	2026-12-01 00:00:00+00	2026-12-21 12:00:00+00
ent_6632398deb000bf4135ee790003	early	4	grant	5000000	7000000	promotions	[[4,5000000]]	\N	\N	\N	\N	\N	monthly allowance	tillbook	\N	\N	2026-12-01 00:00:00+00	2026-12-21 12:00:00+00
ent_6632398deb000e4d43374990001	early	5	charge	-100	6999900	revenue	[[2,-100]]	\N	\N	\N	chg_6632398deb000bf4135ee790004	\N	\N	\N	\N	\N	2026-12-21 12:00:00+00	2026-12-21 12:00:00+00
ent_6632398deb0003d3c61da1a0002	late-200-1	1	charge	-5	-5	revenue	[[0,-5]]	\N	\N	\N	chg_6632398deb0003d3c61da1a0001	\N	\N	\N	\N	\N	2026-12-21 12:00:00+00	2026-12-21 12:00:00+00
ent_66328a05488005c57849fb90002	late-400-8	1	charge	-5	-5	revenue	[[0,-5]]	\N	\N	\N	chg_66328a05488005c57849fb90001	\N	\N	\N	\N	\N	2026-12-21 18:00:00+00	2026-12-21 18:00:00+00
ent_66350dc03480041f0f70ef80002	late-400-1	1	charge	-5	-5	revenue	[[0,-5]]	\N	\N	\N	chg_66350dc03480041f0f70ef80001	\N	\N	\N	\N	\N	2026-12-23 18:00:00+00	2026-12-23 18:00:00+00
ent_66355e37920000db1d0c7f00001	acme	1	grant	300000000	300000000	cash:manual	[[1,300000000]]	\N	\N	\N	\N	\N	bought	ops	wire-1	key-8	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920003e08570cfa0001	acme	2	grant	4000000	304000000	promotions	[[2,4000000]]	\N	\N	\N	\N	\N	trial	\N	\N	key-9	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000d0652967a90001	acme	3	grant	2000000	306000000	promotions	[[3,2000000]]	\N	\N	\N	\N	\N	gift	\N	\N	key-10	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000974d182e610001	acme	4	grant	5000000	311000000	promotions	[[4,5000000]]	\N	\N	\N	\N	\N	monthly allowance	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920008334806d0e0001	acme	5	adjustment	-1000000	310000000	adjustments	[[2,-1000000]]	\N	\N	\N	\N	\N	typo	ops	\N	key-12	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000aa07ca55580001	imported	1	grant	12500000	12500000	opening	[[1,12500000]]	\N	\N	\N	\N	\N	opening balance	operator	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000aa07ca55580002	owing	1	adjustment	-3000000	-3000000	opening	[[0,-3000000]]	\N	\N	\N	\N	\N	opening balance	operator	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000a4d3feaa8f0002	acme	6	charge	-60	309999940	revenue	[[2,-60]]	\N	\N	\N	chg_66355e3792000a4d3feaa8f0001	\N	\N	\N	\N	key-20	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920002dafb3d65d0001	acme	7	charge	-2280	309997660	revenue	[[2,-2280]]	\N	\N	\N	chg_66355e37920002297fe27f70001	\N	\N	\N	\N	key-25	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920003cb4b4e9a70001	acme	8	refund	100	309997760	revenue	[[2,100]]	\N	\N	\N	chg_66355e37920002297fe27f70001	ent_66355e37920002dafb3d65d0001	slow	operator	\N	key-26	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e379200079646e8b310002	acme	9	charge	-1055	309996705	revenue	[[2,-1055]]	\N	\N	\N	chg_66355e379200079646e8b310001	\N	\N	\N	\N	key-29	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000ef1ccea5d40001	acme	10	adjustment	555	309997260	revenue	[[2,555]]	\N	\N	\N	chg_66355e379200079646e8b310001	ent_66355e379200079646e8b310002	goodwill	operator	\N	key-30	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e379200054162c621a0002	acme	11	charge	-7174	309990086	revenue	[[2,-7174]]	\N	\N	\N	chg_66355e379200054162c621a0001	\N	\N	\N	\N	key-32	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000f2ee6b9f590002	acme	12	charge	-12	309990074	revenue	[[2,-12]]	\N	\N	\N	chg_66355e3792000f2ee6b9f590001	\N	\N	\N	\N	key-33	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920003eb45c60dd0002	globex	1	charge	-2005	-2005	revenue	[[0,-2005]]	\N	\N	\N	chg_66355e37920003eb45c60dd0001	\N	\N	\N	\N	key-34	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e379200034698c485a0002	debtor	1	charge	-3000000	-3000000	revenue	[[0,-3000000]]	\N	\N	\N	chg_66355e379200034698c485a0001	\N	\N	\N	\N	key-35	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000edc4ebc5ac0001	debtor	2	grant	1000000	-2000000	cash:manual	[[0,1000000]]	\N	\N	\N	\N	\N	part payment	\N	\N	key-36	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920004a3115a1af0001	tōkyō	1	grant	20000000	20000000	cash:stripe	[[1,20000000]]	JPY	1500000000000	3000	\N	\N	top-up by stripe	tillbook	pi_2	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920002749fdc0560002	tōkyō	2	charge	-12345	19987655	revenue	[[1,-12345]]	JPY	1500000000000	-2	chg_66355e37920002749fdc0560001	\N	\N	\N	\N	key-39	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920004a51aef4ce0001	tōkyō	3	grant	20000000	39987655	cash:bank	[[3,20000000]]	JPY	1500000000000	3000	\N	\N	paid by bank	operator	wire-2	key-40	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000cd21add8350002	tōkyō	4	clawback	-2000000	37987655	cash:bank	[[3,-2000000]]	JPY	1500000000000	-300	\N	ent_66355e37920004a51aef4ce0001	unused	operator	wire-2	key-41	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920000dd76377ff0001	acme	13	grant	20000000	329990074	cash:stripe	[[13,20000000]]	\N	\N	\N	\N	\N	top-up by stripe	tillbook	pi_6	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e379200080d86350bc0002	acme	14	clawback	-3000000	326990074	cash:stripe	[[13,-3000000]]	\N	\N	\N	\N	ent_66355e37920000dd76377ff0001	unused	operator	pi_6	key-43	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000fa1a56e4670002	acme	15	clawback	-956480	326033594	cash:stripe	[[13,-956480]]	\N	\N	\N	\N	ent_66355e37920000dd76377ff0001	payment refunded	tillbook	pi_6	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000b92f0167320001	acme	16	grant	20000000	346033594	cash:stripe	[[16,20000000]]	\N	\N	\N	\N	\N	top-up by stripe	tillbook	pi_16	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000d66bc8f7400002	acme	17	clawback	-20000000	326033594	cash:stripe	[[16,-20000000]]	\N	\N	\N	\N	ent_66355e3792000b92f0167320001	payment disputed	tillbook	pi_16	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e379200071e6b237830002	acme	18	restoration	20000000	346033594	cash:stripe	[[16,20000000]]	\N	\N	\N	\N	ent_66355e3792000b92f0167320001	dispute won	tillbook	pi_16	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920001de1e1ec900001	fan	1	grant	100000000	100000000	cash:stripe	[[1,100000000]]	gems	1000000000000	10000	\N	\N	top-up by stripe	tillbook	pi_25	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000bec8fb1c680002	fan	2	charge	-80000000	20000000	revenue	[[1,-80000000]]	gems	1000000000000	-8000	chg_66355e3792000bec8fb1c680001	\N	\N	\N	\N	key-48	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920005a19cb373c0001	disputer	1	grant	20000000	20000000	cash:stripe	[[1,20000000]]	\N	\N	\N	\N	\N	top-up by stripe	tillbook	pi_29	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000abe3ffd7f00002	disputer	2	charge	-10000000	10000000	revenue	[[1,-10000000]]	\N	\N	\N	chg_66355e3792000abe3ffd7f00001	\N	\N	\N	\N	key-50	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920000167b6f1d70002	disputer	3	clawback	-20000000	-10000000	cash:stripe	[[1,-10000000],[-1,-10000000]]	\N	\N	\N	\N	ent_66355e37920005a19cb373c0001	payment disputed	tillbook	pi_29	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_663924092c700d2cbba719b0001	acme	19	charge	-12	346033582	revenue	[[2,-12]]	\N	\N	\N	chg_66355e3792000047260713e0001	\N	hold expired	tillbook	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:01:00+00
ent_663924092c700d2cbba719b0002	acme	20	expiry	-2990062	343043520	expired	[[2,-2990062]]	\N	\N	\N	\N	\N	credit expired	tillbook	\N	\N	2026-12-25 00:00:00+00	2026-12-27 00:01:00+00
ent_663924092c700423672963b0001	acme	21	adjustment	-600	343042920	revenue	[[4,-600]]	\N	\N	\N	chg_66355e37920002297fe27f70001	ent_66355e37920002dafb3d65d0001	reconciliation	operator	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:01:00+00
ent_6639247b9d500ad2614325f0002	globex	2	adjustment	-16880	-18885	billed_variance	[[0,-16880]]	\N	\N	\N	\N	2026-12-24 lab/one	reconciliation	operator	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:03:00+00
ent_663924b4d5c00c69f6a157b0002	ada	1	grant	2000000	2000000	earnings	[[1,2000000]]	\N	\N	\N	\N	\N	earnings	operator	\N	key-55	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00
\.


--
-- Data for Name: grants; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.grants (account, number, kind, amount, remaining, live, expires_at, draw_order, from_allowance, awaited) FROM stdin;
early	4	promotional	5000000	5000000	t	2027-01-01 00:00:00+00	0	t	0
early	1	promotional	5000000	0	f	2026-12-01 00:00:00+00	0	t	0
early	2	promotional	2000000	1999900	t	2027-01-01 00:00:00+00	0	t	0
acme	1	purchased	300000000	300000000	t	\N	0	f	0
acme	3	promotional	2000000	2000000	t	2027-01-13 00:00:00+00	5	f	0
acme	4	promotional	5000000	4999400	t	2026-12-31 23:00:00+00	0	t	0
imported	1	purchased	12500000	12500000	t	\N	0	f	0
ada	1	purchased	2000000	2000000	t	\N	0	f	0
debtor	2	purchased	1000000	0	f	\N	0	f	0
tōkyō	1	purchased	20000000	19987655	t	\N	0	f	0
tōkyō	3	purchased	20000000	18000000	t	\N	0	f	0
acme	13	purchased	20000000	16043520	t	\N	0	f	0
acme	16	purchased	20000000	20000000	t	\N	0	f	0
fan	1	purchased	100000000	20000000	t	\N	0	f	0
disputer	1	purchased	20000000	0	f	\N	0	f	0
acme	2	promotional	4000000	0	f	2026-12-25 00:00:00+00	0	f	0
\.


--
-- Data for Name: holds; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.holds (id, account, amount, byok_cost, state, settling, model, alternatives, service_tier, max_output_tokens, price_book, markup_bps, markups, payees, provider_request_id, usage_so_far, amount_so_far, ttl, idempotency_key, placed_at, expires_at, closed_at, "user", feature, run, app, key_id, byok, request_id, description, metadata) FROM stdin;
hold_6632398deb000bf4135ee790004	early	100	0	settled	\N	\N	\N	\N	\N	1	0	\N	\N	\N	\N	\N	900	\N	2026-12-21 12:00:00+00	2026-12-21 12:15:00+00	2026-12-21 12:00:00+00	\N	\N	\N	\N	\N	f	\N	\N	\N
hold_66355e37920002297fe27f70001	acme	8400	0	settled	\N	lab/one	\N	\N	500	2	2000	{"lab/*":2000}	\N	\N	\N	\N	900	\N	2026-12-24 00:00:00+00	2026-12-24 00:15:00+00	2026-12-24 00:00:00+00	zoë	chat	run-1	\N	\N	f	req-1	値段	{"nested":[1,{"é":null}]}
hold_66355e37920000c2211bf820001	acme	900	0	released	\N	\N	\N	\N	\N	2	550	{"lab/*":2000}	\N	\N	\N	\N	900	\N	2026-12-24 00:00:00+00	2026-12-24 00:15:00+00	2026-12-24 00:00:00+00	\N	\N	\N	\N	\N	f	\N	\N	\N
hold_66355e3792000047260713e0001	acme	8400	0	expired	\N	lab/one	\N	\N	500	2	2000	{"lab/*":2000}	\N	\N	{"input_tokens":10}	12	60	\N	2026-12-24 00:00:00+00	2026-12-24 00:01:00+00	2026-12-24 00:01:00+00	\N	\N	\N	\N	\N	f	\N	\N	\N
hold_663924b4d5c0056be78ed960001	acme	33600	0	open	\N	lab/two	["lab/one"]	\N	500	2	2000	{"lab/*":2000}	[{"kind":"app","listing":"poet","owner":"ada","markup_bps":10000,"share_bps":7000,"hosted":false}]	call-3	{"input_tokens":10}	48	7200	key-58	2026-12-27 00:04:00+00	2026-12-27 02:04:00+00	\N	zoë	\N	\N	poet	\N	f	\N	\N	\N
hold_663924b4d5c0008c703313c0001	acme	16800	0	open	\N	lab/two	["lab/one"]	\N	500	2	2000	{"lab/*":2000}	\N	call-3	{"input_tokens":10}	24	7200	key-60	2026-12-27 00:04:00+00	2026-12-27 02:04:00+00	\N	zoë	\N	\N	\N	\N	f	\N	\N	\N
hold_663924b4d5c004992f8c6fc0001	acme	8400	0	open	msg_663924b4d5c0087c6c203b50001	lab/one	\N	\N	500	2	2000	{"lab/*":2000}	\N	\N	\N	\N	900	\N	2026-12-27 00:04:00+00	2026-12-27 00:19:00+00	\N	\N	\N	\N	\N	\N	f	\N	\N	\N
hold_663924b4d5c00cdb797b3950001	acme	8400	0	open	\N	lab/one	\N	\N	500	2	2000	{"lab/*":2000}	\N	\N	\N	\N	900	tillbook-retry:not-a-secret-14	2026-12-27 00:04:00+00	2026-12-27 00:19:00+00	\N	zoë	\N	\N	\N	\N	f	\N	\N	\N
hold_663924b4d5c0030790d70400001	acme	8400	0	open	\N	lab/one	\N	\N	500	2	2000	{"lab/*":2000}	\N	\N	\N	\N	900	tillbook-retry:not-a-secret-15	2026-12-27 00:04:00+00	2026-12-27 00:19:00+00	\N	zoë	\N	\N	\N	\N	f	\N	\N	\N
hold_663924b4d5c001798fb3bcaf36f	acme	268800	0	open	\N	lab/one	\N	\N	\N	2	2000	{"lab/*":2000}	\N	\N	\N	\N	910	\N	2026-12-27 00:04:00+00	2026-12-27 00:19:10+00	\N	zoë	\N	\N	\N	\N	f	\N	lease	\N
\.


--
-- Data for Name: house_entries; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.house_entries (id, account, about, source, target, amount, occurred_at, booked_at) FROM stdin;
ent_6632398deb000e4d43374990002	early	chg_6632398deb000bf4135ee790004	losses	revenue	50	2026-12-21 12:00:00+00	2026-12-21 12:00:00+00
ent_66355e37920004a3115a1af0002	tōkyō	pi_2	cash:stripe	fees	906666	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920000dd76377ff0002	acme	pi_6	cash:stripe	fees	910000	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000fa1a56e4670001	acme	pi_6	fees	cash:stripe	43520	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000b92f0167320002	acme	pi_16	cash:stripe	fees	910000	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e3792000d66bc8f7400001	acme	pi_16	fees	cash:stripe	910000	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e379200071e6b237830001	acme	pi_16	fees	cash:stripe	-910000	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920001de1e1ec900002	fan	pi_25	cash:stripe	fees	3300000	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920005a19cb373c0002	disputer	pi_29	cash:stripe	fees	910000	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_66355e37920000167b6f1d70001	disputer	pi_29	fees	cash:stripe	910000	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
ent_6639247b9d500ad2614325f0001		2026-12-24 lab/one	variance	providers	13355	2026-12-24 00:00:00+00	2026-12-27 00:03:00+00
\.


--
-- Data for Name: inbox; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.inbox (id, rail, payment_id, fact, created_at, is_flagged) FROM stdin;
inb_115b6a95584dffa7	stripe	pi_44	{"type":"Refunded","payment_id":"pi_44","id":"re_47","local_amount":2606,"currency":"USD","state":"succeeded","own_id":null}	2026-12-27 00:04:00+00	f
\.


--
-- Data for Name: keys; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.keys (id, account, secret_hash, role, name, "user", feature, app, models, created_at, expires_at, revoked_at) FROM stdin;
key_66355e3792000d6a40333c60001	acme	e8bd6f1edc79789b464c765efd0dda5420f98cfe3fbe459a54db6b5ba92c527e	customer	app	u_42	\N	\N	["lab/*"]	2026-12-24 00:00:00+00	2027-03-24 00:00:00+00	\N
key_66355e37920006e17f8ae490001	acme	89d12f87484b826bae96a24fe80a44695664e12f96b6e26d3fab67eb21a4f159	customer	\N	\N	\N	\N	\N	2026-12-24 00:00:00+00	\N	2026-12-24 00:00:00+00
tok_66355e37920001c17b0742c0001		c4fe8bb5a71b7904228d462f5c0da882b16b13a8606ba5f57517877cb589a5f1	gateway	gateway	\N	\N	\N	\N	2026-12-24 00:00:00+00	\N	\N
\.


--
-- Data for Name: listings; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.listings (id, kind, owner, markup_bps, share_bps, hosted, active) FROM stdin;
own/llama	model	ada	0	7000	t	t
poet	app	ada	10000	7000	f	f
\.


--
-- Data for Name: outbox; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.outbox (id, account, destination, body, charge, state, attempts, error, lease, review_id, created_at, due_at) FROM stdin;
evt_119561facd0a5e52	late-200-1	events	{"type":"balance.debt","timestamp":"2026-12-21T12:00:00Z","data":{"account":"late-200-1","message":"Account 'late-200-1' is in debt, at -$0.000005.","balance":-5,"credit_limit":0}}	\N	done	0	\N	\N	\N	2026-12-21 12:00:00+00	2026-12-21 12:00:00+00
evt_119561facd0a5e52_webhook-ops	late-200-1	webhook-ops	{"type":"balance.debt","timestamp":"2026-12-21T12:00:00Z","data":{"account":"late-200-1","message":"Account 'late-200-1' is in debt, at -$0.000005.","balance":-5,"credit_limit":0}}	\N	done	0	\N	\N	\N	2026-12-21 12:00:00+00	2026-12-21 12:00:00+00
evt_288af751c1959504	late-400-8	events	{"type":"balance.debt","timestamp":"2026-12-21T18:00:00Z","data":{"account":"late-400-8","message":"Account 'late-400-8' is in debt, at -$0.000005.","balance":-5,"credit_limit":0}}	\N	done	0	\N	\N	\N	2026-12-21 18:00:00+00	2026-12-21 18:00:00+00
evt_288af751c1959504_webhook-ops	late-400-8	webhook-ops	{"type":"balance.debt","timestamp":"2026-12-21T18:00:00Z","data":{"account":"late-400-8","message":"Account 'late-400-8' is in debt, at -$0.000005.","balance":-5,"credit_limit":0}}	\N	dead	8	The receiver answered 400.	\N	rev_3c97eaf52535ced1	2026-12-21 18:00:00+00	2026-12-23 12:01:00+00
evt_03d1f6d19d806070	late-400-1	events	{"type":"balance.debt","timestamp":"2026-12-23T18:00:00Z","data":{"account":"late-400-1","message":"Account 'late-400-1' is in debt, at -$0.000005.","balance":-5,"credit_limit":0}}	\N	done	0	\N	\N	\N	2026-12-23 18:00:00+00	2026-12-23 18:00:00+00
evt_d339590975d4ba4d	late-400-8	events	{"type":"outbox.dead","timestamp":"2026-12-23T12:00:00Z","data":{"account":"late-400-8","message":"The delivery of evt_288af751c1959504_webhook-ops failed 8 times: The receiver answered 400.","id":"evt_288af751c1959504_webhook-ops","review":"rev_3c97eaf52535ced1"}}	\N	done	0	\N	\N	\N	2026-12-23 12:00:00+00	2026-12-23 18:00:00+00
evt_03d1f6d19d806070_webhook-ops	late-400-1	webhook-ops	{"type":"balance.debt","timestamp":"2026-12-23T18:00:00Z","data":{"account":"late-400-1","message":"Account 'late-400-1' is in debt, at -$0.000005.","balance":-5,"credit_limit":0}}	\N	pending	1	The receiver answered 400.	\N	\N	2026-12-23 18:00:00+00	2026-12-23 18:00:05+00
evt_c36912858d772d0f	owing	events	{"type":"balance.debt","timestamp":"2026-12-24T00:00:00Z","data":{"account":"owing","message":"Account 'owing' is in debt, at -$3.00.","balance":-3000000,"credit_limit":0}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_30764216b8b96155	acme	events	{"type":"budget.threshold","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"Budget 'tight' has reached 50% of its $0.0001.","percent":50,"budget":"tight","subject":null,"limit":100,"spent":60,"held":0,"resets_at":null}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_9e060daeea7d68ca	acme	events	{"type":"budget.refusing","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"Budget 'tight' has $0.00004 left of $0.0001, and this needs $0.00006. Raise its limit.","budget":"tight","subject":null,"limit":100,"spent":60,"held":0,"resets_at":null}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_733fb5a4cf294af1	acme	events	{"type":"review.opened","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"A release arrived for a call that was billed $0.00228.","review":"rev_371f0549bf81038b","kind":"release_after_charge","charge":"chg_66355e37920002297fe27f70001","about":null}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_4a2b4214c36ee692	acme	events	{"type":"review.opened","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"Usage worth $0.0007 arrived after its hold was released.","review":"rev_7bb50fd2f254ffc8","kind":"settle_after_release","charge":"chg_66355e37920000c2211bf820001","about":null}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_d5fe770dfe53e097	acme	events	{"type":"review.opened","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"lab/two has no price for web_searches, so that part was not billed.","review":"rev_b7ffcf00b35a1d02","kind":"unpriced_usage","charge":"chg_66355e3792000f2ee6b9f590001","about":null}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_87c0ace1cc64fc0a	tōkyō	events	{"type":"payment.received","timestamp":"2026-12-24T00:00:00Z","data":{"account":"tōkyō","message":"Account 'tōkyō' has bought $20.00 of credit.","top_up":"top_66355e3792000fde9fcb11e0001","payment":"pi_2","amount":20000000}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_9eb987a5ef12e190	tōkyō	events	{"type":"payment.reversed","timestamp":"2026-12-24T00:00:00Z","data":{"account":"tōkyō","message":"The credit of 'tōkyō' changed by -$2.00: unused.","payment":"wire-2","amount":-2000000,"recovery_debt":0}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_f5629d1c2ecc90ee	acme	events	{"type":"payment.received","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"Account 'acme' has bought $20.00 of credit.","top_up":"top_66355e3792000f586447bd80001","payment":"pi_6","amount":20000000}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_46084a855c30a307	acme	events	{"type":"payment.reversed","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"The credit of 'acme' changed by -$3.00: unused.","payment":"pi_6","amount":-3000000,"recovery_debt":0}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
msg_ref_66355e379200080d86350bc0001	acme	rail-stripe	{"about":"ref_66355e379200080d86350bc0001","grant":13}	\N	done	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_46574cdb11fdcec9	acme	events	{"type":"payment.reversed","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"The credit of 'acme' changed by -$0.95648: payment refunded.","payment":"pi_6","amount":-956480,"recovery_debt":0}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_bb6f67545109f1c9	acme	events	{"type":"payment.received","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"Account 'acme' has bought $20.00 of credit.","top_up":"top_66355e37920002108cb34fa0001","payment":"pi_16","amount":20000000}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_ffd09d39122fab02	acme	events	{"type":"review.opened","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"Payment pi_16 of $20.00 is questioned; answer dp_19 at stripe.","review":"rev_ee61ba4a2fb895cf","kind":"dispute","charge":null,"about":"dp_19"}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
msg_top_66355e3792000fde9fcb11e0001	tōkyō	rail-stripe	{"about":"top_66355e3792000fde9fcb11e0001","grant":null}	\N	done	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:04:00+00
evt_fd8b7d6f5bc8b4b2	acme	events	{"type":"payment.reversed","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"The credit of 'acme' changed by -$20.00: payment disputed.","payment":"pi_16","amount":-20000000,"recovery_debt":0}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_b9f06136f1bec3ba	acme	events	{"type":"payment.reversed","timestamp":"2026-12-24T00:00:00Z","data":{"account":"acme","message":"The credit of 'acme' changed by $20.00: dispute won.","payment":"pi_16","amount":20000000,"recovery_debt":0}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_31ae3dfa7eafeeea	fan	events	{"type":"payment.received","timestamp":"2026-12-24T00:00:00Z","data":{"account":"fan","message":"Account 'fan' has bought $100.00 of credit.","top_up":"top_66355e3792000f1bcc0a3c80001","payment":"pi_25","amount":100000000}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_a57cddda7a4e3104	disputer	events	{"type":"payment.received","timestamp":"2026-12-24T00:00:00Z","data":{"account":"disputer","message":"Account 'disputer' has bought $20.00 of credit.","top_up":"top_66355e37920009a18cfe4a60001","payment":"pi_29","amount":20000000}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_73fcba49c0b893af	disputer	events	{"type":"review.opened","timestamp":"2026-12-24T00:00:00Z","data":{"account":"disputer","message":"Payment pi_29 of $20.00 is questioned; answer dp_32 at stripe.","review":"rev_e895409d74c19af8","kind":"dispute","charge":null,"about":"dp_32"}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_e3280ee78539d849	disputer	events	{"type":"payment.reversed","timestamp":"2026-12-24T00:00:00Z","data":{"account":"disputer","message":"The credit of 'disputer' changed by -$20.00: payment disputed.","payment":"pi_29","amount":-20000000,"recovery_debt":10000000}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_73b30efb3bfa728f	disputer	events	{"type":"balance.debt","timestamp":"2026-12-24T00:00:00Z","data":{"account":"disputer","message":"Account 'disputer' is in debt, at -$10.00.","balance":-10000000,"credit_limit":0}}	\N	pending	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-24 00:00:00+00
evt_6ad64a2030a75d33		events	{"type":"review.opened","timestamp":"2026-12-27T00:04:00Z","data":{"account":null,"message":"Payment pi_54 of 25.00 USD in test mode came by stripe and was not credited: it matches no top-up. Refund it there, or credit it with `tillbook payment record --rail stripe`.","review":"rev_ea8a9d6feb6d3bcd","kind":"unmatched_payment","charge":null,"about":"pi_54"}}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00
evt_f8d79696d016c9de	acme	events	{"type":"review.opened","timestamp":"2026-12-27T00:02:00Z","data":{"account":"acme","message":"lab's report changes this call by $23.9982 for the customer, and by $19.798515 in cost (other usage).","review":"rev_f1b3083596c22dfe","kind":"large_correction","charge":"chg_66355e37920002297fe27f70001","about":null}}	\N	pending	0	\N	\N	\N	2026-12-27 00:02:00+00	2026-12-27 00:02:00+00
evt_3089842a8915218f		events	{"type":"review.opened","timestamp":"2026-12-27T00:04:00Z","data":{"account":null,"message":"2026-12-24 lab/two: lab reports $20.00 against our $0.00001. That changes provider cost by $19.99999.","review":"rev_5c0b755d68b17b16","kind":"large_correction","charge":null,"about":"lab"}}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00
msg_top_663924b4d5c003fd28638180001	refiller	rail-stripe	{"about":"top_663924b4d5c003fd28638180001","grant":null}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:05:00+00
msg_top_66355e37920009a18cfe4a60001	disputer	rail-stripe	{"about":"top_66355e37920009a18cfe4a60001","grant":null}	\N	done	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:04:00+00
msg_top_66355e3792000f586447bd80001	acme	rail-stripe	{"about":"top_66355e3792000f586447bd80001","grant":null}	\N	done	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:04:00+00
msg_top_66355e37920002108cb34fa0001	acme	rail-stripe	{"about":"top_66355e37920002108cb34fa0001","grant":null}	\N	done	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:04:00+00
msg_top_66355e3792000f1bcc0a3c80001	fan	rail-stripe	{"about":"top_66355e3792000f1bcc0a3c80001","grant":null}	\N	done	0	\N	\N	\N	2026-12-24 00:00:00+00	2026-12-27 00:04:00+00
msg_top_663924b4d5c0042db3646320001	refiller	rail-stripe	{"about":"top_663924b4d5c0042db3646320001","grant":null}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:05:00+00
msg_top_663924b4d5c00f97d8f2a3c0001	acme	rail-stripe	{"about":"top_663924b4d5c00f97d8f2a3c0001","grant":null}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:05:00+00
msg_top_663924b4d5c00033b635a5f0001	acme	rail-stripe	{"about":"top_663924b4d5c00033b635a5f0001","grant":null}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:05:00+00
msg_pay_663924b4d5c00b42d36ea060001	ada	rail-routable	{"about":"pay_663924b4d5c00b42d36ea060001","grant":null}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:05:00+00
msg_663924b4d5c0087c6c203b50001	acme	settles	{"account":"acme","actor":null,"idempotency_key":null}	{"user":null,"feature":null,"run":null,"app":null,"request_id":null,"description":null,"metadata":null,"key_id":null,"byok":false,"id":"chg_663924b4d5c004992f8c6fc0001","account":"acme","amount":2280,"cost":1881,"refunded":0,"absorbed":0,"held":8400,"model":"lab/one","served_model":null,"service_tier":null,"usage":{"input_tokens":1000,"cache_read_tokens":200,"output_tokens":100},"lines":[{"unit":"input_tokens","quantity":800,"cost_rate":990000,"rate":1200000,"cost":792,"amount":960},{"unit":"cache_read_tokens","quantity":200,"cost_rate":495000,"rate":600000,"cost":99,"amount":120},{"unit":"output_tokens","quantity":100,"cost_rate":9900000,"rate":12000000,"cost":990,"amount":1200}],"estimated":false,"price_book":2,"markup_bps":2000,"discount_bps":100,"payees":null,"earnings":null,"owed_until":null,"provider_request_id":null,"occurred_at":"2026-12-27T00:04:00Z","booked_at":"2026-12-27T00:04:00Z","reconciled_at":null,"entry_id":null,"draws":[],"digest":4926489700004014745,"status":"booked","available":null,"replayed":false}	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00
evt_b9500edbc6cb362f		events	{"type":"prices.changed","timestamp":"2026-12-27T00:04:00Z","data":{"account":null,"message":"Price book 3 has 1 change(s) from prices.json."}}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00
evt_4678b13cd62ee636		events	{"type":"prices.changed","timestamp":"2026-12-27T00:04:00Z","data":{"account":null,"message":"Price book 5 has 1 change(s) from prices.json."}}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00
evt_626d0c85fcbdf2c9		events	{"type":"review.opened","timestamp":"2026-12-27T00:04:00Z","data":{"account":null,"message":"lab/one: input_mtok $1.00 → $50.00. In the week before: 3 calls, cost +$0.078101, billed +$0.088984.","review":"rev_ebbf80f7ecec658b","kind":"price_change","charge":null,"about":"lab/one"}}	\N	pending	0	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00
\.


--
-- Data for Name: payments; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.payments (id, account, "grant", entry_id, rail, top_up, is_provisional, amount, fee, currency, rate, local_amount, local_fee, local_step, refunds, disputes, clawed_back, fee_returned, taken, owed, created_at) FROM stdin;
wire-1	acme	1	ent_66355e37920000db1d0c7f00001	manual	\N	f	300000000	0	USD	10000000000	30000	0	1	[]	[]	0	0	[]	0	2026-12-24 00:00:00+00
pi_2	tōkyō	1	ent_66355e37920004a3115a1af0001	stripe	top_66355e3792000fde9fcb11e0001	f	20000000	906666	JPY	1500000000000	3000	136	1	[]	[]	0	0	[]	0	2026-12-24 00:00:00+00
wire-2	tōkyō	3	ent_66355e37920004a51aef4ce0001	bank	\N	f	20000000	0	JPY	1500000000000	3000	0	1	[{"id":"wire-3","local_amount":300,"state":"succeeded","own_id":"ref_66355e3792000cd21add8350001","amount":2000000}]	[]	2000000	0	[[3,2000000,0]]	0	2026-12-24 00:00:00+00
pi_6	acme	13	ent_66355e37920000dd76377ff0001	stripe	top_66355e3792000f586447bd80001	f	20000000	910000	USD	10000000000	2000	91	1	[{"id":"re_9","local_amount":300,"state":"succeeded","own_id":"ref_66355e379200080d86350bc0001","amount":3000000},{"id":"re_12","local_amount":100,"state":"succeeded"}]	[]	3956480	43520	[[13,3956480,0]]	0	2026-12-24 00:00:00+00
pi_16	acme	16	ent_66355e3792000b92f0167320001	stripe	top_66355e37920002108cb34fa0001	f	20000000	910000	USD	10000000000	2000	91	1	[]	[{"id":"dp_19","state":"won","step":1798282113}]	0	0	[]	0	2026-12-24 00:00:00+00
pi_25	fan	1	ent_66355e37920001de1e1ec900001	stripe	top_66355e3792000f1bcc0a3c80001	f	100000000	3300000	USD	10000000000	10000	330	1	[]	[]	0	0	[]	0	2026-12-24 00:00:00+00
pi_29	disputer	1	ent_66355e37920005a19cb373c0001	stripe	top_66355e37920009a18cfe4a60001	f	20000000	910000	USD	10000000000	2000	91	1	[]	[{"id":"dp_32","state":"open","step":0}]	20000000	910000	[[1,10000000,0]]	10000000	2026-12-24 00:00:00+00
\.


--
-- Data for Name: payouts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.payouts (id, account, method, amount, state, payee, reference, failure, actor, created_at, checked_at) FROM stdin;
pay_663924b4d5c00c69f6a157b0001	ada	credit	2000000	paid	\N	\N	\N	operator	2026-12-27 00:04:00+00	\N
pay_663924b4d5c002817b59a790001	ada	manual	3000000	paid	\N	wire-4	\N	operator	2026-12-27 00:04:00+00	\N
pay_663924b4d5c00b42d36ea060001	ada	routable	4000000	pending	17ab77fb-fd5c-4530-bd88-ac6e231bb928	c4056536-aa11-4257-b4c4-b4504b6bcbb3	\N	operator	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00
\.


--
-- Data for Name: price_books; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.price_books (number, created_at, source, settings, providers, undone) FROM stdin;
1	2026-11-29 12:00:00+00	a small catalog	{"markup_bps":0,"floor":0,"overrun":"absorb","default_max_output_tokens":4096,"earnings_mature_days":30,"models":{},"markups":{},"discounts":{}}	{"lab":{"cards":[{"id":"varied","standard":[{"rates":{"input_tokens":[4000000,[]],"output_tokens":[8000000,[]]}},{"rates":{"input_tokens":[5000000,[[500,6000000]]],"output_tokens":[8000000,[]]},"since":"2026-01-01"},{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"daily":["01:00:00","02:00:00"]}],"variants":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"service_tier":"flex"}],"match":["or","",[["regex","^var(y|ied)$",[]],["and","",[["contains","ari",[]],["ends_with","-x",[]]]],["equals","varied",[]]]],"context_window":100000},{"id":"one","standard":[{"rates":{"input_tokens":[1000000,[]],"output_tokens":[10000000,[]],"cache_read_tokens":[500000,[]]}}],"match":["starts_with","one",[]]},{"id":"two","standard":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[20000000,[]]}}],"match":["equals","two",[]]}]},"shop":{"cards":[],"aliases":["starts_with","shop",[]],"makes":["starts_with","shop-",[]],"resells":["lab"]}}	[]
2	2026-12-24 00:00:00+00	new settings	{"markup_bps":550,"floor":10000,"overrun":"bill","default_max_output_tokens":2048,"earnings_mature_days":1,"models":{"own/llama":{"id":"llama","standard":[{"rates":{"input_tokens":[200000,[[100000,400000]]],"output_tokens":[600000,[]]}}]}},"markups":{"lab/two":1000,"own/*":800},"discounts":{"own":[[0,500]],"lab":[[0,100],[10000000000,800]]}}	{"lab":{"cards":[{"id":"varied","standard":[{"rates":{"input_tokens":[4000000,[]],"output_tokens":[8000000,[]]}},{"rates":{"input_tokens":[5000000,[[500,6000000]]],"output_tokens":[8000000,[]]},"since":"2026-01-01"},{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"daily":["01:00:00","02:00:00"]}],"variants":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"service_tier":"flex"}],"match":["or","",[["regex","^var(y|ied)$",[]],["and","",[["contains","ari",[]],["ends_with","-x",[]]]],["equals","varied",[]]]],"context_window":100000},{"id":"one","standard":[{"rates":{"input_tokens":[1000000,[]],"output_tokens":[10000000,[]],"cache_read_tokens":[500000,[]]}}],"match":["starts_with","one",[]]},{"id":"two","standard":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[20000000,[]]}}],"match":["equals","two",[]]}]},"shop":{"cards":[],"aliases":["starts_with","shop",[]],"makes":["starts_with","shop-",[]],"resells":["lab"]}}	[]
3	2026-12-27 00:04:00+00	prices.json	{"markup_bps":550,"floor":10000,"overrun":"bill","default_max_output_tokens":2048,"earnings_mature_days":1,"models":{"own/llama":{"id":"llama","standard":[{"rates":{"input_tokens":[200000,[[100000,400000]]],"output_tokens":[600000,[]]}}]}},"markups":{"lab/two":1000,"own/*":800},"discounts":{"own":[[0,500]],"lab":[[0,100],[10000000000,800]]}}	{"lab":{"cards":[{"id":"varied","standard":[{"rates":{"input_tokens":[4000000,[]],"output_tokens":[8000000,[]]}},{"rates":{"input_tokens":[5000000,[[500,6000000]]],"output_tokens":[8000000,[]]},"since":"2026-01-01"},{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"daily":["01:00:00","02:00:00"]}],"variants":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"service_tier":"flex"}],"match":["or","",[["regex","^var(y|ied)$",[]],["and","",[["contains","ari",[]],["ends_with","-x",[]]]],["equals","varied",[]]]],"context_window":100000},{"id":"one","standard":[{"rates":{"input_tokens":[1000000,[]],"output_tokens":[12000000,[]],"cache_read_tokens":[500000,[]]}}],"match":["starts_with","one",[]]},{"id":"two","standard":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[20000000,[]]}}],"match":["equals","two",[]]}]},"shop":{"cards":[],"aliases":["starts_with","shop",[]],"makes":["starts_with","shop-",[]],"resells":["lab"]}}	[]
4	2026-12-27 00:04:00+00	rollback to 2	{"markup_bps":550,"floor":10000,"overrun":"bill","default_max_output_tokens":2048,"earnings_mature_days":1,"models":{"own/llama":{"id":"llama","standard":[{"rates":{"input_tokens":[200000,[[100000,400000]]],"output_tokens":[600000,[]]}}]}},"markups":{"lab/two":1000,"own/*":800},"discounts":{"own":[[0,500]],"lab":[[0,100],[10000000000,800]]}}	{"lab":{"cards":[{"id":"varied","standard":[{"rates":{"input_tokens":[4000000,[]],"output_tokens":[8000000,[]]}},{"rates":{"input_tokens":[5000000,[[500,6000000]]],"output_tokens":[8000000,[]]},"since":"2026-01-01"},{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"daily":["01:00:00","02:00:00"]}],"variants":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"service_tier":"flex"}],"match":["or","",[["regex","^var(y|ied)$",[]],["and","",[["contains","ari",[]],["ends_with","-x",[]]]],["equals","varied",[]]]],"context_window":100000},{"id":"one","standard":[{"rates":{"input_tokens":[1000000,[]],"output_tokens":[10000000,[]],"cache_read_tokens":[500000,[]]}}],"match":["starts_with","one",[]]},{"id":"two","standard":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[20000000,[]]}}],"match":["equals","two",[]]}]},"shop":{"cards":[],"aliases":["starts_with","shop",[]],"makes":["starts_with","shop-",[]],"resells":["lab"]}}	["341c50b94b1995c5"]
5	2026-12-27 00:04:00+00	prices.json	{"markup_bps":550,"floor":10000,"overrun":"bill","default_max_output_tokens":2048,"earnings_mature_days":1,"models":{"own/llama":{"id":"llama","standard":[{"rates":{"input_tokens":[200000,[[100000,400000]]],"output_tokens":[600000,[]]}}]}},"markups":{"lab/two":1000,"own/*":800},"discounts":{"own":[[0,500]],"lab":[[0,100],[10000000000,800]]}}	{"lab":{"cards":[{"id":"varied","standard":[{"rates":{"input_tokens":[4000000,[]],"output_tokens":[8000000,[]]}},{"rates":{"input_tokens":[5000000,[[500,6000000]]],"output_tokens":[8000000,[]]},"since":"2026-01-01"},{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"daily":["01:00:00","02:00:00"]}],"variants":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[4000000,[]]},"service_tier":"flex"}],"match":["or","",[["regex","^var(y|ied)$",[]],["and","",[["contains","ari",[]],["ends_with","-x",[]]]],["equals","varied",[]]]],"context_window":100000},{"id":"one","standard":[{"rates":{"input_tokens":[1000000,[]],"output_tokens":[11000000,[]],"cache_read_tokens":[500000,[]]}}],"match":["starts_with","one",[]]},{"id":"two","standard":[{"rates":{"input_tokens":[2000000,[]],"output_tokens":[20000000,[]]}}],"match":["equals","two",[]]}]},"shop":{"cards":[],"aliases":["starts_with","shop",[]],"makes":["starts_with","shop-",[]],"resells":["lab"]}}	["341c50b94b1995c5"]
\.


--
-- Data for Name: rates; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.rates (currency, day, rate) FROM stdin;
JPY	2026-12-24	1500000000000
\.


--
-- Data for Name: receipts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.receipts (scope, operation, key, digest, target) FROM stdin;
acme	create_account	key-0	8645718684055104427	
globex	create_account	key-1	-7510441971716168251	
tōkyō	create_account	key-2	1561633912149963531	
debtor	create_account	key-3	-6829077569247111809	
ada	create_account	key-4	-7611864555529410034	
fan	create_account	key-5	2726291935120834925	
disputer	create_account	key-6	-4046009441547237577	
refiller	create_account	key-7	-1457698297081231758	
	payment	wire-1	0	acme
acme	grant	key-8	4267972100249571993	1
acme	grant	key-9	-5618112730133007559	2
acme	grant	key-10	-5905591433580494171	3
acme	set_allowance	key-11	3819993683109590344	{"account":"acme","amount":5000000,"rollover_cap":2000000,"timezone":"Europe/Paris","period_start":"2026-12-24T00:00:00Z","renews_at":"2026-12-31T23:00:00Z","rolled_over":0,"replayed":false}
acme	adjust	key-12	-4939293812255344774	5
acme	set_markup	key-13	1235774126190368546	
debtor	set_credit_limit	key-14	-6355125780039431753	
fan	set_currency	key-15	-8908841401299600155	
imported	opening	purchased 	12500000	
owing	opening	purchased 	-3000000	
owing	pause	key-16	-2585109808662536384	
	set_budget	key-17	3487864473164636635	{"id":"service","limit":10000000000,"window":"month","timezone":"Asia/Tokyo","user":null,"key":null,"run":null,"feature":null,"model":null,"per":null,"include_byok":true,"alert_only":false,"notify_at":[50,80,100],"throttle_at":90,"account":null,"spent":0,"held":0,"remaining":10000000000,"resets_at":"2026-12-31T15:00:00Z","replayed":false}
acme	set_budget	key-18	1809169798884565502	{"id":"each-user","limit":50000000,"window":"week","timezone":"UTC","user":null,"key":null,"run":null,"feature":null,"model":null,"per":"user","include_byok":true,"alert_only":false,"notify_at":[50,80,100],"throttle_at":90,"account":"acme","spent":0,"held":0,"remaining":null,"resets_at":"2026-12-28T00:00:00Z","replayed":false}
acme	set_budget	key-19	-7999341409230889775	{"id":"tight","limit":100,"window":"lifetime","timezone":"UTC","user":null,"key":null,"run":null,"feature":"tight","model":null,"per":null,"include_byok":true,"alert_only":false,"notify_at":[50],"throttle_at":90,"account":"acme","spent":0,"held":0,"remaining":100,"resets_at":null,"replayed":false}
acme	charge	key-20	-1046240258835590089	chg_66355e3792000a4d3feaa8f0001
acme	create_key	key-21	-8126471666838101890	{"id":"key_66355e3792000d6a40333c60001","account":"acme","role":"customer","name":"app","user":"u_42","feature":null,"app":null,"models":["lab/*"],"created_at":"2026-12-24T00:00:00Z","expires_at":"2027-03-24T00:00:00Z","revoked_at":null,"secret":null,"replayed":false}
acme	create_key	key-22	488451987176184771	{"id":"key_66355e37920006e17f8ae490001","account":"acme","role":"customer","name":null,"user":null,"feature":null,"app":null,"models":null,"created_at":"2026-12-24T00:00:00Z","expires_at":null,"revoked_at":null,"secret":null,"replayed":false}
acme	revoke_key	key-23	99886275497005186	{"id":"key_66355e37920006e17f8ae490001","account":"acme","role":"customer","name":null,"user":null,"feature":null,"app":null,"models":null,"created_at":"2026-12-24T00:00:00Z","expires_at":null,"revoked_at":"2026-12-24T00:00:00Z","secret":null,"replayed":false}
	create_token	key-24	-1145863728014431510	{"id":"tok_66355e37920001c17b0742c0001","account":null,"role":"gateway","name":"gateway","user":null,"feature":null,"app":null,"models":null,"created_at":"2026-12-24T00:00:00Z","expires_at":null,"revoked_at":null,"secret":null,"replayed":false}
acme	settle	key-25	-4486230558460678891	chg_66355e37920002297fe27f70001
acme	refund	key-26	-5108218233425907202	8
acme	resolve_review	key-27	-7735082878162430052	rev_371f0549bf81038b
acme	release	key-28	-6896261726986941084	hold_66355e37920000c2211bf820001
acme	charge	key-29	7876005840918759391	chg_66355e379200079646e8b310001
acme	correct	key-30	-2913416155746321288	chg_66355e379200079646e8b310001
acme	record	key-31	-5560428832632353304	chg_66355e37920009b8b87dcef0001
acme	record	key-32	7855714993302415745	chg_66355e379200054162c621a0001
acme	record	key-33	911770554985563372	chg_66355e3792000f2ee6b9f590001
globex	record	key-34	-199370004916534772	chg_66355e37920003eb45c60dd0001
debtor	record	key-35	-2669970812690241950	chg_66355e379200034698c485a0001
debtor	grant	key-36	763969484583451683	2
tōkyō	set_currency	key-37	-1895207470946244728	
tōkyō	top_up	key-38	1192566740073052694	{"amount":20000000,"fee":906666,"currency":"JPY","rate":1500000000000,"local_amount":3000,"local_fee":136,"local_step":1,"id":"top_66355e3792000fde9fcb11e0001","account":"tōkyō","rail":"stripe","kind":"checkout","method":null,"live":false,"state":"new","url":null,"return_url":"http://127.0.0.1/thanks","reference":null,"card":null,"payment_id":null,"failure":null,"created_at":"2026-12-24T00:00:00Z","expires_at":"2026-12-24T23:00:00Z","replayed":false}
	payment	pi_2	0	tōkyō
tōkyō	charge	key-39	-4636796475315083689	chg_66355e37920002749fdc0560001
	payment	wire-2	0	tōkyō
tōkyō	record_payment	key-40	4316283127607973160	{"amount":20000000,"fee":0,"currency":"JPY","rate":1500000000000,"local_amount":3000,"local_fee":0,"local_step":1,"id":"wire-2","account":"tōkyō","rail":"bank","grant":3,"entry_id":"ent_66355e37920004a51aef4ce0001","top_up":null,"is_provisional":false,"refunds":[],"disputes":[],"clawed_back":0,"fee_returned":0,"taken":[],"owed":0,"created_at":"2026-12-24T00:00:00Z","replayed":false}
tōkyō	refund_payment	key-41	8888677038651405031	{"amount":20000000,"fee":0,"currency":"JPY","rate":1500000000000,"local_amount":3000,"local_fee":0,"local_step":1,"id":"wire-2","account":"tōkyō","rail":"bank","grant":3,"entry_id":"ent_66355e37920004a51aef4ce0001","top_up":null,"is_provisional":false,"refunds":[{"id":"wire-3","local_amount":300,"state":"succeeded","own_id":"ref_66355e3792000cd21add8350001","amount":2000000}],"disputes":[],"clawed_back":2000000,"fee_returned":0,"taken":[[3,2000000,0]],"owed":0,"created_at":"2026-12-24T00:00:00Z","replayed":false}
acme	top_up	key-42	398135633032795406	{"amount":20000000,"fee":910000,"currency":"USD","rate":10000000000,"local_amount":2000,"local_fee":91,"local_step":1,"id":"top_66355e3792000f586447bd80001","account":"acme","rail":"stripe","kind":"checkout","method":null,"live":false,"state":"new","url":null,"return_url":"http://127.0.0.1/thanks","reference":null,"card":null,"payment_id":null,"failure":null,"created_at":"2026-12-24T00:00:00Z","expires_at":"2026-12-24T23:00:00Z","replayed":false}
	payment	pi_6	0	acme
	payment	pi_16	0	acme
	payment	pi_25	0	fan
	payment	pi_29	0	disputer
acme	refund_payment	key-43	5234831252738459019	{"amount":20000000,"fee":910000,"currency":"USD","rate":10000000000,"local_amount":2000,"local_fee":91,"local_step":1,"id":"pi_6","account":"acme","rail":"stripe","grant":13,"entry_id":"ent_66355e37920000dd76377ff0001","top_up":"top_66355e3792000f586447bd80001","is_provisional":false,"refunds":[{"local_amount":300,"state":"requested","own_id":"ref_66355e379200080d86350bc0001","amount":3000000}],"disputes":[],"clawed_back":3000000,"fee_returned":0,"taken":[[13,3000000,0]],"owed":0,"created_at":"2026-12-24T00:00:00Z","replayed":false}
acme	top_up	key-44	-7788375088144796523	{"amount":20000000,"fee":910000,"currency":"USD","rate":10000000000,"local_amount":2000,"local_fee":91,"local_step":1,"id":"top_66355e37920002108cb34fa0001","account":"acme","rail":"stripe","kind":"checkout","method":null,"live":false,"state":"new","url":null,"return_url":"http://127.0.0.1/thanks","reference":null,"card":null,"payment_id":null,"failure":null,"created_at":"2026-12-24T00:00:00Z","expires_at":"2026-12-24T23:00:00Z","replayed":false}
ada	set_listing	key-45	-4561458931225089728	{"id":"poet","kind":"app","owner":"ada","markup_bps":10000,"share_bps":7000,"hosted":false,"active":true,"replayed":false}
ada	set_listing	key-46	6532123936751256180	{"id":"own/llama","kind":"model","owner":"ada","markup_bps":0,"share_bps":7000,"hosted":true,"active":true,"replayed":false}
fan	top_up	key-47	-6036080129056105915	{"amount":100000000,"fee":3300000,"currency":"USD","rate":10000000000,"local_amount":10000,"local_fee":330,"local_step":1,"id":"top_66355e3792000f1bcc0a3c80001","account":"fan","rail":"stripe","kind":"checkout","method":null,"live":false,"state":"new","url":null,"return_url":"http://127.0.0.1/thanks","reference":null,"card":null,"payment_id":null,"failure":null,"created_at":"2026-12-24T00:00:00Z","expires_at":"2026-12-24T23:00:00Z","replayed":false}
fan	charge	key-48	4957956707074993519	chg_66355e3792000bec8fb1c680001
disputer	top_up	key-49	6882026759379177881	{"amount":20000000,"fee":910000,"currency":"USD","rate":10000000000,"local_amount":2000,"local_fee":91,"local_step":1,"id":"top_66355e37920009a18cfe4a60001","account":"disputer","rail":"stripe","kind":"checkout","method":null,"live":false,"state":"new","url":null,"return_url":"http://127.0.0.1/thanks","reference":null,"card":null,"payment_id":null,"failure":null,"created_at":"2026-12-24T00:00:00Z","expires_at":"2026-12-24T23:00:00Z","replayed":false}
disputer	charge	key-50	-1616405117248614442	chg_66355e3792000abe3ffd7f00001
acme	corrected_response	call-1\n8033603232814185483	0	chg_66355e37920002297fe27f70001
refiller	save_card	key-51	-5051487341198090487	{"amount":0,"fee":0,"currency":"USD","rate":10000000000,"local_amount":0,"local_fee":0,"local_step":1,"id":"top_663924b4d5c003fd28638180001","account":"refiller","rail":"stripe","kind":"card","method":null,"live":false,"state":"new","url":null,"return_url":"http://127.0.0.1/thanks","reference":null,"card":null,"payment_id":null,"failure":null,"created_at":"2026-12-27T00:04:00Z","expires_at":"2026-12-27T23:04:00Z","replayed":false}
refiller	set_auto_refill	key-52	4270440814469873420	{"account":"refiller","enabled":true,"threshold":1000000,"amount":10000000,"monthly_cap":50000000,"operators_cap":50000000,"month":null,"spent":0,"attempt":null,"declines":0,"paused_until":null,"replayed":false}
acme	top_up	key-53	3414273242622005443	{"amount":25000000,"fee":1060000,"currency":"USD","rate":10000000000,"local_amount":2500,"local_fee":106,"local_step":1,"id":"top_663924b4d5c00f97d8f2a3c0001","account":"acme","rail":"stripe","kind":"checkout","method":null,"live":false,"state":"new","url":null,"return_url":"http://127.0.0.1/thanks","reference":null,"card":null,"payment_id":null,"failure":null,"created_at":"2026-12-27T00:04:00Z","expires_at":"2026-12-27T23:04:00Z","replayed":false}
acme	top_up	key-54	1711955107998704085	{"amount":25000000,"fee":1060000,"currency":"USD","rate":10000000000,"local_amount":2500,"local_fee":106,"local_step":1,"id":"top_663924b4d5c00033b635a5f0001","account":"acme","rail":"stripe","kind":"checkout","method":null,"live":false,"state":"new","url":null,"return_url":"http://127.0.0.1/thanks","reference":null,"card":null,"payment_id":null,"failure":null,"created_at":"2026-12-27T00:04:00Z","expires_at":"2026-12-27T23:04:00Z","replayed":false}
ada	pay_out	key-55	-3673110691492234378	{"id":"pay_663924b4d5c00c69f6a157b0001","account":"ada","method":"credit","amount":2000000,"state":"paid","payee":null,"reference":null,"failure":null,"actor":"operator","created_at":"2026-12-27T00:04:00Z","checked_at":null,"replayed":false}
ada	pay_out	key-56	-848301879802998641	{"id":"pay_663924b4d5c002817b59a790001","account":"ada","method":"manual","amount":3000000,"state":"paid","payee":null,"reference":"wire-4","failure":null,"actor":"operator","created_at":"2026-12-27T00:04:00Z","checked_at":null,"replayed":false}
ada	pay_out	key-57	-7818342718574129920	{"id":"pay_663924b4d5c00b42d36ea060001","account":"ada","method":"routable","amount":4000000,"state":"pending","payee":"17ab77fb-fd5c-4530-bd88-ac6e231bb928","reference":null,"failure":null,"actor":"operator","created_at":"2026-12-27T00:04:00Z","checked_at":null,"replayed":false}
acme	reserve	key-58	5848764215086837779	hold_663924b4d5c0056be78ed960001
acme	heartbeat	key-59	-83797703758236681	hold_663924b4d5c0056be78ed960001
acme	reserve	key-60	1434737515918632416	hold_663924b4d5c0008c703313c0001
acme	heartbeat	key-61	-4287539559015786160	hold_663924b4d5c0008c703313c0001
acme	reserve	tillbook-retry:not-a-secret-14	4166317739763952370	hold_663924b4d5c00cdb797b3950001
acme	reserve	tillbook-retry:not-a-secret-15	7198611297816641730	hold_663924b4d5c0030790d70400001
acme	set_markup	key-62	6199847011347263917	
ada	end_listing	key-63	-3166165649339361081	{"id":"poet","kind":"app","owner":"ada","markup_bps":10000,"share_bps":7000,"hosted":false,"active":false,"replayed":false}
\.


--
-- Data for Name: repayments; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.repayments (account, start, stop, "grant") FROM stdin;
debtor	0	1000000	2
\.


--
-- Data for Name: reviews; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.reviews (id, account, kind, message, charge_id, about, message_id, unbooked, proposal, created_at, resolution, resolved_by, resolved_at) FROM stdin;
rev_3c97eaf52535ced1	late-400-8	dead_delivery	The delivery of evt_288af751c1959504_webhook-ops failed 8 times: The receiver answered 400.	\N	\N	evt_288af751c1959504_webhook-ops	\N	\N	2026-12-23 12:00:00+00	\N	\N	\N
rev_371f0549bf81038b	acme	release_after_charge	A release arrived for a call that was billed $0.00228.	chg_66355e37920002297fe27f70001	\N	\N	\N	\N	2026-12-24 00:00:00+00	dismissed	\N	2026-12-24 00:00:00+00
rev_7bb50fd2f254ffc8	acme	settle_after_release	Usage worth $0.0007 arrived after its hold was released.	chg_66355e37920000c2211bf820001	\N	\N	{"user":null,"feature":null,"run":null,"app":null,"request_id":null,"description":null,"metadata":null,"key_id":null,"byok":false,"id":"chg_66355e37920000c2211bf820001","account":"acme","amount":700,"cost":0,"refunded":0,"absorbed":0,"held":900,"model":null,"served_model":null,"service_tier":null,"usage":null,"lines":[],"estimated":false,"price_book":2,"markup_bps":550,"discount_bps":null,"payees":null,"earnings":null,"owed_until":null,"provider_request_id":null,"occurred_at":"2026-12-24T00:00:00Z","booked_at":"2026-12-24T00:00:00Z","reconciled_at":null,"entry_id":null,"draws":[],"digest":-7922260672603361897,"status":"booked","available":null,"replayed":false}	\N	2026-12-24 00:00:00+00	\N	\N	\N
rev_b7ffcf00b35a1d02	acme	unpriced_usage	lab/two has no price for web_searches, so that part was not billed.	chg_66355e3792000f2ee6b9f590001	\N	\N	\N	\N	2026-12-24 00:00:00+00	\N	\N	\N
rev_ee61ba4a2fb895cf	acme	dispute	Payment pi_16 of $20.00 is questioned; answer dp_19 at stripe.	\N	dp_19	\N	\N	\N	2026-12-24 00:00:00+00	\N	\N	\N
rev_e895409d74c19af8	disputer	dispute	Payment pi_29 of $20.00 is questioned; answer dp_32 at stripe.	\N	dp_32	\N	\N	\N	2026-12-24 00:00:00+00	\N	\N	\N
rev_f1b3083596c22dfe	acme	large_correction	lab's report changes this call by $23.9982 for the customer, and by $19.798515 in cost (other usage).	chg_66355e37920002297fe27f70001	\N	\N	\N	{"op":"reconcile_call","account":"acme","actor":"operator","approval_above":5000000,"charge_id":"chg_66355e37920002297fe27f70001","provider":"lab","as_of":"2026-12-27T00:02:00Z","provider_request_id":"call-1","counts":{"output_tokens":2000000}}	2026-12-27 00:02:00+00	\N	\N	\N
rev_5c0b755d68b17b16		large_correction	2026-12-24 lab/two: lab reports $20.00 against our $0.00001. That changes provider cost by $19.99999.	\N	lab	\N	\N	{"op":"reconcile_total","actor":"operator","approval_above":5000000,"provider":"lab","day":"2026-12-24","model":"lab/two","reported":{"cost":20000000},"reported_at":"2026-12-27T00:04:00Z","ours":{"calls":1,"counts":{"input_tokens":5,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0},"cost":10},"price_book":2}	2026-12-27 00:04:00+00	\N	\N	\N
rev_ea8a9d6feb6d3bcd		unmatched_payment	Payment pi_54 of 25.00 USD in test mode came by stripe and was not credited: it matches no top-up. Refund it there, or credit it with `tillbook payment record --rail stripe`.	\N	pi_54	\N	\N	{"rail":"stripe","local_amount":2500,"currency":"USD"}	2026-12-27 00:04:00+00	\N	\N	\N
rev_ebbf80f7ecec658b		price_change	lab/one: input_mtok $1.00 → $50.00. In the week before: 3 calls, cost +$0.078101, billed +$0.088984.	\N	lab/one	\N	\N	{"model":"lab/one","unit":"input_tokens","rates":[{"when":"","old":[1000000,[]],"new":[50000000,[]]}],"card":{"id":"one","standard":[{"rates":{"input_tokens":[50000000,[]],"output_tokens":[11000000,[]],"cache_read_tokens":[500000,[]]}}],"match":["starts_with","one",[]]},"is_drastic":true,"instead_of":null}	2026-12-27 00:04:00+00	\N	\N	\N
\.


--
-- Data for Name: rollups; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.rollups (account, grain, period, model, key_id, byok, shard, calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost, amount) FROM stdin;
	day	2026-12-21			f	10	1	0	0	0	0	0	100
	month	2026-12			f	10	1	0	0	0	0	0	100
early	day	2026-12-21			f	0	1	0	0	0	0	0	100
early	month	2026-12			f	0	1	0	0	0	0	0	100
	day	2026-12-21			f	6	1	0	0	0	0	0	5
	month	2026-12			f	6	1	0	0	0	0	0	5
late-200-1	day	2026-12-21			f	0	1	0	0	0	0	0	5
late-200-1	month	2026-12			f	0	1	0	0	0	0	0	5
	day	2026-12-21			f	1	1	0	0	0	0	0	5
late-400-8	day	2026-12-21			f	0	1	0	0	0	0	0	5
late-400-8	month	2026-12			f	0	1	0	0	0	0	0	5
	day	2026-12-23			f	9	1	0	0	0	0	0	5
	month	2026-12			f	9	1	0	0	0	0	0	5
late-400-1	day	2026-12-23			f	0	1	0	0	0	0	0	5
late-400-1	month	2026-12			f	0	1	0	0	0	0	0	5
	day	2026-12-24			f	7	1	0	0	0	0	0	60
	month	2026-12			f	7	1	0	0	0	0	0	60
	day	2026-12-24	lab/one		f	10	1	1000	100	200	0	1881	2280
	month	2026-12	lab/one		f	10	1	1000	100	200	0	1881	2280
	day	2026-12-24	lab/one		f	12	1	1000	100	200	0	1881	1905
	month	2026-12	lab/one		f	12	1	1000	100	200	0	1881	1905
	day	2026-12-24			f	1	1	0	0	0	0	1000	1055
	month	2026-12			f	1	2	0	0	0	0	1000	1060
globex	day	2026-12-24	lab/one		f	0	1	1000	100	200	0	1881	2005
globex	month	2026-12			f	0	1	1000	100	200	0	1881	2005
acme	day	2026-12-24			f	0	2	0	0	0	0	1000	560
	day	2026-12-24			f	12	1	0	0	0	0	0	3000000
	day	2026-12-23	own/llama		t	7	1	1000	100	200	0	260	0
	month	2026-12	own/llama		t	7	1	1000	100	200	0	260	0
acme	day	2026-12-23	own/llama		t	0	1	1000	100	200	0	260	0
acme	month	2026-12			t	0	1	1000	100	200	0	260	0
	day	2026-12-24	shop/varied		f	2	1	1000	100	200	0	6800	7174
	month	2026-12	shop/varied		f	2	1	1000	100	200	0	6800	7174
acme	day	2026-12-24	shop/varied		f	0	1	1000	100	200	0	6800	7174
	month	2026-12			f	12	1	0	0	0	0	0	3000000
	day	2026-12-24	lab/two		f	4	1	5	0	0	0	10	12
	month	2026-12	lab/two		f	4	1	5	0	0	0	10	12
acme	day	2026-12-24	lab/two		f	0	1	5	0	0	0	10	12
debtor	day	2026-12-24			f	0	1	0	0	0	0	0	3000000
debtor	month	2026-12			f	0	1	0	0	0	0	0	3000000
	day	2026-12-24			f	3	1	0	0	0	0	0	11790
	month	2026-12			f	3	1	0	0	0	0	0	11790
acme	day	2026-12-24	lab/one		f	0	2	1010	150	200	0	2386	2792
acme	month	2026-12			f	0	6	2015	250	400	0	10196	10538
tōkyō	day	2026-12-24			f	0	1	0	0	0	0	0	12345
tōkyō	month	2026-12			f	0	1	0	0	0	0	0	12345
	day	2026-12-24			f	14	1	0	0	0	0	0	80000000
	month	2026-12			f	14	1	0	0	0	0	0	80000000
fan	day	2026-12-24			f	0	1	0	0	0	0	0	80000000
fan	month	2026-12			f	0	1	0	0	0	0	0	80000000
	day	2026-12-24			f	5	1	0	0	0	0	0	10000000
	month	2026-12			f	5	1	0	0	0	0	0	10000000
disputer	day	2026-12-24			f	0	1	0	0	0	0	0	10000000
disputer	month	2026-12			f	0	1	0	0	0	0	0	10000000
	day	2026-12-24	lab/one		f	5	1	10	0	0	0	10	12
	month	2026-12	lab/one		f	5	1	10	0	0	0	10	12
	day	2026-12-24	lab/one		f	8	0	0	50	0	0	495	600
	month	2026-12	lab/one		f	8	0	0	50	0	0	495	600
\.


--
-- Data for Name: runs; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.runs (id, kind, subject, started_at, ended_at, error, result) FROM stdin;
run_6632398deb000_prices_	prices	\N	2026-12-21 12:00:00+00	2026-12-21 12:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_66328a0548800_prices_	prices	\N	2026-12-21 18:00:00+00	2026-12-21 18:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_6632da7ca6000_prices_	prices	\N	2026-12-22 00:00:00+00	2026-12-22 00:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_66332af403800_prices_	prices	\N	2026-12-22 06:00:00+00	2026-12-22 06:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_66337b6b61000_prices_	prices	\N	2026-12-22 12:00:00+00	2026-12-22 12:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_6633cbe2be800_prices_	prices	\N	2026-12-22 18:00:00+00	2026-12-22 18:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_66341c5a1c000_prices_	prices	\N	2026-12-23 00:00:00+00	2026-12-23 00:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_66346cd179800_prices_	prices	\N	2026-12-23 06:00:00+00	2026-12-23 06:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_6634bd48d7000_prices_	prices	\N	2026-12-23 12:00:00+00	2026-12-23 12:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_66350dc034800_prices_	prices	\N	2026-12-23 18:00:00+00	2026-12-23 18:00:00+00	\N	{"price_book":1,"source":"prices.json","changed":false,"changes":[],"held":[]}
run_663924092c700ec46d2168b	reconciliation	lab	2026-12-27 00:01:00+00	2026-12-27 00:01:00+00	\N	{"provider":"lab","dry_run":false,"rows":1,"matched":1,"days":[],"skipped_days":[],"sums":[{"kind":"usage","outcome":"booked","count":1,"amount":600,"cost":495}],"findings":[{"kind":"usage","outcome":"booked","about":"chg_66355e37920002297fe27f70001","account":"acme","amount":600,"cost":495}]}
run_6639244264e005ddf2818da	reconciliation	lab	2026-12-27 00:02:00+00	2026-12-27 00:02:00+00	\N	{"provider":"lab","dry_run":false,"rows":1,"matched":1,"days":[],"skipped_days":[],"sums":[{"kind":"usage","outcome":"waiting","count":1,"amount":23998200,"cost":19798515}],"findings":[{"kind":"usage","outcome":"waiting","about":"chg_66355e37920002297fe27f70001","account":"acme","amount":23998200,"cost":19798515}]}
run_6639247b9d50069365f8b57	reconciliation	lab	2026-12-27 00:03:00+00	2026-12-27 00:03:00+00	\N	{"provider":"lab","dry_run":false,"rows":1,"matched":0,"days":["2026-12-24"],"skipped_days":[],"sums":[{"kind":"variance","outcome":"booked","count":2,"amount":16880,"cost":13355}],"findings":[{"kind":"variance","outcome":"booked","about":"2026-12-24 lab/one","account":"globex","amount":16880,"note":"lab reports 9,000 input tokens against our 1,000; 900 output tokens against our 100"},{"kind":"variance","outcome":"booked","about":"2026-12-24 lab/one","cost":13355,"note":"lab reports 9,000 input tokens against our 2,010; 900 output tokens against our 250"}]}
run_663924b4d5c0026ba26c07e	reconciliation	lab	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00	\N	{"provider":"lab","dry_run":false,"rows":1,"matched":0,"days":["2026-12-24"],"skipped_days":[],"sums":[{"kind":"variance","outcome":"waiting","count":1,"amount":0,"cost":19999990}],"findings":[{"kind":"variance","outcome":"waiting","about":"2026-12-24 lab/two","cost":19999990,"note":"lab reports $20.00 against our $0.00001"}]}
run_663924b4d5c00ef173ba068	audit	\N	2026-12-27 00:04:00+00	2026-12-27 00:04:00+00	\N	{"ok":true,"problems":[]}
\.


--
-- Data for Name: sign_ins; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.sign_ins (secret_hash, kind, token_id, link_hash, account, base_url, return_url, expires_at) FROM stdin;
199ee6d0b089d577768d291432f0dcdaba8328d31d5f29479f50cd404642418c	portal link	\N	\N	acme	http://127.0.0.1	\N	2026-12-28 00:04:00+00
\.


--
-- Data for Name: tallies; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.tallies (series, period, subject, shard, spent, held, notified, refused_at) FROM stdin;
bud_66355e379200055919e53610001	1796050800		0	115	0	0	0
bud_66355e37920003b032d85d70001	0		0	60	0	50	101
bud_66355e3792000680d0946320001	1797811200	zoë	0	2780	336000	0	0
bud_66355e379200055919e53610001	1796050800		12	60	16800	0	0
bud_66355e379200055919e53610001	1796050800		1	7174	0	0	0
bud_66355e379200055919e53610001	1796050800		14	12	0	0	0
bud_66355e379200055919e53610001	1796050800		10	2005	0	0	0
bud_66355e379200055919e53610001	1796050800		13	11790	-900	0	0
bud_66355e379200055919e53610001	1796050800		5	10000000	0	0	0
bud_66355e379200055919e53610001	1796050800		8	1067	-8400	0	0
bud_66355e379200055919e53610001	1796050800		11	80000600	0	0	0
bud_66355e379200055919e53610001	1796050800		2	3002180	25200	0	0
bud_66355e379200055919e53610001	1796050800		15	0	8400	0	0
bud_66355e379200055919e53610001	1796050800		9	260	25200	0	0
bud_66355e379200055919e53610001	1796050800		4	0	8400	0	0
bud_66355e379200055919e53610001	1796050800		7	0	269700	0	0
\.


--
-- Data for Name: tillbook_versions; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.tillbook_versions (version) FROM stdin;
1
\.


--
-- Data for Name: top_ups; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.top_ups (id, account, rail, kind, method, live, state, amount, fee, currency, rate, local_amount, local_fee, local_step, url, return_url, reference, card, payment_id, failure, created_at, expires_at) FROM stdin;
top_66355e3792000fde9fcb11e0001	tōkyō	stripe	checkout	\N	f	paid	20000000	906666	JPY	1500000000000	3000	136	1	http://127.0.0.1:41509/c/pay/cs_test_1	http://127.0.0.1/thanks	cs_test_1	\N	pi_2	\N	2026-12-24 00:00:00+00	2026-12-24 23:00:00+00
top_66355e3792000f586447bd80001	acme	stripe	checkout	\N	f	paid	20000000	910000	USD	10000000000	2000	91	1	http://127.0.0.1:41509/c/pay/cs_test_5	http://127.0.0.1/thanks	cs_test_5	\N	pi_6	\N	2026-12-24 00:00:00+00	2026-12-24 23:00:00+00
top_66355e37920002108cb34fa0001	acme	stripe	checkout	\N	f	paid	20000000	910000	USD	10000000000	2000	91	1	http://127.0.0.1:41509/c/pay/cs_test_15	http://127.0.0.1/thanks	cs_test_15	\N	pi_16	\N	2026-12-24 00:00:00+00	2026-12-24 23:00:00+00
top_66355e3792000f1bcc0a3c80001	fan	stripe	checkout	\N	f	paid	100000000	3300000	USD	10000000000	10000	330	1	http://127.0.0.1:41509/c/pay/cs_test_24	http://127.0.0.1/thanks	cs_test_24	\N	pi_25	\N	2026-12-24 00:00:00+00	2026-12-24 23:00:00+00
top_66355e37920009a18cfe4a60001	disputer	stripe	checkout	\N	f	paid	20000000	910000	USD	10000000000	2000	91	1	http://127.0.0.1:41509/c/pay/cs_test_28	http://127.0.0.1/thanks	cs_test_28	\N	pi_29	\N	2026-12-24 00:00:00+00	2026-12-24 23:00:00+00
top_663924b4d5c003fd28638180001	refiller	stripe	card	\N	f	saved	0	0	USD	10000000000	0	0	1	http://127.0.0.1:41509/c/pay/cs_test_37	http://127.0.0.1/thanks	cs_test_37	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 23:04:00+00
top_663924b4d5c0042db3646320001	refiller	stripe	refill	\N	f	pending	10000000	610000	USD	10000000000	1000	61	1	\N	\N	pi_41	{"rail":"stripe","customer":"cus_35","method":"pm_38","description":"visa ending in 4242","top_up":"top_663924b4d5c003fd28638180001"}	\N	\N	2026-12-27 00:04:00+00	2026-12-27 23:04:00+00
top_663924b4d5c00f97d8f2a3c0001	acme	stripe	checkout	\N	f	open	25000000	1060000	USD	10000000000	2500	106	1	http://127.0.0.1:41509/c/pay/cs_test_43	http://127.0.0.1/thanks	cs_test_43	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 23:04:00+00
top_663924b4d5c00033b635a5f0001	acme	stripe	checkout	\N	f	open	25000000	1060000	USD	10000000000	2500	106	1	http://127.0.0.1:41509/c/pay/cs_test_50	http://127.0.0.1/thanks	cs_test_50	\N	\N	\N	2026-12-27 00:04:00+00	2026-12-27 23:04:00+00
\.


--
-- Data for Name: variances; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.variances (id, account, provider, day, model, reported, reported_at, ours, price_book, markup_bps, amount, draws, waiting, review_id) FROM stdin;
lab\n2026-12-24\nlab/one\nglobex	globex	lab	2026-12-24	lab/one	{"counts":{"input_tokens":9000,"output_tokens":900}}	2026-12-27 00:03:00+00	{"calls":1,"counts":{"input_tokens":1000,"output_tokens":100,"cache_read_tokens":200,"cache_write_tokens":0},"cost":1881}	2	550	16880	[[0,16880,2005]]	\N	\N
lab\n2026-12-24\nlab/one\n		lab	2026-12-24	lab/one	{"counts":{"input_tokens":9000,"output_tokens":900}}	2026-12-27 00:03:00+00	{"calls":3,"counts":{"input_tokens":2010,"output_tokens":250,"cache_read_tokens":400,"cache_write_tokens":0},"cost":4267}	2	550	13355	[]	\N	\N
lab\n2026-12-24\nlab/two\n		lab	2026-12-24	lab/two	{"cost":20000000}	2026-12-27 00:04:00+00	{"calls":1,"counts":{"input_tokens":5,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0},"cost":10}	2	1000	0	[]	19999990	rev_5c0b755d68b17b16
\.


--
-- Data for Name: writers; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.writers (id, batch, used_at) FROM stdin;
2f68410449a9bc7f7b4b5aaf	12	2026-12-26 10:48:21.053238+00
8498b5d9be37533ad97dde7b	3	2026-12-26 10:48:21.341899+00
d2ab0ecd0032db4fdfc8de30	1	2026-12-26 10:48:22.736156+00
743ce1c30abdbc06b6a0b5cd	3	2026-12-26 10:48:22.833749+00
21946dd49f13ef85424d8a80	19	2026-12-26 10:48:22.382844+00
a53c44dbcaa87a6f665ae64f	92	2026-12-26 10:48:27.002515+00
\.


--
-- Name: accounts accounts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.accounts
    ADD CONSTRAINT accounts_pkey PRIMARY KEY (id);


--
-- Name: accruals accruals_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.accruals
    ADD CONSTRAINT accruals_pkey PRIMARY KEY (id);


--
-- Name: budgets budgets_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.budgets
    ADD CONSTRAINT budgets_pkey PRIMARY KEY (id);


--
-- Name: charges charges_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (id);


--
-- Name: entries entries_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (account, sequence);


--
-- Name: grants grants_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (account, number);


--
-- Name: holds holds_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (id);


--
-- Name: house_entries house_entries_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.house_entries
    ADD CONSTRAINT house_entries_pkey PRIMARY KEY (id);


--
-- Name: inbox inbox_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (id);


--
-- Name: keys keys_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);


--
-- Name: keys keys_secret_hash_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_secret_hash_key UNIQUE (secret_hash);


--
-- Name: listings listings_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.listings
    ADD CONSTRAINT listings_pkey PRIMARY KEY (id);


--
-- Name: outbox outbox_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);


--
-- Name: payments payments_id_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.payments
    ADD CONSTRAINT payments_id_key UNIQUE (id);


--
-- Name: payments payments_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.payments
    ADD CONSTRAINT payments_pkey PRIMARY KEY (account, "grant");


--
-- Name: payouts payouts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.payouts
    ADD CONSTRAINT payouts_pkey PRIMARY KEY (id);


--
-- Name: price_books price_books_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.price_books
    ADD CONSTRAINT price_books_pkey PRIMARY KEY (number);


--
-- Name: rates rates_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.rates
    ADD CONSTRAINT rates_pkey PRIMARY KEY (currency);


--
-- Name: receipts receipts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (scope, operation, key);


--
-- Name: repayments repayments_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.repayments
    ADD CONSTRAINT repayments_pkey PRIMARY KEY (account, stop);


--
-- Name: reviews reviews_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.reviews
    ADD CONSTRAINT reviews_pkey PRIMARY KEY (id);


--
-- Name: rollups rollups_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.rollups
    ADD CONSTRAINT rollups_pkey PRIMARY KEY (account, grain, period, model, key_id, byok, shard);


--
-- Name: runs runs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);


--
-- Name: sign_ins sign_ins_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sign_ins
    ADD CONSTRAINT sign_ins_pkey PRIMARY KEY (secret_hash);


--
-- Name: tallies tallies_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (series, period, subject, shard);


--
-- Name: tillbook_versions tillbook_versions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tillbook_versions
    ADD CONSTRAINT tillbook_versions_pkey PRIMARY KEY (version);


--
-- Name: top_ups top_ups_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.top_ups
    ADD CONSTRAINT top_ups_pkey PRIMARY KEY (id);


--
-- Name: variances variances_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.variances
    ADD CONSTRAINT variances_pkey PRIMARY KEY (id);


--
-- Name: writers writers_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.writers
    ADD CONSTRAINT writers_pkey PRIMARY KEY (id);


--
-- Name: accounts_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX accounts_due ON public.accounts USING btree (due_at) WHERE (due_at IS NOT NULL);


--
-- Name: accounts_to_refill; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX accounts_to_refill ON public.accounts USING btree (refill_due_at) WHERE (refill_due_at IS NOT NULL);


--
-- Name: accruals_of_grant; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX accruals_of_grant ON public.accruals USING btree (account, "grant");


--
-- Name: accruals_of_owner; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX accruals_of_owner ON public.accruals USING btree (owner, matures_at, kind, amount) WHERE (owner IS NOT NULL);


--
-- Name: budgets_in_scope; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX budgets_in_scope ON public.budgets USING btree (account, scope);


--
-- Name: budgets_of_series; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX budgets_of_series ON public.budgets USING btree (series);


--
-- Name: charges_of_account; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX charges_of_account ON public.charges USING btree (account, id);


--
-- Name: charges_of_request; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX charges_of_request ON public.charges USING btree (request_id) WHERE (request_id IS NOT NULL);


--
-- Name: charges_of_run; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX charges_of_run ON public.charges USING btree (account, run, id) WHERE (run IS NOT NULL);


--
-- Name: charges_owed; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX charges_owed ON public.charges USING btree (account, owed_until) WHERE (owed_until IS NOT NULL);


--
-- Name: charges_reported; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX charges_reported ON public.charges USING btree (provider_request_id, digest) WHERE (provider_request_id IS NOT NULL);


--
-- Name: entries_correcting; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX entries_correcting ON public.entries USING btree (charge_id) WHERE (kind <> 'charge'::text);


--
-- Name: grants_live; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX grants_live ON public.grants USING btree (account) WHERE live;


--
-- Name: holds_expired; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX holds_expired ON public.holds USING btree (id) WHERE (state = 'expired'::text);


--
-- Name: holds_open; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX holds_open ON public.holds USING btree (account) WHERE (state = 'open'::text);


--
-- Name: inbox_of_payment; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX inbox_of_payment ON public.inbox USING btree (payment_id);


--
-- Name: keys_of_account; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX keys_of_account ON public.keys USING btree (account, id);


--
-- Name: listings_of_models; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX listings_of_models ON public.listings USING btree (id) WHERE ((kind = 'model'::text) AND active);


--
-- Name: listings_of_owner; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX listings_of_owner ON public.listings USING btree (owner);


--
-- Name: outbox_deliveries; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_deliveries ON public.outbox USING btree (created_at) WHERE ((destination > 'webhook'::text) OR (destination = 'mail'::text));


--
-- Name: outbox_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_due ON public.outbox USING btree (destination, due_at) WHERE (state = 'pending'::text);


--
-- Name: outbox_unfinished; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_unfinished ON public.outbox USING btree (created_at, id) WHERE (state <> 'done'::text);


--
-- Name: payments_owing; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX payments_owing ON public.payments USING btree (account) WHERE (owed > 0);


--
-- Name: payouts_of_account; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX payouts_of_account ON public.payouts USING btree (account, id);


--
-- Name: repayments_paid; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX repayments_paid ON public.repayments USING btree (account, stop) WHERE ("grant" <> 0);


--
-- Name: reviews_open; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX reviews_open ON public.reviews USING btree (created_at, id) WHERE (resolution IS NULL);


--
-- Name: rollups_of_month; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX rollups_of_month ON public.rollups USING btree (period) WHERE ((grain = 'month'::text) AND (account <> ''::text));


--
-- Name: runs_of_kind; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX runs_of_kind ON public.runs USING btree (kind, started_at, id);


--
-- Name: top_ups_of_account; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX top_ups_of_account ON public.top_ups USING btree (account, id);


--
-- Name: accruals accruals_append_only; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER accruals_append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.accruals FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();


--
-- Name: entries entries_append_only; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER entries_append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.entries FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();


--
-- Name: house_entries house_entries_append_only; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER house_entries_append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.house_entries FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();


--
-- Name: price_books price_books_append_only; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER price_books_append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON public.price_books FOR EACH STATEMENT EXECUTE FUNCTION public.refuse_change();


--
-- PostgreSQL database dump complete
--


