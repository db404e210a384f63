domain: edge
descriptors:
  # Each client address: 5 requests in a calendar minute.
  - key: remote_address
    rate_limit:
      unit: minute
      requests_per_unit: 5

  # Each user on the free plan: 1,000 a day, at most 20 at once.
  - key: plan
    value: free
    descriptors:
      - key: user
        rate_limit:
          name: free-plan
          unit: day
          requests_per_unit: 1000
          algorithm: token-bucket
          burst: 20

  # All exports together: 10 a second. For now, only count what that would refuse.
  - key: path
    value: /export/*
    share_threshold: true
    shadow_mode: true
    rate_limit:
      unit: second
      requests_per_unit: 10
