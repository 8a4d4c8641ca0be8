WITH days AS (
    SELECT account_id, booked_at::DATE AS day, sum(amount) AS moved
    FROM latest.cash
    GROUP BY ALL
)

SELECT account_id, day, moved, sum(moved) OVER (PARTITION BY account_id ORDER BY day) AS balance
FROM days
