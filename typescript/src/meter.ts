// The metered call: a hold on the way in, and a charge or a release on every way out.

import { Answer, isName, textBytes, tokensIn } from "./answer.js";
import { HoldClosed, InvalidRequest } from "./generated/errors.js";
import type { Methods } from "./generated/methods.js";
import { attempt, deliver, isUnbillable, keepAlive, type Outages } from "./settling.js";
import type { Arguments, Charge, Hold, Settle, Usage } from "./types.js";

const HEARTBEAT_MS = 10_000;
/** The time that the first heartbeat waits for the first chunk, which has the provider's id for the call. */
const FIRST_CHUNK_WITHIN_MS = 50;
const TRACE_HEADERS = ["request-id", "x-request-id"];
/** By the first of these that an answer has, the ledger can tell whether its own proxy has billed the call. */
const PROXY_HEADERS = ["x-tillbook-charge-id", "x-request-id"];

export type Terms = Omit<Arguments<"ReserveCommand">, "is_sent">;
export type Used = Omit<Settle, "hold_id" | "account">;

export class Call {
  /** The charge is set once the call is billed. It stays unset if its settle waits through an outage. */
  charge: Charge | undefined;
  readonly #client: Methods;
  readonly #outages: Outages;
  readonly #answer: Answer;
  readonly #names: { hold_id: string; account: string };
  readonly #traceIds = new Set<string>();
  #proxyId: string | undefined;
  #ending: Promise<unknown> | undefined;
  #wasServed = false;
  #isRelaying = false;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(
    client: Methods,
    outages: Outages,
    public hold: Hold,
    terms: Terms,
  ) {
    this.#client = client;
    this.#outages = outages;
    this.#names = { hold_id: hold.id, account: hold.account };
    const { messages, input, contents, system, instructions, n } = (terms.request ?? {}) as Record<string, unknown>;
    const measured = tokensIn(textBytes([messages, input, contents, system, instructions], true));
    // Only a call that the middleware forwards is sure to obey its limit.
    const limit = terms.forwarding && hold.max_output_tokens;
    const mostOutput = limit ? limit * Number(n ?? 1) + (terms.besides?.output_tokens ?? 0) : undefined;
    this.#answer = new Answer(terms.forwarding?.likely_input_tokens ?? terms.input_tokens ?? measured, mostOutput);
  }

  /** Bill a whole `response`, a `usage` or an `amount`. With no argument, bill the chunks that were fed. */
  async settle(used?: Used): Promise<Charge | undefined> {
    this.#checkOpen();
    if (!used && this.#answer.isEmpty) {
      throw new InvalidRequest("Say what was used: a response, a usage or an amount.", { field: "response" });
    }
    this.#wasServed = true;
    const { response, ...more } = used ?? {};
    if (response) {
      // An SDK keeps either all the headers, as with speech, or only the request id.
      const { headers, _request_id: id } = response as { headers?: unknown; _request_id?: string };
      if (headers instanceof Headers) this.trace(headers);
      else if (id && !this.#traceIds.has(id)) this.trace({ "x-request-id": id });
      this.#answer.addWhole(response);
    }
    const bill = () => {
      if (!Object.keys(more).length && !this.#answer.isEmpty) return this.#billWhatIsKnown();
      return this.#bill({ ...more, response: response && this.#answer.response });
    };
    await this.#end(bill).catch((error) => {
      if (isUnbillable(error)) this.#ending = undefined; // The call was served, so its exit must bill it.
      throw error;
    });
    return this.charge;
  }

  /** Say that nothing was served. `unconfirmed` means that the request was sent and never answered. */
  async release({ unconfirmed = false } = {}): Promise<void> {
    this.#checkOpen();
    if (this.#wasServed && !this.#answer.hasOnlyFailed) {
      throw new InvalidRequest("This call was served, so it is billed. Refund its charge to make it free.");
    }
    await this.#end(() => this.#free(unconfirmed));
  }

  /** Take a stream's next chunk, as the provider's SDK gives it. */
  feed(chunk: object): void {
    this.#checkOpen();
    if (!this.#wasServed) this.#beatIn(FIRST_CHUNK_WITHIN_MS);
    this.#wasServed = true;
    const isJson = typeof chunk === "object" && chunk !== null && !Array.isArray(chunk) && !ArrayBuffer.isView(chunk);
    if (!isJson)
      throw new InvalidRequest("Feed the chunks of the provider's own SDK, not text or bytes.", { field: "chunk" });
    this.#answer.addChunk(chunk);
  }

  /** Note the usage as a framework counted it. It is billed only if the server cannot read the provider's own. */
  count(usage: Usage): void {
    this.#answer.counted = usage;
  }

  /** Keep the ids in the headers of the provider's answer, so that a search finds the call by them. */
  trace(headers: Headers | Record<string, string | undefined> | undefined): void {
    if (!headers) return;
    const idsIn = (names: string[]) =>
      names.map((name) => (headers instanceof Headers ? headers.get(name) : headers[name])).filter(isName);
    for (const id of idsIn(TRACE_HEADERS)) if (this.#traceIds.size < TRACE_HEADERS.length) this.#traceIds.add(id);
    // After a retry or a fallback, it is the last answer that is billed.
    this.#proxyId = idsIn(PROXY_HEADERS)[0];
  }

  /**
   * Pass a stream on, and end the call when the stream ends, even after `meter` has returned.
   * The stream is read to its end whether or not anyone reads the copy, because its usage comes last.
   * `chunkOf` finds the provider's chunk in an item, if the items are not themselves its chunks.
   */
  relay<Item extends object>(
    stream: AsyncIterable<Item> | ReadableStream<Item>,
    chunkOf: (item: Item) => object | undefined = (item) => item,
  ): ReadableStream<Item> & AsyncIterable<Item> {
    this.#checkOpen();
    if (this.#isRelaying) throw new InvalidRequest("A call has one stream; `meter` makes another.");
    this.#isRelaying = true;
    this.#beatIn(FIRST_CHUNK_WITHIN_MS);
    // The items wait in a stream of their own, because a stream that fails drops those that it has queued.
    let queue: ReadableStreamDefaultController<Item> | undefined;
    const waiting = new ReadableStream<Item>({ start: (controller) => void (queue = controller) }).getReader();
    const pumping = this.#ended(async () => {
      for await (const item of stream as AsyncIterable<Item>) {
        const chunk = chunkOf(item);
        if (chunk) this.feed(chunk);
        queue?.enqueue(item);
      }
    }, true);
    keepAlive(
      this.#outages,
      pumping.catch(() => {}).then(() => queue?.close()),
    );
    const pull = async (copy: ReadableStreamDefaultController<Item>) => {
      const { done, value } = await waiting.read();
      if (!done) return copy.enqueue(value);
      await pumping;
      copy.close();
    };
    return new ReadableStream<Item>({ pull, cancel: () => void (queue = undefined) }, { highWaterMark: 0 });
  }

  /** @internal */
  run<Result>(work: (call: Call) => Result | PromiseLike<Result>): Promise<Result> {
    this.#beatIn(this.#beatEvery);
    return this.#ended(() => work(this), false);
  }

  /** Run `work`, and then end the call, unless a relay has taken that over. The work's own error matters most. */
  async #ended<Result>(work: () => Result | PromiseLike<Result>, isRelay: boolean): Promise<Result> {
    let result: Result;
    try {
      result = await work();
    } catch (error) {
      if (this.#isRelaying === isRelay)
        await attempt(`${this.hold.id} could not be closed`, () => this.#close({ error }));
      throw error;
    }
    if (this.#isRelaying === isRelay) await this.#close();
    return result;
  }

  async #close(failure?: { error: unknown }): Promise<void> {
    // An ending that the caller began reports its own failure, and may leave the call open.
    await this.#ending?.catch(() => {});
    if (this.#ending) return;
    const { name, headers } = Object(failure?.error);
    this.trace(headers);
    const wasStopped = /Abort|Timeout/.test(`${name} ${failure?.error?.constructor?.name}`);
    await this.#end(() => {
      // A provider bills the prompt of a stream that it accepted, even if it is stopped before its first chunk.
      if (!this.#answer.isEmpty || (this.#isRelaying && wasStopped)) return this.#billWhatIsKnown();
      if (!this.#wasServed && (failure || this.#isRelaying)) return this.#free(this.#isRelaying || wasStopped);
      console.warn(`Tillbook: ${this.hold.id} ended without usage that could be billed, so all of it was billed.`);
      return this.#bill(this.#wholeHold);
    });
  }

  #end(ending: () => Promise<void>): Promise<unknown> {
    clearTimeout(this.#timer);
    return (this.#ending = ending());
  }

  #checkOpen(): void {
    if (!this.#ending) return;
    const state = this.hold.state === "released" ? "released" : "settled";
    throw new HoldClosed(`The call of ${this.hold.id} has ended.`, { state });
  }

  get #wholeHold(): Used {
    return { amount: this.hold.amount + this.hold.byok_cost, estimated: true, abandoned: true };
  }

  #billWhatIsKnown(): Promise<void> {
    const answer = this.#answer;
    if (answer.hasOnlyFailed) return this.#free(false);
    const guess = { usage: answer.counted ?? answer.guess, provider_request_id: answer.id, estimated: true };
    return this.#bill({ response: answer.response }, this.hold.model ? guess : this.#wholeHold);
  }

  async #bill(used: Used, estimate?: Used): Promise<void> {
    const settleOf = (what: Used): Settle => ({
      trace_ids: [...this.#traceIds],
      may_be_proxied: true,
      proxy_id: this.#proxyId,
      ...what,
      ...this.#names,
    });
    this.charge = await deliver(this.#client, this.#outages, settleOf(used), estimate && settleOf(estimate));
  }

  #free(unconfirmed: boolean): Promise<void> {
    return attempt(`${this.hold.id} could not be released, and will expire`, async () => {
      this.hold = await this.#client.release({ ...this.#names, unconfirmed, trace_ids: [...this.#traceIds] });
    });
  }

  get #beatEvery(): number {
    return Math.min(HEARTBEAT_MS, (this.hold.ttl * 1000) / 3);
  }

  /** Heartbeats go by the clock, since a model may think in silence. If the process dies, expiry bills the last one. */
  #beatIn(ms: number): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#beatIn(this.#beatEvery);
      const answer = this.#answer;
      const hasBegun = this.hold.model && (this.#wasServed || this.#isRelaying) && !answer.hasOnlyFailed;
      const soFar = hasBegun ? { usage_so_far: answer.guess, provider_request_id: answer.id } : {};
      this.#client.heartbeat({ ...this.#names, ...soFar }).catch((error) => {
        if (!this.#ending) console.warn(`Tillbook: a heartbeat of ${this.hold.id} failed: ${error}`);
      });
    }, ms);
  }
}
