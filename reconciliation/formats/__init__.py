"""Readers of provider reports and bank statements. Nothing here touches the database.

    report = open_report(file, Options(time_zone="Europe/Madrid"))   # a seekable binary file
    report.format, report.format.source       # "stripe-itemized", "stripe"
    for row in report.rows():                 # a stream of Row; file.tell() shows the progress
        ...
    report.controls                           # failed checks, period, batches and statements

Both calls can raise `Unreadable`, `rows()` as late as its last row: stage the rows, and keep them only once
the stream has ended. The same bytes and options always give the same rows in the same order.

For a bank's CSV or XLSX, `propose_mapping(file)` gives the columns and a `Mapping` to confirm, and
`preview(file, options)` the first rows as they would be imported.

A scheduled fetch saves what the API answered, one JSON page or object a line, and imports that file. Stripe
does not say which payout a balance transaction belongs to: add `"payout": "po_..."` to each page that was
listed with `?payout=`. Tags and payment intents are read from `expand[]=data.source`.
"""

from reconciliation.formats.banks.mapping import Proposal
from reconciliation.formats.controls import Controls, Statement
from reconciliation.formats.errors import Unreadable
from reconciliation.formats.options import Mapping, Options
from reconciliation.formats.report import Report, open_report, preview, propose_mapping
from reconciliation.formats.rows import BANK_CSV, Format, Row, RowKind

__all__ = [
    "BANK_CSV",
    "Controls",
    "Format",
    "Mapping",
    "Options",
    "Proposal",
    "Report",
    "Row",
    "RowKind",
    "Statement",
    "Unreadable",
    "open_report",
    "preview",
    "propose_mapping",
]
