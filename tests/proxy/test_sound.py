"""Speech and transcripts through the proxy, `wrap` and `meter`, with the official SDKs."""

import asyncio
import base64
import os
import sys
import threading
import tracemalloc
from contextlib import closing
from http.client import HTTPConnection
from itertools import count

import groq
import httpx
import openai
import pytest
from google import genai

from tests import servers
from tests.providers.sound.recordings import FROM_CHROMIUM, claiming_one_second, recording, wav
from tests.proxy import sound_provider
from tests.proxy.sound_provider import PLAIN, SOUND, TEXT
from tests.proxy.till import Till, configuration
from tests.support import IS_SOAK, eventually
from tillbook import AsyncLedger, InsufficientCredit, InvalidRequest, Ledger, Unavailable, Usage
from tillbook.backends.embedded import Embedded
from tillbook.pricing import guesses
from tillbook.providers import forms
from tillbook.providers.sound import lengths
from tillbook.providers.sound.endpoints import Transcription
from tillbook.proxy import uploads
from tillbook.web.bodies.room import Room

PRICES = {
    "models": {
        "local/whisper": {"audio_hours": "0.36"},
        "local/parakeet": {"audio_hours": "0.36"},
        "local/listener": {"input_mtok": "1", "output_mtok": "2"},
        "local/gpt-tts": {"input_mtok": "0", "output_mtok": "12"},
    }
}
SPEECH = {"model": "tts-1", "voice": "alloy", "input": "é" * 1_000}
BY_TOKENS = SPEECH | {"model": "gpt-4o-mini-tts", "input": "a" * 1_000}
SPOKEN_PRICE = 150 + 16_800
HEARD_PRICE = 300 * 6 + 25 + 40 * 10
HALF_A_MINUTE = ("voice.wav", wav(30))

_names, _decoded = count(), {}

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    database = str(tmp_path_factory.mktemp("sound") / "ledger.db")
    with (
        sound_provider.running() as provider,
        servers.serving(database, configuration(provider.url, pricing=PRICES)) as url,
        Ledger(database, background=False) as ledger,
        servers.client(url, None) as http,
    ):
        yield provider, (ledger, http, database)
        assert ledger.audit().problems == []


@pytest.fixture(autouse=True)
def each_recording_is_decoded_once(monkeypatch, decode=lengths._decoded):
    """Starting the decoder takes longer than the rest of a test."""

    def decoded(file):
        if (digest := sum(map(hash, file))) not in _decoded:
            file.content.seek(0, os.SEEK_END)
            _decoded[digest] = decode(file)
        return _decoded[digest]

    monkeypatch.setattr(lengths, "_decoded", decoded)


@pytest.fixture
def sound(world):
    yield world[0]
    world[0].may_go_on.set()
    world[0].reset()


@pytest.fixture
def customer(world, sound):
    return lambda credit="10": Till(*world[1], f"listener-{next(_names)}", credit)


@pytest.fixture(params=["proxy", "wrap"])
def way(request):
    return request.param


@pytest.fixture
def client_of(sound):
    def client_of(till, way="proxy", provider="openai", kind=openai.OpenAI):
        if way == "proxy":
            return kind(base_url=f"{till.url}/proxy/{provider}/v1", api_key=till.key, max_retries=0)
        client = kind(base_url=f"{sound.url}/{provider}/v1", api_key="own", max_retries=0)
        return till.ledger.wrap(client, account=till.account, provider=provider)

    return client_of


def billed(till):
    charge = till.charge()
    assert not till.holds()
    return charge.amount, charge.estimated


def exactly(till):
    amount, is_estimated = billed(till)
    assert (is_estimated, till.reviews()) == (False, [])
    return amount


def estimated(till):
    amount, is_estimated = billed(till)
    assert is_estimated
    assert "unpriced_usage" in [review.kind for review in till.ledger.reviews()]  # One item counts all such calls.
    return amount


