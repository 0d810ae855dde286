"""The job of `doctor --live`. It runs in the pod, on any Python 3, and imports nothing of ours."""

import ctypes
import json
import os

ODD_CHARACTERS = " ,$&+=:;@#%"
NAMES_FOLDER = ".mayfly/doctor-names"


def name_with(character: str) -> str:
    return f"a{character}b"


def write_names(mount: str, run_id: str) -> bool:
    """Writes straight on the mount, if that is the store. The plain name comes last."""
    if not (mount and os.path.exists(os.path.join(mount, "runs", run_id, "spec.json"))):
        return False
    try:
        os.makedirs(os.path.join(mount, NAMES_FOLDER), exist_ok=True)
        for character in (*ODD_CHARACTERS, ""):
            with open(os.path.join(mount, NAMES_FOLDER, name_with(character)), "w") as file:
                file.write(run_id)
    except OSError:
        return False
    return True


def look_for_gpus() -> "dict[str, object]":
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {"has_driver": False}
    count, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    error = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
    if count.value and hasattr(cuda, "cuDeviceGetName"):
        cuda.cuDeviceGetName(name, len(name), 0)
    return {"has_driver": True, "error": error, "gpus": count.value, "name": name.value.decode()}


if __name__ == "__main__":
    run = os.environ["MAYFLY_RUN_ID"]
    wrote_names = write_names(os.environ.get("MAYFLY_MOUNT", ""), run)
    with open(os.path.join(os.environ["MAYFLY_OUTPUT_DIR"], "hello.json"), "w") as report:
        json.dump({"run_id": run, "wrote_names": wrote_names, **look_for_gpus()}, report)
    print("hello from Mayfly")
