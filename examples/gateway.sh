#!/bin/sh
# A gateway in curl (7.82 or later) and jq: reserve with a customer's key, call the provider, and settle or release.
#
#   export TILLBOOK_TOKEN=…    # from: tillbook token create edge --role gateway
#   export CUSTOMER_KEY=…      # from: tillbook key create acme
#   OPENAI_API_KEY=… examples/gateway.sh "What does a till do?"
set -eu
: "${TILLBOOK_TOKEN:?}" "${CUSTOMER_KEY:?}" "${OPENAI_API_KEY:?}" "${1:?Give a question.}"
: "${TILLBOOK_URL:=http://127.0.0.1:8400}" "${OPENAI_BASE_URL:=https://api.openai.com/v1}"

# Posts standard input. The idempotency key makes curl's retries safe.
call_id=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
tillbook() {
    answer=$(curl -sS --retry 3 --retry-connrefused "$TILLBOOK_URL/v1/$1" --json @- \
        -H "Authorization: Bearer $TILLBOOK_TOKEN" -H "Idempotency-Key: $call_id") || return
    # After a retry, the last answer counts.
    printf %s "$answer" | jq -s 'last | if .error then "\(.error.customer_message // .error.message)\n" | halt_error(1) else . end'
}

request=$(jq -n --arg question "$1" \
    '{model: "gpt-4o-mini", max_completion_tokens: 500, messages: [{role: "user", content: $question}]}')

hold=$(printf %s "$request" | jq '{key: env.CUSTOMER_KEY, request: .}' | tillbook holds)
hold_id=$(printf %s "$hold" | jq -r .id)

if ! response=$(printf %s "$request" |
    curl -sS --fail "$OPENAI_BASE_URL/chat/completions" --json @- -H "Authorization: Bearer $OPENAI_API_KEY"); then
    echo '{}' | tillbook "holds/$hold_id/release" >/dev/null
    exit 1
fi

charge=$(printf %s "$response" | jq '{response: {id, model, service_tier, usage}}' | tillbook "holds/$hold_id/settle")
printf %s "$response" | jq -r '.choices[0].message.content'
printf %s "$charge" | jq -r '"Billed \(.amount) micro-dollars to \(.account)."'
