"""LangChain's chat models and embeddings, and so the chains and LangGraph agents that are built from them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, wraps
from typing import Any, TypeVar, Unpack, cast

from tillbook.errors import InvalidRequest
from tillbook.frameworks import from_extra
from tillbook.frameworks.clients import AnyLedger, Payer, Terms, unsupported

with from_extra("langchain"):
    from langchain_core.language_models import BaseLanguageModel
    from langchain_core.runnables import (
        Runnable,
        RunnableBinding,
        RunnableParallel,
        RunnableSequence,
        RunnableSerializable,
        RunnableWithFallbacks,
    )
    from langchain_core.runnables.base import RunnableBindingBase
    from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableAlternatives
    from pydantic import Field

Model = TypeVar("Model")

_OPENAI = ("client", "async_client")
_CLIENTS = {
    "langchain_openai.BaseChatOpenAI": ("root_client", "root_async_client", *_OPENAI),
    "langchain_openai.BaseOpenAI": _OPENAI,
    "langchain_openai.OpenAIEmbeddings": _OPENAI,
    "langchain_anthropic.ChatAnthropic": ("_client", "_async_client"),
    "langchain_google_genai.ChatGoogleGenerativeAI": ("client",),
    "langchain_google_genai.GoogleGenerativeAIEmbeddings": ("client",),
}
"""The attributes through which each kind of model, with its subclasses, reaches its provider."""
_SUPPORTED = "a model of langchain-openai, langchain-anthropic or langchain-google-genai"


def metered(ledger: AnyLedger, model: Model, **terms: Unpack[Terms]) -> Model:
    """Return a copy of a chat model or of embeddings whose calls are held and billed."""
    return cast(Model, _metered(model, Payer(ledger, terms)))


def _metered(model: Any, payer: Payer) -> Any:
    if isinstance(model, RunnableBinding):
        return model.model_copy(update={"bound": _metered(model.bound, payer)})
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (_metered(one, payer) for one in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others})
    if hasattr(model, "tillbook_payer"):
        raise InvalidRequest("This model is already metered, and would bill each call twice.", field="model")
    kinds = (f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(model).__mro__)
    if not (clients := next(filter(None, map(_CLIENTS.get, kinds)), None)):
        raise unsupported(model, _SUPPORTED)
    copy = model.model_copy()
    vars(copy)["tillbook_payer"] = payer
    object.__setattr__(copy, "__class__", _metered_kind(model.__class__, clients))
    for name in clients:  # Bad terms are refused now, and not at the first call.
        getattr(copy, name)
    return copy


@cache
def _metered_kind(kind: Any, clients: tuple[str, ...]) -> Any:
    """Make a subclass that meters each client as it is read.

    Replacing them once is not enough, since a model makes new clients when it is configured or gets strict tools.
    """

    def __getattribute__(self: Any, name: str) -> Any:
        value = object.__getattribute__(self, name)
        if name in clients and value is not None:
            value = vars(self)[name] = _wrapped(value, self.tillbook_payer)
        return value

    members = {
        "__module__": kind.__module__,
        "__annotations__": {"tillbook_payer": Any},
        "tillbook_payer": Field(exclude=True, repr=False),
        "__getattribute__": __getattribute__,
    }
    return type(kind)(kind.__name__, (kind,), members)


def _wrapped(client: Any, payer: Payer) -> Any:
    """Meter a client, or one of its resources, such as `client.chat.completions`."""
    if not type(client).__module__.startswith("openai.resources."):
        return payer.wrap(client)
    root = payer.wrap(client._client)
    return client if root is client._client else type(client)(root)


_PARTS = {
    RunnableConfigurableAlternatives: ("default", "alternatives"),
    DynamicRunnable: ("default",),
    RunnableBindingBase: ("bound",),
    RunnableParallel: ("steps__",),
    RunnableSequence: ("first", "middle", "last"),
    RunnableWithFallbacks: ("runnable", "fallbacks"),
}
"""The fields in which each kind of chain has its steps."""


def _with_models(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of a chain, with each of its models changed."""
    if isinstance(value, BaseLanguageModel):
        return change(value)
    if isinstance(value, list | tuple):
        return [_with_models(one, change) for one in value]
    if isinstance(value, dict):
        return {name: _with_models(one, change) for name, one in value.items()}
    for kind, names in _PARTS.items():
        if isinstance(value, kind):
            return value.model_copy(update={name: _with_models(getattr(value, name), change) for name in names})
    return value


def _billed_like(original: Any, substitute: Any) -> Any:
    """Meter the models that take the place of a metered one. LangChain turns to them after a refusal too."""
    payers: list[Payer | None] = []
    _with_models(original, lambda model: payers.append(getattr(model, "tillbook_payer", None)))
    if (payer := next(filter(None, payers), None)) is None:
        return substitute
    payer = payer.for_another_model()
    return _with_models(substitute, lambda model: model if hasattr(model, "tillbook_payer") else _metered(model, payer))


@wraps(_add_fallbacks := Runnable.with_fallbacks)
def _with_fallbacks(self: Any, fallbacks: Sequence[Any], **options: Any) -> Any:
    return _add_fallbacks(self, _billed_like(self, fallbacks), **options)


@wraps(_add_alternatives := RunnableSerializable.configurable_alternatives)
def _with_alternatives(self: Any, which: Any, **options: Any) -> Any:
    def billed(option: Any) -> Any:
        """An alternative may be a function that makes its model when it is chosen."""
        is_lazy = callable(option) and not isinstance(option, Runnable)
        return (lambda: _billed_like(self, option())) if is_lazy else _billed_like(self, option)

    return _add_alternatives(self, which, **{name: billed(option) for name, option in options.items()})


def _override(self: Any, **changes: Any) -> Any:
    if "model" in changes:
        changes["model"] = _billed_like(self.model, changes["model"])
    return _change_request(self, **changes)


# Binding tools or adding a step gives an object of LangChain's own class, so a method of the model would not do.
# No replacement changes anything for a chain that has no metered model.
Runnable.with_fallbacks = _with_fallbacks
RunnableSerializable.configurable_alternatives = _with_alternatives
with suppress(ImportError):  # Agents are in a package of their own.
    from langchain.agents.middleware import ModelRequest

    _change_request, ModelRequest.override = ModelRequest.override, _override
