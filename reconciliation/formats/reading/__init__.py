"""What the readers share: archives, tables, workbooks, dates and amounts."""
