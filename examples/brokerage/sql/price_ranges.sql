SELECT
    symbol,
    day,
    close,
    max(high) OVER weeks AS high_52_weeks,
    min(low) OVER weeks AS low_52_weeks
FROM latest.prices
WINDOW weeks AS (PARTITION BY symbol ORDER BY day RANGE BETWEEN INTERVAL 363 DAYS PRECEDING AND CURRENT ROW)
