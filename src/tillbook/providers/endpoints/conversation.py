"""The messages and tools of Chat Completions and of Anthropic's Messages.

The two share one vocabulary, since gateways such as OpenRouter take either format's parts in the other.
"""

import re
from collections.abc import Mapping

from tillbook.providers.endpoints import effects, media, openrouter
from tillbook.providers.endpoints.survey import Survey
from tillbook.providers.endpoints.vocabulary import CACHE_MARKS, ONLY_TEXT, Fields, Item, Rule, Types, all_of, each

TOKENS_FOR_A_TOOLSET = 10_000

_VERSION = re.compile(r"_\d{8}\Z")


class _VersionedTypes(Types):
    """Anthropic ends a tool's type with the date of its version."""

    def rule_for(self, name: object) -> Rule | None:
        return super().rule_for(_VERSION.sub("", name) if isinstance(name, str) else name)


def content(survey: Survey, parts: object) -> None:
    PARTS(survey, parts)


def _document(survey: Survey, part: object) -> None:
    """Measure a document. Text in a document's wrapping is counted as text."""
    source = part.get("source") if isinstance(part, Mapping) else None
    is_text = isinstance(source, Mapping) and source.get("type") in ("text", "content")
    is_groqs = isinstance(part, Mapping) and "document" in part and source is None
    (_TEXT_DOCUMENT if is_text or is_groqs else _FILE)(survey, part)


def _toolset(survey: Survey, tool: object) -> None:
    survey.allowed_tokens += TOKENS_FOR_A_TOOLSET


def _bills_every_model(survey: Survey, tool: object) -> None:
    survey.bills_every_model = True


def _code_execution(survey: Survey, tool: object) -> None:
    survey.besides["code_executions"] += 1


def _hosted(*rules: Rule, options: str = "", **more: Rule) -> Rule:
    """Build the rule of a tool that the provider runs. Options can cost money, so an unnamed one is unknown."""
    common = "type name allowed_callers defer_loading strict max_uses"
    return all_of(*rules, Fields(f"{common} {options}", **CACHE_MARKS, **more))


_WEB = "allowed_domains blocked_domains user_location response_inclusion"
_ADVISOR = _hosted(effects.tool_loop, _bills_every_model, options="max_tokens caching", model=effects.other_model)
_RUN_BY_THE_CUSTOMER = all_of(effects.tool_prompt, ONLY_TEXT)

TOOLS = _VersionedTypes(
    "tool type",
    "function custom",
    {
        None: ONLY_TEXT,
        **openrouter.TOOLS,
        **each("bash computer memory text_editor wait", _RUN_BY_THE_CUSTOMER),
        **each("browser_toolset computer_toolset", all_of(_toolset, ONLY_TEXT)),
        **each("tool_search_tool_bm25 tool_search_tool_regex", _hosted(effects.search_loop)),
        "web_search": _hosted(effects.search_loop, options=_WEB),
        "web_fetch": _hosted(effects.tool_loop, options=f"{_WEB} citations max_content_tokens url_sources use_cache"),
        "code_execution": _hosted(effects.tool_loop, _code_execution),
        "mcp_toolset": _hosted(options="mcp_server_name configs default_config tools"),
        **effects.unpriced("advisor", _ADVISOR, "tool type"),
        # These two are Groq's.
        "browser_search": _hosted(effects.search_loop),
        "code_interpreter": _hosted(effects.tool_loop, _code_execution),
    },
    otherwise=effects.tool_loop,
)

_FILE = media.part(media.document)
_TEXT_DOCUMENT = Item(source=Item(content=content, file_id=effects.stored_context, url=media.location), **CACHE_MARKS)
_HOLDS_PARTS = Item(content=content, **CACHE_MARKS)
_TOOL_ADDITION = Item(tool=Item(definition=TOOLS), **CACHE_MARKS)
_CODE_RESULT = Item(content=Item(content=Item(file_id=effects.stored)), **CACHE_MARKS)

PARTS = Types(
    "input type",
    "text refusal thinking redacted_thinking reasoning reference input_text output_text search_result browser_state "
    "tool_use server_tool_use mcp_tool_use tool_reference tool_removal mcp_tool_listing fallback "
    "web_search_tool_result advisor_tool_result tool_search_tool_result text_editor_code_execution_tool_result "
    "web_fetch_tool_result_error",
    {
        **each("image image_url", media.part(media.image)),
        **each("input_audio audio_url", media.part(media.sound)),
        **each("video_url input_video", media.part(media.film)),
        **each("file document_url", _FILE),
        **each("tool_result mcp_tool_result web_fetch_tool_result web_fetch_result", _HOLDS_PARTS),
        **each("code_execution_tool_result bash_code_execution_tool_result", _CODE_RESULT),
        "document": _document,
        "container_upload": Item(file_id=effects.stored, **CACHE_MARKS),
        "tool_addition": _TOOL_ADDITION,
        "compaction": Item(tool_changes=content, **CACHE_MARKS),
    },
    otherwise=effects.unseen_context,
)

MESSAGE = Item(
    content=content,
    images=content,
    audio=Item(id=effects.stored_context),
    tools=TOOLS,
    configuration_update=Fields("reasoning"),
    **CACHE_MARKS,
)
