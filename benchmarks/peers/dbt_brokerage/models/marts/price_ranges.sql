{{ config(materialized='incremental', incremental_strategy='append') }}
SELECT symbol, day, close, day_sent, max(high) OVER weeks AS high_52_weeks, min(low) OVER weeks AS low_52_weeks
FROM {{ ref('stg_prices') }}
{% if is_incremental() %}
    WHERE day > (SELECT max(day) - 364 FROM {{ this }})
{% endif %}
WINDOW weeks AS (PARTITION BY symbol ORDER BY day RANGE BETWEEN INTERVAL 363 DAYS PRECEDING AND CURRENT ROW)
QUALIFY {{ is_new() }}
