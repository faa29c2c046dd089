"""The kinds of output that a job can have. `jobs.schema.Outputs` is their table."""
