"""`launcher keep`: replaces lost pods and starts stages, from the store and the providers alone.

Each look at a group (`view.py`) is followed by these steps, which `loop.py` calls in turn:

1. `evidence.py` makes sure that a pod which seems lost is lost.
2. `retries.py` queues a successor for each run that is to go on, with what `money.py` allows, and
   cancels the stages that can no longer start.
3. `tidying.py` removes the pods that bill for nothing.
4. `starting.py` rents pods for the queued runs whose turn has come.
5. `telling.py` posts what no agent could.

Every step is written to the store before it has an effect, so any keeper can carry on after any
other, or beside it.
"""
