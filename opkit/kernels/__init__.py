"""Numerical planning and inner loops. Nothing here knows a Linop."""
