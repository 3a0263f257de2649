"""The providers' paths that can be metered, and how a request to each is bounded."""

import re
from typing import Any, Literal, NamedTuple

from tillbook.errors import InvalidRequest
from tillbook.providers.wire import count, items, part

Dialect = Literal["openai", "anthropic", "gemini"]

_MODEL = r"(?P<model>\w[\w.@-]*)"

# Which names a provider honours for the limit of a chat, the one that Tillbook sets first.
_CHAT_LIMITS = dict.fromkeys(("openai", "azure", "groq"), ("max_completion_tokens", "max_tokens"))
_GEMINI_SETTINGS = ("generationConfig", "generation_config")
_ALWAYS_REPORT_USAGE = ("groq", "openrouter")
_UNPRICED_TOOLS = ("image_generation", "advisor")
_DECISIVE_FIELDS = (
    "model",
    "n",
    "stream",
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
)


class Endpoint(NamedTuple):
    name: Literal["chat", "responses", "embeddings", "messages", "generate", "free"]
    method: str
    path: re.Pattern[str]
    """How the path ends."""
    dialect: Dialect | None
    """`None` if every provider has it."""


ENDPOINTS = (
    Endpoint("chat", "POST", re.compile(r"/chat/completions\Z"), "openai"),
    Endpoint("messages", "POST", re.compile(r"/v1/messages\Z"), "anthropic"),
    Endpoint("responses", "POST", re.compile(r"/responses\Z"), "openai"),
    Endpoint(
        "generate", "POST", re.compile(rf"/models/{_MODEL}:(?:generate|(?P<stream>streamGenerate))Content\Z"), "gemini"
    ),
    Endpoint("embeddings", "POST", re.compile(r"/embeddings\Z"), "openai"),
    Endpoint("free", "POST", re.compile(r"/v1/messages/count_tokens\Z"), "anthropic"),
    Endpoint("free", "POST", re.compile(r"/responses/input_tokens\Z"), "openai"),
    Endpoint("free", "POST", re.compile(rf"/models/{_MODEL}:countTokens\Z"), "gemini"),
    Endpoint("free", "GET", re.compile(r"/models(?:/\w[\w.:@-]*){0,2}\Z"), None),
)


def find_endpoint(method: str, path: str) -> tuple[Endpoint, re.Match[str]] | None:
    for endpoint in ENDPOINTS:
        if method == endpoint.method and (found := endpoint.path.search(path)):
            return endpoint, found
    return None


def not_metered(method: str, path: str) -> str:
    return (
        f"{method} {path:.100} cannot be metered, so it is not forwarded. Chat completions, responses, embeddings, "
        "messages, generateContent, model lists and token counts are."
    )


class ProviderCall:
    """One request's body. It is changed only to bound the answer and to have its usage reported."""

    def __init__(self, provider: str, endpoint: Endpoint, path: re.Match[str], body: dict[str, Any]) -> None:
        self.body = body
        self._provider = provider
        self._kind = endpoint.name
        is_gemini = self._kind == "generate"
        names = [path["model"] if is_gemini else body.get("model")]
        if provider == "openrouter" and isinstance(fallbacks := body.get("models"), list):
            names = [name for name in (*names, *fallbacks) if name is not None]
        if not names or not all(name and isinstance(name, str) for name in names):
            raise InvalidRequest("model is required.", field="model")
        self.models = [f"{provider}/{name}" for name in names]
        self.is_stream = bool(path["stream"]) if is_gemini else body.get("stream") is True
        self._refuse_what_cannot_be_metered()

        self._config = "generation_config" if "generation_config" in body else "generationConfig"
        settings = part(body, self._config) if is_gemini else body
        limits = [count(settings, name) for name in self._limit_names() if settings.get(name) is not None]
        # To some servers a limit of zero is none. To Anthropic it is a call that only warms the cache.
        has_no_output = self._kind == "embeddings" or (provider, self._kind, limits) == ("anthropic", "messages", [0])
        self.own_limit = 0 if has_no_output else max(limits, default=0) or None
        self.choices = max(1, *(count(settings, name) for name in ("n", "candidateCount", "candidate_count")))
        self.hides_usage_chunk = False
        """The usage was asked for by Tillbook, and the client expects no chunk without choices."""

    def measurable(self) -> dict[str, Any]:
        """Without the names under which SDKs take settings: here they would only hide the real ones."""
        hiding = ("config", "extra_body", *(() if self._kind == "generate" else _GEMINI_SETTINGS))
        return {name: value for name, value in self.body.items() if name not in hiding}

    def bound(self, limit: int) -> None:
        body = self.body
        settings, names = body, self._limit_names()
        if self._kind == "generate":
            settings = body[self._config] = dict(part(body, self._config))
        for name in names:
            if not settings.get(name):  # A zero or a null could outrank the real limit.
                settings.pop(name, None)
        honoured = _CHAT_LIMITS.get(self._provider, ("max_tokens",)) if self._kind == "chat" else names
        if honoured and settings.keys().isdisjoint(honoured):
            settings[honoured[0]] = limit
        options = part(body, "stream_options")
        wants_usage = self._kind == "chat" and self.is_stream and self._provider not in _ALWAYS_REPORT_USAGE
        if wants_usage and options.get("include_usage") is not True:
            body["stream_options"] = {**options, "include_usage": True}
            self.hides_usage_chunk = True

    def _limit_names(self) -> tuple[str, ...]:
        return {
            "chat": ("max_completion_tokens", "max_tokens"),
            "messages": ("max_tokens",),
            "responses": ("max_output_tokens",),
            "generate": ("maxOutputTokens", "max_output_tokens"),
        }.get(self._kind, ())

    def _refuse_what_cannot_be_metered(self) -> None:
        body = self.body
        if body.get("background") and self._kind == "responses":
            raise InvalidRequest("A background response reports no usage, so it cannot be metered.", field="background")
        if not isinstance(body.get("stream"), bool | None):
            raise InvalidRequest("stream must be true or false.", field="stream")
        for name in body:
            # Servers written in Go ignore case, so they would obey what was not checked here.
            if name not in _DECISIVE_FIELDS and name.casefold() in _DECISIVE_FIELDS:
                raise InvalidRequest(f"{name} must be spelled {name.casefold()}.", field=name)
        if all(name in body for name in _GEMINI_SETTINGS):
            raise InvalidRequest("Give generationConfig once.", field="generationConfig")
        for tool in items(body, "tools"):
            if str(tool.get("type")).startswith(_UNPRICED_TOOLS):
                raise InvalidRequest(
                    f"The tool {tool['type']:.40} has no price, so it cannot be metered.", field="tools"
                )
