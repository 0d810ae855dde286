"""The part of Mayfly that runs on the user's machine."""
