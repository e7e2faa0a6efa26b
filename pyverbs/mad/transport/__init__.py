"""Agents: the protocol over the kernel's QP0 and QP1, or over a UD QP."""
