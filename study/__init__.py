"""Tests of published claims about attention geometry, run through curvgraph's commands."""
