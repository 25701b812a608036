"""Work across the whole database: the audit, erasure of personal data, and key rotation."""
