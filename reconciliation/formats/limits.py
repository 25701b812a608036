"""Bounds on what is read, each set above real use. docs/formats.md lists them."""

MIB = 1024 * 1024

# A file, or a ZIP's content. Five million rows of the widest Adyen report take about 3 GB.
MAX_FILE_BYTES = 8192 * MIB
MAX_ROWS = 20_000_000
# One CSV line. A field is bounded by the csv module, at 131,072 characters.
MAX_LINE_CHARS = 1 * MIB
# A row's key and references together. They are indexed, and PostgreSQL refuses index entries above 2.7 kB.
MAX_REFERENCE_CHARS = 800
# Remittance text is cut here; what identifies a payout comes first.
MAX_TEXT_CHARS = 1000
# What is held whole: an MT940, BAI2 or OFX file, or one JSON document. This is some 150,000 bank lines.
MAX_DOCUMENT_BYTES = 32 * MIB
# A workbook is held in memory, by the rectangle that each sheet spans. This is 100,000 of Adyen's rows.
MAX_WORKBOOK_BYTES = 256 * MIB
MAX_WORKBOOK_CELLS = 3_200_000
# Reports compress about tenfold, and very repetitive ones fiftyfold.
MAX_ZIP_RATIO = 200
MAX_ZIP_MEMBERS = 1000
MAX_XML_DEPTH = 64
# The widest reports, with every metadata column, have a few hundred.
MAX_COLUMNS = 1000
# How far down a header row is looked for.
MAX_PREAMBLE_ROWS = 200
# Failed checks, and warnings, kept per file.
MAX_NOTES = 100
