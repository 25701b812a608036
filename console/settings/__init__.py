"""The Settings menu: merchants, keys, provider accounts, endpoints, staff and the audit log."""
