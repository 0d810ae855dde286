"""The job of `doctor --live`. It runs in the pod, on any Python 3, and imports nothing of ours."""

import ctypes
import json
import os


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
    with open(os.path.join(os.environ["MAYFLY_OUTPUT_DIR"], "hello.json"), "w") as report:
        json.dump({"run_id": os.environ["MAYFLY_RUN_ID"], **look_for_gpus()}, report)
    print("hello from Mayfly")
