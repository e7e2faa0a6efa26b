"""The vendors' own verbs, where rdma-core's pyverbs has them: `efa.efadv` and `mlx5.mlx5dv`."""
