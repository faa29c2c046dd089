"""Batch jobs: their schema, their steps and their clusters."""
