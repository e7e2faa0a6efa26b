"""The compiled part of connections: all that happens between the handshake and the close."""
