"""One reader for each format of bank statement."""
