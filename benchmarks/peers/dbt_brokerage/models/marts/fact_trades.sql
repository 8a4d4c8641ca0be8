{{ config(
    materialized='incremental', incremental_strategy='delete+insert', unique_key='trade_id',
    post_hook="DELETE FROM {{ this }} WHERE flag = 'D'"
) }}
WITH trades AS (
    FROM {{ ref('stg_trades') }} WHERE {{ is_new() }}
    {% if is_incremental() %}
        QUALIFY row_number() OVER (PARTITION BY trade_id ORDER BY changed_at DESC, number DESC) = 1
    {% endif %}
)
SELECT t.trade_id, a.account_sk, c.customer_sk, s.security_sk,
    year(placed_at) * 10000 + month(placed_at) * 100 + day(placed_at) AS date_sk,
    t.account_id, t.symbol, placed_at, status, side, quantity, price, fee, flag, day_sent
FROM trades AS t
ASOF LEFT JOIN {{ ref('dim_account') }} AS a ON a.account_id = t.account_id AND a.valid_from <= t.placed_at
ASOF LEFT JOIN {{ ref('dim_customer') }} AS c ON c.customer_id = a.customer_id AND c.valid_from <= t.placed_at
ASOF LEFT JOIN {{ ref('dim_security') }} AS s ON s.symbol = t.symbol AND s.valid_from <= t.placed_at
