"""The toy cloud's service. Its boxes really run, and are restarted whenever they exit."""

import uuid
from types import SimpleNamespace

from tests.support.stand_in import RefusalError, StandIn
from tests.support.stand_in_pod import StandInPod

ACCOUNT_KEY = "toy-account-token-0123456789"


class Box(StandInPod):
    ID_VARIABLE = "TOY_BOX"
    STOP_WIPES_DISK = True

    def document(self):
        return {"id": self.id, "name": self.request["name"], "shelved": self.status == "EXITED"}

    def _variables(self):
        return self.request["env"] | {"TOY_BOX_TOKEN": self.key}

    def _exposes_ssh(self):
        return False


class ToyStandIn(StandIn):
    SPEC = SimpleNamespace(reply_violations=lambda *reply: [])

    def _admit(self, call):
        if call.key != ACCOUNT_KEY and not call.caller:
            raise RefusalError(401, "unknown token")

    def _refusal_body(self, call, refusal):
        return refusal.problem

    def _serve(self, call, ignore):
        match call.method, call.path, call.who:
            case "POST", "/scrap" | "/shelve", _:
                box = self.pods[call.body["box"]]
                if call.caller not in (None, box):
                    raise RefusalError(403, "that is another box")
                status = "TERMINATED" if call.path == "/scrap" else "EXITED"
                box.end(status, f"{call.path[1:]} by {call.who}")
                return 200, {}
            case "POST", "/unshelve", "account":
                box = self.pods[call.body["box"]]
                if box.status == "TERMINATED":
                    raise RefusalError(404, "that box was scrapped")
                if box.status == "EXITED":
                    if self.gpus_are_taken:
                        raise RefusalError(409, "no room")
                    box.start()
                return 200, {}
            case "POST", "/boxes", "account":
                box = Box(self, uuid.uuid4().hex[:12], call.body, 0.1)
                self.pods[box.id] = box
                if self.will_start(box.request):
                    box.start()
                return 200, box.document()
            case "GET", "/boxes", "account":
                return 200, [box.document() for box in self.existing()]
            case "GET", "/wallet", "account":
                return 200, {"dollars": 7}
        raise self._unknown_path(call)
