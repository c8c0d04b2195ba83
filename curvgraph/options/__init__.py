"""Declaring and parsing options. Nothing here imports numpy or torch, so `--help` is instant."""
