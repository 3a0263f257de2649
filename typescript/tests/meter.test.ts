import assert from "node:assert/strict";
import { test } from "node:test";

import OpenAI from "openai";
import { DuplicateRequest, InsufficientCredit, type Settle, Unavailable } from "tillbook";

import { admin, all, books, client, customer, eventually, losing, onlyCharge, provider, url } from "./support.js";

const SIZE = { model: "openai/gpt-4o", input_tokens: 1000, max_output_tokens: 500 };
const ANSWER = { id: "chatcmpl-1", model: "gpt-4o", usage: { prompt_tokens: 1000, completion_tokens: 120 } };
const LAST = { ...ANSWER, choices: [] };
const piece = (content: string) => ({ id: ANSWER.id, model: "gpt-4o", choices: [{ index: 0, delta: { content } }] });
const FREE = { held: 0, amounts: [], reviews: [] };
const EXACT = { held: 0, amounts: [3700], reviews: [] };
const trouble = new Error("The caller's own trouble.");

test("OpenAI's SDK is billed alike for a whole answer and for a stream", async () => {
  const [account, openai] = [await customer(), new OpenAI({ baseURL: `${provider}/openai/v1`, apiKey: "sk" })];
  const request = { model: "gpt-4o", messages: [{ role: "user" as const, content: "Hello" }], max_tokens: 500 };
  const charge = await admin.meter({ account, request }, async (call) =>
    call.settle({ response: await openai.chat.completions.create(request) }),
  );
  const stream = await admin.meter({ account, request }, async (call) =>
    call.relay(
      await openai.chat.completions.create({ ...request, stream: true, stream_options: { include_usage: true } }),
    ),
  );
  assert.match((await all(stream)).map((chunk) => chunk.choices[0]?.delta.content).join(""), /sunny/);
  // 400 tokens at $2.50, 600 cached at $1.25, and 300 at $10 a million.
  assert.deepEqual(await books(account), { held: 0, amounts: [4750, 4750], reviews: [] });
  assert.deepEqual(charge?.trace_ids, ["req_of_the_provider"]);
});

test("a call through the ledger's own proxy is billed once, whoever pays for it there", async () => {
  const [account, payer] = [await customer(), await customer()];
  const apiKey = (await admin.createKey({ account: payer })).secret;
  const openai = new OpenAI({ baseURL: `${url}/proxy/openai/v1`, apiKey });
  const request = { model: "gpt-4o", messages: [{ role: "user" as const, content: "Hello" }], max_tokens: 500 };
  await admin.meter({ account, request }, async (call) =>
    call.settle({ response: await openai.chat.completions.create(request) }),
  );
  await admin.meter({ account, request }, async (call) => {
    const { data, response } = await openai.chat.completions.create({ ...request, stream: true }).withResponse();
    call.trace(response.headers);
    for await (const chunk of data) call.feed(chunk);
  });
  assert.deepEqual((await books(account)).amounts, [0, 0]);
  assert.deepEqual((await books(payer)).amounts, [4750, 4750]);
});

test("a refused or repeated call is never made", async () => {
  await assert.rejects(
    admin.meter({ account: await customer("0.001"), ...SIZE }, () => assert.fail()),
    InsufficientCredit,
  );
  const terms = { account: await customer(), ...SIZE, idempotency_key: "once" };
  await admin.meter(terms, async (call) => {
    await assert.rejects(
      admin.meter(terms, () => assert.fail()),
      DuplicateRequest,
    );
    await call.settle({ response: ANSWER });
  });
  assert.deepEqual(await books(terms.account), EXACT);
});

test("a call that fails before it serves anything is free", async () => {
  const account = await customer();
  await assert.rejects(
    admin.meter({ account, ...SIZE }, () => Promise.reject(trouble)),
    trouble,
  );
  await admin.meter({ account, ...SIZE }, (call) => call.release());
  await admin.meter({ account, ...SIZE }, (call) => call.feed({ error: { message: "Overloaded." } }));
  await admin.meter({ account, ...SIZE }, (call) => call.settle({ response: { error: { message: "Overloaded." } } }));
  assert.deepEqual(await books(account), FREE);
});

test("an error after a settle, or a settle that is not awaited, leaves one exact charge", async () => {
  const account = await customer();
  const failing = admin.meter({ account, ...SIZE }, (call) => {
    void call.settle({ response: ANSWER });
    throw trouble;
  });
  await assert.rejects(failing, trouble);
  assert.deepEqual(await books(account), EXACT);
});

test("a response that comes with a wrong argument is refused, and billed exactly on the way out", async () => {
  const account = await customer();
  const wrong = admin.meter({ account, ...SIZE }, (call) => call.settle({ response: ANSWER, amount: 1 }));
  await assert.rejects(wrong, { code: "invalid_request" });
  assert.deepEqual(await books(account), EXACT);
});

test("a call that says nothing, or settles with nonsense, is billed its hold and reviewed", async (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const [silent, wrong] = [await customer(), await customer()];
  await admin.meter({ account: silent, ...SIZE }, () => {});
  await assert.rejects(
    admin.meter({ account: wrong, ...SIZE }, (call) => call.settle({ amount: -1 })),
    { field: "amount" },
  );
  for (const account of [silent, wrong]) {
    assert.deepEqual(await books(account), { held: 0, amounts: [7500], reviews: ["never_settled"] });
  }
  assert.equal(warn.mock.callCount(), 2);
});

