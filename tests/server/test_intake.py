"""The scale, the rooms and the decoder processes that large bodies go through."""

import asyncio
import json
import operator
import random
import sys

import msgspec
import pytest
from starlette.requests import Request

from tests.memory import least_peak
from tillbook.errors import InvalidRequest, TooLarge
from tillbook.web.bodies import intake as intakes
from tillbook.web.bodies.decoders import Decoders
from tillbook.web.bodies.intake import LARGE_BODY, MIB, Intake
from tillbook.web.bodies.room import MOST_WAITING, Busy, Room
from tillbook.web.bodies.scale import Scale
from tillbook.web.wire import RELEASE, parse_object


def weighed(text, piece=4096):
    scale = Scale()
    for start in range(0, len(text), piece):
        scale.add(text[start : start + piece])
    return scale


def listed(value, times=5000):
    return b"[%s]" % b",".join([value] * times)


SHAPES = {
    "lists": listed(b"[]"),
    "objects": listed(b"{}"),
    "numbers": listed(b"100000"),
    "strings": listed(b'"ab"'),
    "nested lists": listed(b"[" * 100 + b"]" * 100, 50),
    "nested objects": listed(b'{"ab":' * 100 + b"1" + b"}" * 100, 50),
    "keys": b"{%s}" % b",".join(b'"%d":1' % number for number in range(5000)),
    "escapes": b'"%s"' % (rb"a\n" * 50_000),
    "an emoji": b'"%s"' % ("a" * 100_000 + r"\n😀").encode(),
    "an escaped emoji": b'"%s\\ud83d\\ude00"' % (b"a" * 100_000),
    "an emoji in each string": listed(f'"{"a" * 200}😀"'.encode(), 500),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_weight_covers_the_memory_that_decoding_takes(shape):
    peak = least_peak(lambda: msgspec.json.decode(SHAPES[shape]))
    assert peak <= weighed(SHAPES[shape]).weight * 1.05 < 4 * peak


def test_marks_inside_strings_do_not_count_wherever_the_pieces_are_cut():
    dice = random.Random(1)
    for _ in range(200):
        texts = ["".join(dice.choices('\\"[{,:u0é\x01😀', k=dice.randrange(12))) for _ in range(5)]
        text = json.dumps(texts, ensure_ascii=dice.random() < 0.5).encode() + b"   "
        scales = [weighed(text, piece) for piece in (1, 2, 3, 5, 7, 1000)]
        assert {scale.values for scale in scales} == {5}
        assert len({scale.weight - scale._longest_string for scale in scales}) == 1


def test_text_outside_ascii_does_not_make_the_media_beside_it_heavier():
    image = b'"%s"' % (rb"QUJD\/\u002B" * 1000)
    assert weighed(listed('"猫",'.encode() + image, 100)).weight < 1.1 * 100 * len(image)


async def settled():
    for _ in range(5):
        await asyncio.sleep(0)


def test_callers_take_turns_and_each_has_only_a_part_of_the_room():
    async def scenario():
        room, shares = Room(10, 6), []

        async def take(owner, size):
            shares.append(await room.take(owner, size))

        asked = [("greedy", 6), ("greedy", 6), ("greedy", 6), ("small", 4), ("other", 6), ("other", 6)]
        tasks = [asyncio.create_task(take(*one)) for one in asked]
        await settled()
        assert ([share.owner for share in shares], room.free, room.is_short) == (["greedy", "small"], 0, True)
        for share in shares:
            share.shrink(0)
            await settled()
        await asyncio.gather(*tasks)
        assert [share.owner for share in shares] == ["greedy", "small", "greedy", "other", "greedy", "other"]
        assert (room.free, room.is_short) == (10, False)

    asyncio.run(scenario())


def test_a_wait_that_ends_in_nothing_can_be_retried_and_takes_no_room():
    async def scenario():
        room = Room(10, 10, longest_wait=0.05)
        share = await room.take("first", 10)
        waiting = [asyncio.create_task(room.take("second", 1)) for _ in range(MOST_WAITING + 1)]
        await asyncio.sleep(0)
        assert [task.done() for task in waiting] == [False] * MOST_WAITING + [True]
        waiting[0].cancel()
        ends = await asyncio.gather(*waiting, return_exceptions=True)
        assert {type(end) for end in ends[1:]} == {Busy}
        share.shrink(0)
        assert (room.free, room.is_short) == (10, False)

    asyncio.run(scenario())


def upload(pieces, length=None, **headers):
    """A request that stalls once its pieces have run out, unless they end in an empty one."""
    headers |= {"content-length": length} if length else {}

    async def receive():
        piece = next(pieces, None)
        if piece is None:
            await asyncio.Future()
        return {"type": "http.request", "body": piece, "more_body": bool(piece)}

    pairs = [(name.encode(), str(value).encode()) for name, value in headers.items()]
    return Request({"type": "http", "headers": pairs}, receive)


def test_a_stalled_upload_loses_its_room_only_when_another_caller_needs_it(monkeypatch):
    monkeypatch.setattr(intakes, "GRACE", 0.01)

    async def scenario():
        intake, stalled = Intake(), upload(iter([b"{"]), LARGE_BODY)
        reading = asyncio.create_task(intake.read(stalled, "slow", LARGE_BODY))
        medium = await intake.read(upload(iter([b" " * MIB, b""]), MIB), "other", LARGE_BODY)
        await asyncio.sleep(0.05)
        assert (len(medium.content), reading.done()) == (MIB, False)
        waiting = asyncio.create_task(intake.large_room.take("other", LARGE_BODY))
        with pytest.raises(Busy, match="too slowly"):
            await reading
        stalled.scope[RELEASE]()
        assert (await waiting).size == LARGE_BODY

    asyncio.run(scenario())


@pytest.mark.parametrize("length", [63 * MIB, None])
def test_a_body_of_too_many_values_is_refused_at_its_start(length):
    pieces = iter([b"[]," * (MIB // 3)] * 63)
    with pytest.raises(TooLarge, match="too many values"):
        asyncio.run(Intake().read(upload(pieces, length), "acme", LARGE_BODY))
    assert len(list(pieces)) >= 59


def test_a_body_of_unknown_length_keeps_only_the_room_that_it_needs():
    intake = Intake()
    rooms = intake.medium_room, intake.large_room
    before = [room.free for room in rooms]
    body = asyncio.run(intake.read(upload(iter([*[b" " * MIB] * 5, b""])), "acme", LARGE_BODY))
    assert [room.free for room in rooms] == [before[0], before[1] - 5 * MIB]
    body.release()
    assert [room.free for room in rooms] == before


def test_a_compressed_body_is_refused_unread():
    with pytest.raises(InvalidRequest, match="gzip"):
        asyncio.run(Intake().read(upload(iter([]), 99, **{"content-encoding": "gzip"}), "acme", LARGE_BODY))


def test_a_decoder_that_dies_or_meets_its_cap_fails_only_that_body():
    async def scenario():
        decoders = Decoders()

        def run(job, *arguments):
            return decoders.run("acme", False, (job, arguments, 2), [b"{}"])

        try:
            with pytest.raises(Busy):
                await run(sys.exit)
            if sys.platform == "linux":
                with pytest.raises(TooLarge):
                    await run(operator.mul, 200 * MIB)
            assert await run(parse_object) == ({}, [])
        finally:
            await decoders.close()

    asyncio.run(scenario())
