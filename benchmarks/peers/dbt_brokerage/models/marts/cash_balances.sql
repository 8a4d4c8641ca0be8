{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='account_id') }}
WITH days AS (
    SELECT account_id, booked_at::DATE AS day, sum(amount) AS moved, max(day_sent) AS day_sent
    FROM {{ ref('stg_cash') }}
    {% if is_incremental() %}
        WHERE account_id IN (SELECT account_id FROM {{ ref('stg_cash') }} WHERE {{ is_new() }})
    {% endif %}
    GROUP BY ALL
)
SELECT *, sum(moved) OVER (PARTITION BY account_id ORDER BY day) AS balance FROM days