def test_a_thousand_characters_need_and_cost_15_000(customer, client_of, sound, way):
    with pytest.raises((InsufficientCredit, openai.APIStatusError), match=r"needs \$0\.015"):
        client_of(customer("0.014999"), way).audio.speech.create(**SPEECH)
    assert sound.seen == []
    answer = client_of(till := customer("0.015"), way).audio.speech.create(**SPEECH)
    assert (answer.content, answer.response.headers["x-tillbook-amount"]) == (SOUND * 2, "15000")
    assert (exactly(till), till.charge().usage, sound.seen) == (15_000, Usage(input_characters=1_000), [SPEECH])


def test_speech_by_tokens_is_billed_by_the_usage_that_its_plain_sound_lacks(customer, client_of, way):
    answer = client_of(till := customer(), way).audio.speech.create(**BY_TOKENS, response_format="wav")
    assert (answer.content, answer.response.headers["content-type"]) == (SOUND * 2, "audio/wav")
    assert exactly(till) == SPOKEN_PRICE


def test_speech_in_events_passes_as_it_is(customer, client_of, way):
    answer = client_of(till := customer(), way).audio.speech.create(**BY_TOKENS, stream_format="sse")
    assert (answer.text.count("event: speech.audio"), '"output_tokens": 1400' in answer.text) == (3, True)
    assert exactly(till) == SPOKEN_PRICE


def test_speech_by_tokens_from_a_server_with_no_events_is_estimated(customer, client_of):
    client_of(till := customer(), provider="local").audio.speech.create(**BY_TOKENS | {"model": "gpt-tts"})
    assert estimated(till) == 2_050 * 12


@pytest.mark.parametrize(("speech", "price"), [(SPEECH, 15_000), (BY_TOKENS, SPOKEN_PRICE)], ids=["tts-1", "tokens"])
def test_a_listener_who_leaves_half_way_is_billed_in_full(customer, client_of, sound, way, speech, price):
    sound.may_go_on.clear()
    client = client_of(till := customer(), way)
    with client.audio.speech.with_streaming_response.create(**speech) as answer:
        assert SOUND.startswith(next(answer.iter_bytes()))
    sound.may_go_on.set()
    assert exactly(till) == price


@pytest.mark.parametrize(("speech", "is_estimated"), [(SPEECH, False), (BY_TOKENS, True)], ids=["tts-1", "tokens"])
def test_sound_that_is_cut_does_not_pass_for_whole(customer, client_of, sound, way, speech, is_estimated):
    sound.may_go_on.clear()
    sound.is_cut = True
    client = client_of(till := customer(), way)
    with client.audio.speech.with_streaming_response.create(**speech) as answer:
        next(pieces := answer.iter_bytes())
        sound.may_go_on.set()
        with pytest.raises(Exception, match="complete message body"):
            list(pieces)
    amount, was_estimated = billed(till)
    assert (amount >= 15_000, was_estimated) == (True, is_estimated)


def test_a_providers_error_is_free(customer, client_of, sound, way):
    sound.status, client = 400, client_of(till := customer(), way)
    with pytest.raises(openai.BadRequestError, match="No"):
        client.audio.speech.create(**SPEECH)
    with pytest.raises(openai.BadRequestError, match="No"):
        client.audio.transcriptions.create(model="whisper-1", file=HALF_A_MINUTE, response_format="srt")
    till.assert_free()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"voice": {"id": "voice_of_another"}}, "nothing stored"),
        ({"voice": "voice_of_another"}, "nothing stored"),
        ({"input": ["a"] * 9}, "input must be the text"),
        ({"model": "o3"}, "priced by tokens"),
        ({"extra_body": {"n": 9}}, "`n` is not forwarded"),
        ({"instructions": " " * 2**18}, "256 KiB"),
    ],
)
def test_speech_that_cannot_be_metered_is_refused(customer, client_of, sound, change, cause):
    with pytest.raises(openai.APIStatusError, match=cause):
        client_of(customer()).audio.speech.create(**SPEECH | change)
    assert sound.seen == []