test("a stream that breaks delivers what it had, and that is billed as an estimate", async () => {
  async function* broken() {
    yield* Array.from({ length: 10 }, () => piece("12345678"));
    throw trouble;
  }
  const [account, received] = [await customer(), [] as object[]];
  const stream = await admin.meter({ account, ...SIZE }, (call) => call.relay(broken()));
  await eventually(async () => (await books(account)).amounts.length);
  await assert.rejects(all(stream, received), trouble);
  const { usage, estimated } = await onlyCharge(account);
  assert.deepEqual([received.length, usage, estimated], [10, { input_tokens: 1000, output_tokens: 20 }, true]);
});

test("a stream whose reader leaves is read on, with heartbeats, and billed exactly", async () => {
  let finish!: () => void;
  async function* slow() {
    yield piece("12345678");
    await new Promise<void>((resolve) => (finish = resolve));
    yield LAST;
  }
  const [account, background] = [await customer(), [] as Promise<unknown>[]];
  const tillbook = client({ waitUntil: (work) => background.push(work) });
  const [{ id: hold_id }, stream] = await tillbook.meter(
    { account, ...SIZE, ttl: 6 },
    (call) => [call.hold, call.relay(slow())] as const,
  );
  await stream.cancel();
  const holdIf = (is: (hold: Awaited<ReturnType<typeof admin.getHold>>) => unknown) =>
    eventually(() => admin.getHold({ hold_id }).then((hold) => (is(hold) ? hold : undefined)));
  const noted = await holdIf((hold) => hold.usage_so_far);
  assert.deepEqual([noted.amount_so_far, noted.provider_request_id], [2520, ANSWER.id]);
  await holdIf((hold) => hold.expires_at > noted.expires_at);
  finish();
  await Promise.all(background);
  assert.deepEqual(await books(account), EXACT);
});

test("a long stream, or an answer with a large picture, makes a small settle", async () => {
  const [account, sizes] = [await customer(), [] as number[]];
  const tillbook = client({
    fetch: (address, request) => (sizes.push(String(request?.body).length), fetch(address, request)),
  });
  const usage = { prompt_tokens: 1000, completion_tokens: 50_000 };
  await tillbook.meter({ account, ...SIZE }, (call) => {
    for (let n = 0; n < 50_000; n++) call.feed({ ...piece(`w${n}`), obfuscation: `${n}` });
    call.feed({ ...LAST, usage });
  });
  const choices = [{ message: { images: [{ image_url: { url: "A".repeat(6_000_000) } }] } }];
  await tillbook.meter({ account, ...SIZE }, (call) => call.settle({ response: { ...ANSWER, choices, usage } }));
  assert.deepEqual(await books(account), { held: 0, amounts: [502_500, 502_500], reviews: [] });
  assert.ok(Math.max(...sizes) < 10_000);
});

test("a request and a response are sent without their words, and priced as with them", async () => {
  const [account, bodies] = [await customer(), [] as unknown[]];
  const input = [{ role: "user", content: 'A "private" café in 東京 😀\n'.repeat(50) }];
  const request = { model: "gpt-4o", instructions: "private", input, max_output_tokens: 500 };
  const grounding = { webSearchQueries: ["private a", "private b", "private a"] };
  const parts = [{ text: "private" }, { functionCall: { name: "pay", args: { private: 4242424242 } } }];
  const response = {
    modelVersion: "gemini-3.8-flash",
    metadata: { id: "private" },
    candidates: [{ content: { parts }, groundingMetadata: grounding }],
    usageMetadata: { promptTokenCount: 1000, candidatesTokenCount: 120 },
  };
  const tillbook = client({ fetch: losing(0, bodies) });
  const held = await tillbook.meter({ account, request }, (call) => call.release().then(() => call.hold.amount));
  const terms = { account, ...SIZE, model: "google/gemini-3.8-flash" };
  const charge = await tillbook.meter(terms, (call) => call.settle({ response }));
  assert.doesNotMatch(JSON.stringify(bodies), /private|東京|4242424242/);
  assert.equal(held, (await admin.reserve({ account, request })).amount);
  const plain = await admin.settle({ hold_id: (await admin.reserve(terms)).id, response });
  assert.deepEqual([charge?.amount, charge?.usage?.web_searches], [plain.amount, 2]);
});

test("a stream that fails after a picture is not free", async () => {
  const account = await customer();
  await admin.meter({ account, ...SIZE, model: "google/gemini-3.8-flash" }, (call) => {
    const parts = [{ inlineData: { mimeType: "image/png", data: "AAAA" } }];
    call.feed({ candidates: [{ content: { parts } }], usageMetadata: { promptTokenCount: 1000 } });
    call.feed({ error: { message: "Overloaded." } });
  });
  assert.ok((await onlyCharge(account)).amount > 0);
});

test("in an outage no call begins, and a served call is settled once it is over", async (t) => {
  t.mock.method(console, "warn", () => {});
  const [account, background, stored] = [await customer(), [] as Promise<unknown>[], [] as Settle[]];
  let isDown = false;
  const tillbook = client({
    fetch: (address, request) => (isDown ? Promise.reject(new TypeError("fetch failed")) : fetch(address, request)),
    waitUntil: (work) => background.push(work),
    onUnsettled: (settle) => stored.push(JSON.parse(JSON.stringify(settle))),
  });
  const charge = await tillbook.meter(
    { account, ...SIZE },
    (call) => ((isDown = true), call.settle({ response: ANSWER })),
  );
  await assert.rejects(
    tillbook.meter({ account, ...SIZE }, () => assert.fail()),
    Unavailable,
  );
  assert.deepEqual([charge, stored.length, (await books(account)).held], [undefined, 1, 7500]);
  isDown = false;
  await Promise.all(background);
  assert.deepEqual(await books(account), EXACT);
  assert.ok((await admin.settle(stored[0])).replayed);
});
