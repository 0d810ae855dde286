"""The roles that an agent can have. Each overrides a few hooks of agent.run.role.Role.

- A single pod does one run, and needs no override.
- A shared pod's own agent pulls, sets up, and then starts an agent for each member.
- A member is one run of a shared pod.
- A guest is a member that `spawn --on` has sent to a held pod.
- A keeper's pod runs `launcher keep` as its job.
- A node is one pod of a cluster. Node 0 speaks for the run.
"""
