"""The parts of a pod that outlast its run, or serve several runs."""
