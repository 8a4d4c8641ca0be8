name: brokerage
profile: brokerage
flags:
  send_anonymous_usage_stats: false
  write_json: false
models:
  brokerage:
    staging:
      +materialized: incremental
      +incremental_strategy: append
    marts:
      +materialized: table
