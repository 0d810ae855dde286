"""An instance as Vast starts it and describes it."""

import secrets
import shlex

from tests.support.stand_in_pod import StandInPod

_ACTUAL_STATUS = {
    "PROVISIONING": "loading",
    "RUNNING": "running",
    "EXITED": "stopped",
    "ERROR": "offline",
}


class VastInstance(StandInPod):
    ID_VARIABLE = "CONTAINER_ID"
    STOP_WIPES_DISK = False

    def __init__(self, stand_in, request, offer):
        # Not a counter: the id marks processes, and other stand-ins run beside this one.
        instance_id = str(10**9 + secrets.randbelow(10**9))
        super().__init__(stand_in, instance_id, request, offer["dph_total"])
        self.offer = offer
        self.status_msg = None
        self.actual_status = None  # if set, it is shown whatever the instance does
        self.start_is_queued = False  # it would start as soon as its GPU is free

    @property
    def runtype(self):
        has_args = self.request.get("args") or self.request.get("args_str")
        return self.request.get("runtype", "args" if has_args else "ssh")

    def outbid(self):
        self.end("EXITED", "outbid")

    def start_command(self):
        # `onstart` stands where Docker's --entrypoint does, so it is one word.
        onstart = self.request.get("onstart")
        return [onstart, *self._args()] if onstart else self._args()

    def document(self):
        request, stopped = self.request, self.status == "EXITED"
        intended = "stopped" if stopped and not self.start_is_queued else "running"
        outbid = stopped and self.ended_by == "outbid"
        actual = "exited" if outbid else _ACTUAL_STATUS.get(self.status, "unknown")
        row = {name: value for name, value in self.offer.items() if name != "ask_contract_id"}
        return row | {
            "id": int(self.id),
            "label": request.get("label"),
            "actual_status": self.actual_status or actual,
            "intended_status": intended,
            "cur_state": intended,
            "next_state": intended,
            "status_msg": self.status_msg,
            "image_uuid": request["image"],
            "image_runtype": self.runtype,
            "image_args": self._args(),
            "onstart": request.get("onstart", ""),
            "extra_env": [list(pair) for pair in request.get("env", {}).items()],
            "template_hash_id": request.get("template_hash_id"),
            "disk_space": request["disk"],
            "start_date": self.created_at.timestamp(),
            "ports": self._ports(),
        }

    def _args(self):
        return self.request.get("args") or shlex.split(self.request.get("args_str", ""))

    def _argv(self):
        # In every other mode, Vast's own entrypoint takes the image's place.
        return super()._argv() if self.runtype == "args" else []

    def _variables(self):
        asked = self.request.get("env", {})
        port = self.public_ssh_port
        return {
            **{name: value for name, value in asked.items() if not name.startswith("-")},
            **({"VAST_TCP_PORT_22": str(port)} if port else {}),
            "PUBLIC_IPADDR": self.offer["public_ipaddr"],
            "VAST_CONTAINERLABEL": f"C.{self.id}",
            "CONTAINER_API_KEY": self.key,
        }

    def _exposes_ssh(self):
        return "-p 22:22" in self.request.get("env", {}) and self.offer["direct_port_count"] > 0

    def _ports(self):
        port = self.public_ssh_port
        return port and {"22/tcp": [{"HostIp": "0.0.0.0", "HostPort": str(port)}]}
