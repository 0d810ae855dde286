"""Building, pushing and remembering the image."""
