"""An Instant Cluster of the RunPod stand-in: pods that find each other on loopback."""

import uuid
from collections import Counter

from tests.support.processes import free_port


def member_request(request):
    compute = request["compute"]
    return request | {"gpu": {"id": compute["gpuTypeId"], "count": compute["gpuCountPerPod"]}}


class Cluster:
    def __init__(self, request, members):
        self.id = f"cluster_{uuid.uuid4().hex[:10]}"
        self.request = request
        self.members = members  # in rank order
        self.ended_by = None
        self.primary_port = free_port()
        for rank, pod in enumerate(members):
            pod.cluster, pod.rank = self, rank
            pod.request = pod.request | {"name": f"{request['name']}-pod-{rank}"}

    def end(self, by):
        for pod in self.members:
            pod.end("TERMINATED", f"cluster {by}")
        self.ended_by = self.ended_by or by

    def variables(self, rank):
        nodes, trainers = len(self.members), self.request["compute"]["gpuCountPerPod"]
        values = {
            "NODE_RANK": rank,
            "NODE_ADDR": "127.0.0.1",
            "NUM_NODES": nodes,
            "NUM_TRAINERS": trainers,
            "WORLD_SIZE": nodes * trainers,
            "PRIMARY_ADDR": "127.0.0.1",
            "MASTER_ADDR": "127.0.0.1",
            "PRIMARY_PORT": self.primary_port,
            "MASTER_PORT": self.primary_port,
            "HOST_NODE_ADDR": f"127.0.0.1:{self.primary_port}",
        }
        return {name: str(value) for name, value in values.items()}

    def document(self):
        primary = self.members[0]
        return {
            "id": self.id,
            "name": self.request["name"],
            "type": self.request["type"],
            "compute": self.request["compute"],
            "dataCenterId": primary.data_center,
            "pods": {
                "total": len(self.members),
                "byStatus": Counter(pod.status for pod in self.members),
            },
            "primary": {"podId": primary.id, "status": primary.status},
            "createdAt": primary.created_at.isoformat(),
        }
