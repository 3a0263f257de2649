"""The same call to each provider: by its official SDK, and by plain HTTP."""

import asyncio
import inspect
from operator import attrgetter
from typing import Any, NamedTuple

import anthropic
import groq
import openai
from google import genai

QUESTION = "What rings at the shop?"
MESSAGES = [{"role": "user", "content": QUESTION}]


class Api(NamedTuple):
    provider: str
    model: str
    sdk: Any
    path: str
    arguments: dict
    method: str
    text_of: Any
    text_of_chunk: Any
    opening: int = 1
    """How many events it takes to reach a stream's first word."""

    @property
    def priced_as(self):
        return f"{self.provider}/{self.model}"

    def client(self, root, key, is_async=False, **options):
        url = f"{root}/{self.provider}"
        if self.sdk is genai:
            return genai.Client(api_key=key, vertexai=False, http_options={"base_url": url, **options})
        name = {openai: "OpenAI", anthropic: "Anthropic", groq: "Groq"}[self.sdk]
        kind = getattr(self.sdk, f"Async{name}" if is_async else name)
        return kind(base_url=f"{url}/v1" if self.sdk is openai else url, api_key=key, **options)

    def create(self, client, stream=False, is_async=False, **more):
        if self.sdk is genai:
            models = client.aio.models if is_async else client.models
            method = models.generate_content_stream if stream else models.generate_content
            return method(model=self.model, contents=QUESTION, **more)
        return attrgetter(self.method)(client).create(model=self.model, stream=stream, **self.arguments | more)

    def ask(self, client, stream=False, **more):
        answer = self.create(client, stream, **more)
        return "".join(self.text_of_chunk(chunk) or "" for chunk in answer) if stream else self.text_of(answer)

    async def ask_async(self, client, stream=False):
        answer = await self.create(client, stream, is_async=True)
        return "".join([self.text_of_chunk(chunk) or "" async for chunk in answer]) if stream else self.text_of(answer)

    def request(self, stream=False, **more):
        """A path under the provider's root, and a body."""
        if self.sdk is genai:
            method = "streamGenerateContent?alt=sse" if stream else "generateContent"
            return f"{self.path}/{self.model}:{method}", self.arguments | more
        return self.path, {"model": self.model, "stream": stream, **self.arguments, **more}


def ask(api, client, stream, is_async, wrap=lambda client: client):
    """Closes the client afterwards."""

    async def ask_async():
        try:
            return await api.ask_async(wrap(client), stream)
        finally:
            await close(client)

    if is_async:
        return asyncio.run(ask_async())
    with client:
        return api.ask(wrap(client), stream)


async def close(client):
    if inspect.isawaitable(closing := client.aio.aclose() if hasattr(client, "aio") else client.close()):
        await closing


def _chat(provider, model, sdk=openai, path="/v1/chat/completions"):
    texts = lambda a: a.choices[0].message.content, lambda chunk: chunk.choices[0].delta.content
    return Api(provider, model, sdk, path, {"messages": MESSAGES}, "chat.completions", *texts)


CHAT = _chat("openai", "gpt-4o-mini")
GROQ = _chat("groq", "openai/gpt-oss-120b", groq, "/openai/v1/chat/completions")
DEEPSEEK = _chat("deepseek", "deepseek-v4-flash")
LOCAL = _chat("local", "llama")
RESPONSES = Api(
    *("openai", "gpt-4o-mini", openai, "/v1/responses", {"input": QUESTION}, "responses"),
    lambda answer: answer.output_text,
    lambda event: getattr(event, "delta", ""),
    opening=4,
)
CLAUDE = Api(
    *("anthropic", "claude-haiku-4-5", anthropic, "/v1/messages", {"messages": MESSAGES, "max_tokens": 999}),
    "messages",
    lambda answer: answer.content[0].text,
    lambda event: event.type == "content_block_delta" and event.delta.text,
    opening=3,
)
GEMINI = Api(
    *("google", "gemini-2.5-flash", genai, "/v1beta/models", {"contents": [{"parts": [{"text": QUESTION}]}]}, ""),
    attrgetter("text"),
    attrgetter("text"),
)

FORMATS = [CHAT, RESPONSES, CLAUDE, GEMINI]
WRAPPED = [*FORMATS, DEEPSEEK, LOCAL]
ALL = [*WRAPPED, GROQ]
