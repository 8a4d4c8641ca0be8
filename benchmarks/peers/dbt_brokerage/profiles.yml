brokerage:
  target: duckdb
  outputs:
    duckdb:
      type: duckdb
      path: warehouse.duckdb
      threads: 2
      settings:
        preserve_insertion_order: false
