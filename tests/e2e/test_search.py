"""A search's values on their way to real jobs."""

import json

TRAIN = """
    import json, os, sys
    seen = [sys.argv[1:], os.environ["MAYFLY_PARAM_OPTIMIZER_LR"]]
    open("seen.json", "x").write(json.dumps(seen))
"""


def test_a_sweep_files_runs_share_a_pod_and_each_gets_its_values_and_its_own_copy(user):
    user.write("train.py", TRAIN)
    sweep = """
        program: train.py
        method: grid
        parameters:
          optimizer: {parameters: {lr: {values: [1e-4, 0.1]}}}
          run-name: {value: "it's $HOME; {output}"}
    """
    user.write("sweep.yaml", sweep)
    runs = user.json("spawn", "--sweep", "sweep.yaml", "--pods", "1", "--wait")
    for run, lr in zip(runs, ("0.0001", "0.1"), strict=True):
        arguments = [f"--optimizer.lr={lr}", "--run-name=it's $HOME; {output}"]
        assert json.loads(user.outputs(run["run_id"])["seen.json"]) == [arguments, lr]
