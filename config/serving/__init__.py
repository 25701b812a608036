"""What `cuadre web` puts between the HTTP server and the views."""
