"""Attention kernels: torch's fused operators, their twin in plain torch, and a Triton kernel that merges results."""
