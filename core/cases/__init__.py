"""Cases, the remedies that resolve them, and the approval of an operator's action by a second person."""
