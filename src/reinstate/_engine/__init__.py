"""Reads a prefix once, then runs batches of questions against it. docs/architecture.md explains how."""
