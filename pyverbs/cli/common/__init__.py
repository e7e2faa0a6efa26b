"""What the commands share: printing, options, choosing a device, and the meeting of a client with its server."""
