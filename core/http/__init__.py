"""HTTP plumbing: outgoing calls, problem documents and rate limits."""
