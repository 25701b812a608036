"""Events for the storefront, and their effects: signed deliveries and customer mail."""