def test_speech_is_withheld_if_it_cannot_be_billed(customer, client_of, monkeypatch):
    async def fail(*arguments, **options):
        raise Unavailable("Away.")

    monkeypatch.setattr(Embedded, "settle", fail)
    with pytest.raises(openai.APIStatusError, match="withheld"):
        client_of(customer()).audio.speech.create(**SPEECH)


@pytest.mark.parametrize("format", ["json", "verbose_json", "text", "srt", "vtt"])
def test_thirty_seconds_cost_3_000_in_any_format(customer, client_of, sound, way, format):
    transcriptions = client_of(till := customer("0.003"), way).audio.transcriptions
    answer = transcriptions.create(model="whisper-1", file=HALF_A_MINUTE, response_format=format)
    assert answer == PLAIN[format] if format in PLAIN else answer.text == TEXT
    assert (exactly(till), sound.seen[0]["file"]) == (3_000, ("voice.wav", len(wav(30))))


def test_a_header_that_lies_does_not_lower_the_hold(customer, client_of, sound):
    with pytest.raises(openai.APIStatusError, match=r"needs \$0\.003\."):
        client_of(customer("0.0029")).audio.transcriptions.create(model="whisper-1", file=claiming_one_second("mp3"))
    assert sound.seen == []


@pytest.mark.parametrize(("endpoint", "format"), [("transcriptions", "srt"), ("translations", "json")])
def test_the_providers_own_length_wins(customer, client_of, sound, endpoint, format):
    sound.seconds, client = 59.2, client_of(till := customer())
    file = ("voice.webm", FROM_CHROMIUM)
    answer = getattr(client.audio, endpoint).create(model="whisper-1", file=file, response_format=format)
    assert (answer if format == "srt" else answer.to_dict()) in (PLAIN["srt"], {"text": TEXT})
    assert exactly(till) == 6_000


@pytest.mark.parametrize("text", ["", '{"usage": {"seconds": 1}}'])
def test_a_server_that_reports_nothing_is_billed_by_the_decoded_length(customer, client_of, sound, text):
    sound.plain, client = {"text": text}, client_of(till := customer(), provider="local")
    file = claiming_one_second("webm")
    assert client.audio.transcriptions.create(model="whisper", file=file, response_format="text") == text
    assert exactly(till) == 3_000


def test_a_length_that_nobody_knows_is_billed_at_its_bound_and_marked(customer, client_of):
    client_of(till := customer(), provider="local").audio.transcriptions.create(model="whisper", file=b"?" * 75_000)
    assert estimated(till) == 10_000


@pytest.mark.parametrize(
    ("options", "price"),
    [
        ({"response_format": "text", "chunking_strategy": {"type": "server_vad", "threshold": 0.5}}, HEARD_PRICE),
        ({"stream": True}, HEARD_PRICE),
        ({"model": "gpt-transcribe", "keywords": ["Tillbook"]}, 2_250),
    ],
    ids=["text", "stream", "by-seconds"],
)
def test_newer_models_are_billed_by_their_usage(customer, client_of, way, options, price):
    arguments = {"model": "gpt-4o-transcribe", "file": HALF_A_MINUTE} | options
    answer = client_of(till := customer(), way).audio.transcriptions.create(**arguments)
    last = list(answer)[-1] if "stream" in options else answer
    assert (last.strip() if isinstance(last, str) else last.text, exactly(till)) == (TEXT, price)


