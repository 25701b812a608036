"""Bounds on what is read, each set above real use. docs/formats.md lists them."""

MIB = 1024 * 1024

# Five million rows of the widest Adyen report, at about 600 bytes each, take 3 GB. Also bounds a ZIP's content.
MAX_FILE_BYTES = 8192 * MIB
MAX_ROWS = 20_000_000
# One CSV line. A field is bounded by the csv module, at 131,072 characters.
MAX_LINE_CHARS = 1 * MIB
# A reference is indexed, and PostgreSQL refuses index entries above 2.7 kB. Real ones have under 130 characters.
MAX_REFERENCE_CHARS = 500
# Remittance text is cut here; what identifies a payout comes first.
MAX_TEXT_CHARS = 1000
# What is parsed whole: an MT940, BAI2 or OFX file, or one JSON document. A year of a busy account is under 10 MB.
MAX_DOCUMENT_BYTES = 32 * MIB
# A workbook is held in memory, at 32 bytes for each cell of the rectangle that its sheet spans.
MAX_WORKBOOK_BYTES = 256 * MIB
MAX_WORKBOOK_CELLS = 5_000_000
# Reports compress about tenfold, and very repetitive ones fiftyfold.
MAX_ZIP_RATIO = 200
MAX_ZIP_MEMBERS = 1000
MAX_XML_DEPTH = 64
# How far down a header row is looked for.
MAX_PREAMBLE_ROWS = 100
# Ten million million in major units: sums of many such amounts still fit PostgreSQL's bigint.
MAX_AMOUNT = 10**15
# Failed checks, and warnings, kept per file.
MAX_NOTES = 100
