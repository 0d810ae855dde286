"""Pods, clusters and volumes at RunPod."""
