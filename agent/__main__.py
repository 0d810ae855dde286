"""Starts the agent, quickly: the pod bills meanwhile."""

import gc
import sys

if __name__ == "__main__":
    if sys.argv[1:2] == ["--install"]:
        from agent.requirements import installer

        sys.exit(installer.main(*sys.argv[2:]))
    gc.disable()  # imports make no garbage
    sys.modules["rich"] = None  # type: ignore[assignment]  # structlog would load it, for nothing
    from agent import main

    gc.freeze()
    gc.enable()
    if sys.argv[1:] == ["--check"]:
        main.check()
    else:
        main.main()
