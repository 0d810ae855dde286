"""Brings code and inputs into the project directory, from the store and from the web."""
