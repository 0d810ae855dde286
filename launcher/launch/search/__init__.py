"""The points of a sweep that is not a plain grid: drawn, listed, or from a W&B sweep file.

Start at `trials.find_trials`, which chooses among the three. `launch.sweeps` crosses the result
with the models, the configs and the grid.
"""
