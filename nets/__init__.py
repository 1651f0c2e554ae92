"""The home of everything that needs torch."""
