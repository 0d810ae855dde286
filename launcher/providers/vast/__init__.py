"""Instances at Vast.ai."""
