"""Amazon's Elastic Fabric Adapter: its verbs are in `efadv`, and their constants in `efa_enums`."""
