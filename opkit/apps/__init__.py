"""Reconstructions, as `sigpy.app.App`s."""
