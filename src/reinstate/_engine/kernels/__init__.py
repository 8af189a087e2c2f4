"""Attention kernels: torch's fused operators, their twin in plain torch, and small Triton kernels."""
