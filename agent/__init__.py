"""The part of Mayfly that runs in the pod. Needs Python 3.9 or later."""

__version__ = "0.1.0"
USER_AGENT = f"mayfly/{__version__}"
