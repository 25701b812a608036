"""The Operations menu."""
