"""The web app in which a library is reviewed."""
