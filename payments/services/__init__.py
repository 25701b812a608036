"""The use cases: accept a command, call the provider, apply what it says, and answer queries."""