def test_groqs_sdk(customer, sound):
    def client_of(till):
        return groq.Groq(base_url=f"{till.url}/proxy/groq", api_key=till.key, max_retries=0)

    sound.seconds, short = 2.0, {"model": "whisper-large-v3", "file": ("a.ogg", recording("ogg", 2))}
    with pytest.raises(groq.APIStatusError, match="insufficient_credit"):
        client_of(customer("0.000307")).audio.transcriptions.create(**short)
    answer = client_of(till := customer()).audio.transcriptions.create(**short)
    assert (answer.to_dict(), exactly(till)) == ({"text": TEXT, "x_groq": {"id": "req_1"}}, 308)  # Ten seconds.

    sound.seconds = 3_600.0
    client_of(till := customer()).audio.translations.create(model="whisper-large-v3", url=f"{sound.url}/hour.mp3")
    assert exactly(till) == 111_000
    client_of(till := customer()).audio.speech.create(**SPEECH | {"model": "canopylabs/orpheus-v1-english"})
    assert exactly(till) == 22_000


def test_an_async_client_is_wrapped(customer, client_of):
    async def talk(client):
        speech = await client.audio.speech.create(**SPEECH)
        by_tokens = await client.audio.speech.create(**BY_TOKENS)
        text = await client.audio.transcriptions.create(model="whisper-1", file=HALF_A_MINUTE, response_format="vtt")
        return speech.content, by_tokens.content, text

    till = customer()
    assert asyncio.run(talk(client_of(till, "wrap", kind=openai.AsyncOpenAI))) == (SOUND * 2, SOUND * 2, PLAIN["vtt"])
    assert sorted(charge.amount for charge in till.charges()) == [3_000, 15_000, SPOKEN_PRICE]


def test_meter_and_record(customer, sound, tmp_path):
    client = openai.OpenAI(base_url=f"{sound.url}/openai/v1", api_key="own")
    (path := tmp_path / "voice.wav").write_bytes(wav(30))
    till, whisper = customer(), {"model": "whisper-1", "file": path}

    def metered(create, request):
        with till.ledger.meter(till.account, model=f"openai/{request['model']}", request=request) as call:
            held, answer = call.hold.amount, create(**request)
            for chunk in answer if request.get("stream") else ():
                call.feed(chunk)
            charge = call.settle() if request.get("stream") else call.settle(response=answer)
        assert held >= charge.amount
        return charge.amount, charge.estimated

    assert metered(client.audio.speech.create, SPEECH) == (15_000, False)
    assert metered(client.audio.speech.create, BY_TOKENS)[1] is True
    assert metered(client.audio.transcriptions.create, whisper | {"response_format": "srt"}) == (3_000, False)
    streamed = whisper | {"model": "gpt-4o-transcribe", "stream": True}
    assert metered(client.audio.transcriptions.create, streamed) == (HEARD_PRICE, False)
    sound.seconds = 19.5
    assert metered(client.audio.transcriptions.create, whisper) == (2_000, False)
    answer = client.audio.translations.create(**whisper, response_format="verbose_json")
    assert till.ledger.record(till.account, model="openai/whisper-1", response=answer).amount == 2_000


@pytest.mark.parametrize("given", [{}, {"request": {"model": "whisper-1", "file": HALF_A_MINUTE}}])
def test_the_most_that_a_caller_holds_is_billed_only_as_a_guess(customer, given):
    till, most = customer(), Usage(audio_seconds=600)
    with till.ledger.meter(till.account, model="openai/whisper-1", usage=most, **given) as call:
        call.settle(response=TEXT)
    assert estimated(till) == 60_000


@pytest.mark.parametrize(
    ("model", "usage", "amount", "marks"),
    [
        ("local/parakeet", sound_provider.HEARD, 3_000, ["a transcript of no stated length"]),
        ("local/listener", sound_provider.HEARD, 310 + 40 * 2, []),
        ("local/listener", {"seconds": 30}, 600 + 300 * 2, [guesses.NO_USAGE]),
        ("openai/gpt-4o-transcribe", {"seconds": 30}, 600 * 6 + 300 * 10, [guesses.NO_USAGE]),
    ],
)
def test_a_transcript_that_reports_another_unit_than_its_price_is_not_free(customer, model, usage, amount, marks):
    till = customer()
    with till.ledger.meter(till.account, model=model, request={"file": HALF_A_MINUTE}) as call:
        charge = call.settle(response={"text": TEXT, "usage": usage})
    assert (charge.amount, [mark.partition(": ")[2] for mark in charge.unpriced or ()]) == (amount, marks)


