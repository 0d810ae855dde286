"""The places where a pod can run, behind one protocol."""
