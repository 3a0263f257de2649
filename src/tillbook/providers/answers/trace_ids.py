"""The ids in the headers of a provider's answer. SDKs show them to users, who quote them to support."""

from collections.abc import Mapping

from tillbook.providers.wire import is_name, part

TRACE_HEADERS = ("request-id", "x-request-id", "x-amzn-requestid")
SERVED_MODEL = "x-ms-served-model"
"""Azure names the model here, because the body of a response only repeats the deployment's name."""
_MOST_IDS = 2


def trace_ids_in(headers: Mapping[str, object]) -> tuple[str, ...]:
    """Return the ids. An odd one is dropped, since it must not keep its call from being billed."""
    found = (str(value) for name, value in headers.items() if name.lower() in TRACE_HEADERS and is_name(value))
    return tuple(dict.fromkeys(found))[:_MOST_IDS]


def trace_ids_of(answer: object) -> tuple[str, ...]:
    """Return the ids that an SDK kept with its response, its chunk or its exception."""
    return () if answer is None or isinstance(answer, dict) else trace_ids_in(headers_of(answer))


def headers_of(answer: object) -> Mapping[str, str]:
    """Find the headers where an SDK keeps them: with a response, a chunk, a piece of sound or an exception."""
    if isinstance(answer, dict):
        return part(part(answer, "ResponseMetadata"), "HTTPHeaders")  # boto3
    if isinstance(id := getattr(answer, "_request_id", None), str):
        return {"x-request-id": id}
    for holder in (getattr(answer, "sdk_http_response", None), getattr(answer, "response", None), answer):
        if isinstance(headers := getattr(holder, "headers", None), Mapping):
            return headers
    return {}
