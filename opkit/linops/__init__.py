"""The operators. Each is a `sigpy.linop.Linop`."""
