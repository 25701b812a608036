"""`cuadre demo`: the service with simulated providers and a shop, and the stories that are told on it."""
