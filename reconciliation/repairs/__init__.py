"""What a person can do about a mismatch. Each repair is planned without changing anything, then carried out."""
