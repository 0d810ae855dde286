"""A pod as RunPod starts it and describes it."""

import shlex
import uuid
from datetime import datetime

from tests.support.stand_in_pod import StandInPod


class RunPodPod(StandInPod):
    ID_VARIABLE = "RUNPOD_POD_ID"
    STOP_WIPES_DISK = True

    def __init__(self, stand_in, request, price_per_hour, data_center, cuda_version):
        super().__init__(stand_in, uuid.uuid4().hex[:14], request, price_per_hour)
        self.data_center, self.cuda_version = data_center, cuda_version
        self.cluster = self.rank = None
        # Keys that the account gains later never reach the pod.
        self._ssh_keys = list(stand_in.ssh_keys) if request.get("startSsh") else []

    @property
    def stop_at(self):
        return datetime.fromisoformat(self.request.get("stopAt", "9999-01-01T00:00:00Z"))

    def start_command(self):
        cmd = self.request.get("cmd") or shlex.split(self.request.get("args", ""))
        return [*self.request.get("entrypoint", self._stand_in.image_entrypoint), *cmd]

    def document(self):
        request, running = self.request, self.status == "RUNNING"
        actions = {"RUNNING": ["stop", "restart"], "EXITED": ["start"]}.get(self.status, ["stop"])
        return {
            "id": self.id,
            "name": request["name"],
            "status": self.status,
            "actions": [*actions, "terminate"],
            "image": request.get("image", ""),
            "args": request.get("args", ""),
            "disk": request.get("disk", 20),
            "mounts": request.get("mounts", {}),
            "ports": request.get("ports", []),
            "env": request.get("env", {}),
            "registry": request.get("registry"),
            **self._compute(),
            "cloud": request.get("cloud", "SECURE"),
            "dataCenterId": self.data_center,
            "cudaVersion": self.cuda_version,
            "ssh": {"proxy": self._ssh_proxy(), "direct": self._ssh_direct()},
            "template": None,
            "cost": self.price_per_hour if self.is_billing else 0.0,
            "locked": False,
            "runtime": {"uptime": round(self.billed_s)} if running else None,
            "createdAt": self.created_at.isoformat(),
            "startedAt": self.created_at.isoformat() if self.starts else None,
            "globalNetworking": {"enabled": False},
            "stopAt": request.get("stopAt"),
            **({"cluster": {"id": self.cluster.id, "rank": self.rank}} if self.cluster else {}),
        }

    def _compute(self):
        if cpu := self.request.get("cpu"):
            return {"cpu": cpu | {"memory": 2 * cpu["vcpuCount"]}}
        return {
            "gpu": {"id": self.request["gpu"]["id"], "count": self.request["gpu"].get("count", 1)}
        }

    def _variables(self):
        return {
            **({"PUBLIC_KEY": "\n".join(self._ssh_keys)} if self._ssh_keys else {}),
            **self.request.get("env", {}),
            **(self.cluster.variables(self.rank) if self.cluster else {}),
            "RUNPOD_API_KEY": self.key,
        }

    def _work_disk(self):
        asked = "MAYFLY_WORK_DIR" in self.request.get("env", {})
        on_volume = asked and "persistent" in self.request.get("mounts", {})
        return self.volume_disk if on_volume else self.container_disk

    def _exposes_ssh(self):
        return "22/tcp" in self.request.get("ports", [])

    def _ssh_direct(self):
        port = self.public_ssh_port
        return port and _endpoint("root", "127.0.0.1", port)

    def _ssh_proxy(self):
        if not self.request.get("startSsh"):
            return None
        # A reserved name, so that no test can reach the real proxy.
        return _endpoint(f"{self.id}-64411eb2", "ssh.runpod.invalid", 22)


def _endpoint(username, host, port):
    command = f"ssh {username}@{host}" if port == 22 else f"ssh {username}@{host} -p {port}"
    return {"host": host, "port": port, "username": username, "command": command}
