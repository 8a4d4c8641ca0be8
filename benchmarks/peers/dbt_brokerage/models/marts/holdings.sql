{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key=['account_id', 'symbol']) }}
-- depends_on: {{ ref('stg_trades') }}
SELECT account_id, symbol, trade_id, placed_at, day_sent,
    sum(CASE side WHEN 'buy' THEN quantity ELSE -quantity END) OVER (
        PARTITION BY account_id, symbol ORDER BY placed_at, trade_id
    )::BIGINT AS shares
FROM {{ ref('fact_trades') }}
{% if is_incremental() %}
    SEMI JOIN (SELECT account_id, symbol FROM {{ ref('stg_trades') }} WHERE {{ is_new() }}) USING (account_id, symbol)
{% endif %}
WHERE status = 'done'
