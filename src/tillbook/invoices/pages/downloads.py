"""An invoice as a CSV file."""

from starlette.responses import Response

from tillbook.invoices.exports import rows
from tillbook.invoices.records import Invoice
from tillbook.statements.exports.tables import INVOICES, csv_lines


def as_csv(invoice: Invoice) -> Response:
    name = {"content-disposition": f'attachment; filename="invoice-{invoice.number or "draft"}-{invoice.month}.csv"'}
    return Response("".join(csv_lines(rows([invoice]), INVOICES)), headers=name, media_type="text/csv")
