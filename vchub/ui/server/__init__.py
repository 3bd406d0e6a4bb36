"""The server's policy and transport: limits, middleware, job queue, storage and WebSocket."""
