"""From a file or a provider's API to stored rows. Start at imports.py."""
