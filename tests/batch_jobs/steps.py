"""A batch that was held for, without a provider."""

from tests.support import MINI
from tillbook.batch_jobs.operations import DoubtBatch, SubmitBatch
from tillbook.batch_jobs.records import Input, RequestGroup
from tillbook.pricing.estimate import Demand


def run(ledger, command):
    return ledger._loop.run(ledger._async._backend.run(command))


def input_for(*models, count=2):
    groups = tuple(RequestGroup((model,), Demand(input_tokens=100, max_output_tokens=100), count) for model in models)
    return Input("/v1/chat/completions", groups, count * len(models), 25)


def submitted(ledger, account="acme", model=MINI):
    terms = {"provider": "elsewhere", "version_path": "/v1", "patience": 60}
    return run(ledger, SubmitBatch(account=account, input=input_for(model), **terms))


def in_doubt(ledger, account="acme", model=MINI):
    job = submitted(ledger, account, model)
    return run(ledger, DoubtBatch(account=account, id=job.id, cause="lost", message="It may be msgbatch_01."))
