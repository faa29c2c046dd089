"""Plans, task graphs, solvers and their execution."""
