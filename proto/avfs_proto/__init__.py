"""What a client and the daemon agree on: the gRPC API, and where the daemon is found."""