@pytest.mark.parametrize("method", ["meter", "reserve"])
def test_the_event_loop_runs_while_a_recording_is_decoded(monkeypatch, method):
    async def held():
        def decoded(file):
            loop.call_soon_threadsafe((has_run := threading.Event()).set)
            assert has_run.wait(10)
            return 30.0, 0

        monkeypatch.setattr(lengths, "_decoded", decoded)
        loop, request = asyncio.get_running_loop(), {"model": "whisper-1", "file": HALF_A_MINUTE}
        async with AsyncLedger(":memory:", background=False) as ledger:
            await ledger.create_account("acme", credit_limit=10_000)
            if method == "reserve":
                return (await ledger.reserve("acme", request=request)).amount
            async with ledger.meter("acme", request=request) as call:
                return (await call.settle(response=TEXT)).amount

    assert asyncio.run(held()) == 3_000


def test_without_the_decoder_a_recording_is_refused_by_the_extras_name(customer, client_of, sound, way, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    client = client_of(till := customer(), way)
    with pytest.raises((InvalidRequest, openai.BadRequestError), match=r"tillbook\[sound\]"):
        client.audio.transcriptions.create(model="whisper-1", file=HALF_A_MINUTE)
    assert sound.seen == []
    client.audio.speech.create(**SPEECH)
    assert exactly(till) == 15_000


def test_a_file_does_not_pass_for_a_transcripts_prompt(customer, sound):
    till = customer()
    form = {"data": {"model": "gpt-4o-transcribe"}, "files": {"file": HALF_A_MINUTE, "prompt": b"word " * 1000}}
    answer = till.http.post("/proxy/openai/v1/audio/transcriptions", **form, headers=till.headers)
    assert (answer.status_code, "cannot be a file" in answer.text, sound.seen) == (400, True, [])


ANOTHERS = {"voiceConfig": {"voice": "voice_of_another"}}


@pytest.mark.parametrize(
    "speech",
    [
        ANOTHERS,
        {"multi_speaker_voice_config": {"speakerVoiceConfigs": [{"speaker": "Joe", **ANOTHERS}]}},
        {"voice_config": {"prebuilt_voice_config": {"voice_name": "voice_of_another"}}},
        None,
    ],
)
def test_a_stored_voice_is_kept_to_its_account_in_a_conversation_too(customer, speech):
    path = "google/v1beta/models/gemini-2.5-flash-tts:generateContent" if speech else "openai/v1/chat/completions"
    chat = {"model": "gpt-4o", "audio": {"voice": "voice_of_another"}}
    till, body = customer(), {"generationConfig": {"speechConfig": speech}} if speech else chat
    answer = till.http.post(f"/proxy/{path}", json=body, headers=till.headers)
    assert (answer.status_code, "nothing stored" in answer.text) == (404, True)


def test_an_account_with_no_credit_puts_next_to_nothing_on_disk(customer, sound, monkeypatch):
    written, write = [], forms.File.write
    monkeypatch.setattr(forms.File, "write", lambda file, piece: (written.append(len(piece)), write(file, piece))[1])
    till = customer("0")
    for fields in ({"model": "whisper-1"}, {}):
        files, url = {"file": bytes(20 * 2**20)}, "/proxy/openai/v1/audio/transcriptions"
        assert till.http.post(url, data=fields, files=files, headers=till.headers).status_code == 402
    assert (sum(written) < 2 * 2**20, sound.seen) == (True, [])


def test_an_upload_past_the_limit_is_refused_and_gives_its_room_back(customer, sound, monkeypatch):
    rooms, take = [], Room.take
    monkeypatch.setattr(Room, "take", lambda room, *share: (rooms.append((room, room.free)), take(room, *share))[1])
    monkeypatch.setattr(Transcription, "longest_form", 2**21)
    till, url = customer(), "/proxy/openai/v1/audio/transcriptions"
    form = httpx.Request("POST", sound.url, data={"model": "whisper-1"}, files={"file": bytes(2**22)})
    headers = till.headers | {"content-type": form.headers["content-type"]}
    for content in (form.read(), iter([form.read()])):
        assert till.http.post(url, content=content, headers=headers).status_code == 413
    [(room, free)] = rooms
    assert (room.free, sound.seen) == (free, [])


def test_an_upload_that_stalls_loses_its_place(customer, sound, monkeypatch):
    monkeypatch.setattr(uploads, "SLOWEST_START", 0.05)
    till = customer()
    headers = till.headers | {"content-type": "multipart/form-data; boundary=b", "content-length": "1000000"}
    with closing(HTTPConnection(till.http.base_url.host, till.http.base_url.port, timeout=30)) as connection:
        connection.request("POST", "/proxy/openai/v1/audio/transcriptions", b"--b\r\n", headers)
        answer = connection.getresponse()
        assert (answer.status, b"too slowly" in answer.read(), sound.seen) == (503, True, [])


def test_memory_does_not_grow_with_the_sound(customer, client_of, sound, way, tmp_path):
    size = (100 if IS_SOAK else 32) * 2**20
    header = len(wav(0))
    (path := tmp_path / "long.wav").write_bytes(wav((size - header) / (len(wav(1)) - header)))
    client, sound.pieces = client_of(customer(), way), size // len(SOUND)
    client.audio.transcriptions.create(model="whisper-1", file=HALF_A_MINUTE)
    tracemalloc.start()
    try:
        with path.open("rb") as file:
            client.audio.transcriptions.create(model="whisper-1", file=file)
        with client.audio.speech.with_streaming_response.create(**SPEECH) as answer:
            heard = sum(map(len, answer.iter_bytes()))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (sound.seen[1]["file"][1], heard) == (size, size)
    assert peak < 8 * 2**20


def test_geminis_speech(till, provider):
    """A second of speech is 25 tokens, which is the guess for a stream that ends before its usage."""
    blob = {"mimeType": "audio/L16;codec=pcm;rate=24000", "data": base64.b64encode(bytes(48_000)).decode()}
    second = {"candidates": [{"content": {"role": "model", "parts": [{"inlineData": blob}]}}]}
    details = [{"modality": "AUDIO", "tokenCount": 25}]
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 25, "candidatesTokensDetails": details}
    options = {"base_url": f"{till.url}/proxy/google"}
    voice = {"voice_config": {"prebuilt_voice_config": {"voice_name": "Kore"}}}
    config = {"response_modalities": ["AUDIO"], "speech_config": voice}
    request = {"model": "gemini-2.5-flash-preview-tts", "contents": "Say hello.", "config": config}
    with genai.Client(api_key=till.key, http_options=options) as client:
        provider.will(body=second | {"usageMetadata": usage})
        assert client.models.generate_content(**request).parts[0].inline_data.data == bytes(48_000)
        assert exactly(till) == 5 + 250
        provider.will(steps=lambda events: [second] * 4)
        assert len(list(client.models.generate_content_stream(**request))) == 4
    [cut] = eventually(lambda: [charge for charge in till.charges() if charge.estimated])
    assert cut.usage.output_tokens >= 100


@pytest.mark.parametrize("is_streamed", [False, True])
def test_speech_through_the_proxy_is_billed_once_inside_meter(till, sound, is_streamed):
    with (
        openai.OpenAI(base_url=f"{till.url}/proxy/openai/v1", api_key=till.key) as client,
        till.ledger.meter(till.account, request=SPEECH) as call,
    ):
        if is_streamed:
            with client.audio.speech.with_streaming_response.create(**SPEECH) as speech:
                call.settle(response=speech)
        else:
            call.settle(response=client.audio.speech.create(**SPEECH))
    assert sorted(charge.amount for charge in till.charges()) == [0, 15_000]
