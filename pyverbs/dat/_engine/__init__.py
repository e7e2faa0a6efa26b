"""The queues, connections and thread behind the DAT objects, which it knows only as the `owner` that events name."""
