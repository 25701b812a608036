"""One reader for each report that a provider makes."""
