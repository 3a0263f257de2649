"""One day's calls, and the files that the providers' dashboards export about it.

The headers and spellings are those of real exports. The costs are worked out by hand from the providers' list prices.
"""

import os
from datetime import UTC, datetime, time, timedelta

from tests.reconcile.runs.reports import DAY
from tillbook import Usage

CALLS = {
    "openai": [
        ("gpt-4o-mini-2024-07-18", Usage(input_tokens=1001, cache_read_tokens=101, output_tokens=333)),
        ("gpt-4o-mini-2024-07-18", Usage(input_tokens=1001, cache_read_tokens=101, output_tokens=333)),
        ("gpt-5-2025-08-07", Usage(input_tokens=80_000, output_tokens=9000, web_searches=2)),
        ("text-embedding-3-small", Usage(input_tokens=50_000)),
    ],
    "anthropic": [
        (
            "claude-opus-4-5-20251101",
            Usage(
                input_tokens=66_500,
                cache_read_tokens=30_000,
                cache_write_tokens=25_500,
                cache_write_5m_tokens=20_500,
                cache_write_1h_tokens=5000,
                output_tokens=4100,
                web_searches=3,
            ),
        ),
        ("claude-3-5-haiku-20241022", Usage(input_tokens=2000, output_tokens=500)),
    ],
    "openrouter": [
        ("anthropic/claude-sonnet-4.5", Usage(input_tokens=1000, output_tokens=100)),
        ("openai/gpt-oss-120b:free", Usage(input_tokens=10_389, output_tokens=137)),
    ],
}


def period(start, hours=24):
    end = start + timedelta(hours=hours)
    return f"{start.timestamp():.0f},{end.timestamp():.0f},{start.isoformat()},{end.isoformat()}"


MIDNIGHT = datetime.combine(DAY, time(), UTC)
WHOLE_DAY, DAY_BEFORE = period(MIDNIGHT), period(MIDNIGHT - timedelta(days=1))
PERIOD = "start_time,end_time,start_time_iso,end_time_iso"

OPENAI_USAGE = f"""\
{PERIOD},project_id,num_model_requests,user_id,api_key_id,model,batch,service_tier,input_tokens,output_tokens,\
input_cached_tokens,input_cache_write_tokens,input_uncached_tokens,input_audio_tokens,output_audio_tokens
{DAY_BEFORE},,,,,,,,,,,,,,
{WHOLE_DAY},proj_a,2.0,user-a,key_a,gpt-4o-mini-2024-07-18,False,default,2002.0,666.0,202.0,0.0,1800.0,0.0,0.0
{WHOLE_DAY},proj_a,1.0,user-a,key_a,gpt-5-2025-08-07,False,default,80000.0,9000.0,0.0,0.0,80000.0,0.0,0.0
"""
OPENAI_EMBEDDINGS = f"""\
{PERIOD},project_id,num_model_requests,user_id,api_key_id,model,input_tokens
{WHOLE_DAY},proj_a,1.0,user-a,key_a,text-embedding-3-small,50000.0
"""
OPENAI_COST_HEADER = f"{PERIOD},amount_value,amount_currency,line_item,api_key_id,project_id,project_name\n"
OPENAI_COST = f"""\
{OPENAI_COST_HEADER}{DAY_BEFORE},,,,,,
{WHOLE_DAY},0.000270000000000000000000,usd,"gpt-4o-mini-2024-07-18, input",,proj_a,Total Recall
{WHOLE_DAY},0.00001515000000000000000,usd,"gpt-4o-mini-2024-07-18, cached input",,proj_a,Total Recall
{WHOLE_DAY},0.000399600000000000000000,usd,"gpt-4o-mini-2024-07-18, output",,proj_a,Total Recall
{WHOLE_DAY},0.1,usd,"gpt-5-2025-08-07, input",,proj_a,Total Recall
{WHOLE_DAY},0E-6176,usd,"gpt-5-2025-08-07, cached input",,proj_a,Total Recall
{WHOLE_DAY},0.09,usd,"gpt-5-2025-08-07, output",,proj_a,Total Recall
{WHOLE_DAY},0.02,usd,web search tool calls,,proj_a,Total Recall
{WHOLE_DAY},0.001,usd,text-embedding-3-small,,proj_a,Total Recall
"""
OPENAI_UNGROUPED_COST = f"{OPENAI_COST_HEADER}{WHOLE_DAY},0.21168475000000000000,usd,,,,\n"

ANTHROPIC_TOKENS = f"""\
usage_date_utc,model_version,api_key,workspace,usage_type,context_window,usage_input_tokens_no_cache,\
usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,usage_output_tokens,\
web_search_count,inference_geo,speed
{DAY} 12:00,claude-opus-4-5-20251101,prod,Default,standard,≤ 200k,11000,20500,5000,30000,4100,3,not_available,
{DAY} 12:00,claude-3-5-haiku-20241022,prod,Default,standard,≤ 200k,2000,0,0,0,500,0,not_available,
"""
ANTHROPIC_COST = f"""\
usage_date_utc,model,workspace,api_key,usage_type,context_window,token_type,cost_usd,list_price_usd,cost_type
{DAY},--,Default,prod,--,--,--,0.03,0.03,web_search
{DAY},Claude Opus 4.5,Default,prod,message,≤ 200k,input_no_cache,0.06,0.06,token
{DAY},Claude Opus 4.5,Default,prod,message,≤ 200k,input_cache_write_5m,0.13,0.13,token
{DAY},Claude Opus 4.5,Default,prod,message,≤ 200k,input_cache_write_1h,0.05,0.05,token
{DAY},Claude Opus 4.5,Default,prod,message,≤ 200k,input_cache_read,0.02,0.02,token
{DAY},Claude Opus 4.5,Default,prod,message,≤ 200k,output,0.10,0.10,token
{DAY},Claude Haiku 3.5,Default,prod,message,≤ 200k,input_no_cache,0.00,0.00,token
{DAY},Claude Haiku 3.5,Default,prod,message,≤ 200k,output,0.00,0.00,token
"""

OPENROUTER = f"""\
generation_id,created_at,cost_total,cost_web_search,cost_cache,cost_file_processing,byok_usage_inference,tokens_prompt,\
tokens_completion,tokens_reasoning,tokens_cached,model_permaslug,provider_name,variant,cancelled,streamed,user,app_name
gen-0,{DAY} 12:00:00.916,0.0045,,,,0,1000,100,40,0,anthropic/claude-4.5-sonnet-20250929,Google,standard,false,true,,
gen-1,{DAY} 12:00:01.713,0,,,,0,10389,137,0,0,openai/gpt-oss-120b,OpenInference,free,false,true,,
"""

FILES = {
    "openai": [OPENAI_USAGE, OPENAI_COST, OPENAI_UNGROUPED_COST, OPENAI_EMBEDDINGS],
    "anthropic": [ANTHROPIC_TOKENS, ANTHROPIC_COST],
    "openrouter": [OPENROUTER],
}


def make_calls(ledger, provider):
    for number, (model, usage) in enumerate(CALLS[provider]):
        ledger.record("acme", model=f"{provider}/{model}", usage=usage, provider_request_id=f"gen-{number}")


def save_export(path, text, saved_at):
    path.write_text(text, encoding="utf-8")
    os.utime(path, (saved_at.timestamp(),) * 2)
    return path
