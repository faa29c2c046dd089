"""Batch jobs: their schema, their inputs and outputs, resuming, and clusters."""
