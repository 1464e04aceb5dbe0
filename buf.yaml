version: v2
modules:
  - path: proto
    lint:
      use: [STANDARD]
  # What the server stores, logs and sends to other nodes. The channel to a
  # worker has the same program at both ends, and Temporal's API is not ours.
  - path: .
    includes: [server]
    excludes: [server/temporal, server/worker]
